//! `kubeturn node etcd`. A full etcd takes no write, so no Job can start, and only a command on a host can help.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use kubeturn_api::Component;
use kubeturn_api::names::HOST_BINARY;
use kubeturn_core::encryption::storage::is_safe_to_defragment;
use kubeturn_core::list;

use crate::host::control_plane::{etcd_data_folder, read_manifest};
use crate::host::etcd::{Cluster, Etcd};
use crate::host::{self, preflight};
use crate::layout;

const FULL: &str = "NOSPACE";

fn local_member() -> Result<Etcd> {
    ensure!(
        layout::manifest(Component::Etcd).exists(),
        "this host has no etcd member of kubeadm's; run this on a control-plane node, or use etcdctl if etcd is external"
    );
    let (manifest, _) = read_manifest(Component::Etcd)?;
    let authority = manifest.value("trusted-ca-file").and_then(|path| manifest.host_path(Path::new(&path)));
    let pki = authority.as_ref().and_then(|path| path.parent()?.parent());
    pki.and_then(|pki| Etcd::new(&manifest, pki)).context("etcd's manifest lacks its CA or its client address")
}

/// The members, their sizes, the alarms and this host's snapshots.
pub async fn show() -> Result<String> {
    let cluster = local_member()?.cluster().await?;
    let mut text = table(&cluster)?;
    let alarms = &cluster.view.alarms;
    writeln!(text, "\nAlarms: {}", if alarms.is_empty() { "none".into() } else { list(alarms) })?;
    let snapshots = std::fs::read_dir(layout::snapshots()).into_iter().flatten().flatten();
    let mut snapshots: Vec<_> = snapshots.map(|entry| entry.path()).collect();
    snapshots.retain(|path| path.extension().is_some_and(|extension| extension == "db"));
    snapshots.sort();
    for path in snapshots {
        writeln!(text, "Snapshot: {}", path.display())?;
    }
    if alarms.iter().any(|alarm| alarm == FULL) {
        writeln!(text, "etcd is full and takes no write. To make room, run: {HOST_BINARY} node etcd --clear-nospace")?;
    }
    Ok(text)
}

fn table(cluster: &Cluster) -> Result<String> {
    let width = cluster.view.members.iter().map(|member| member.name.len()).chain(["MEMBER".len()]).max().unwrap_or(0);
    let mut text = format!("{:width$}  {:9}  {:8}  {:>9}  {:>9}\n", "MEMBER", "STATE", "VERSION", "FILE", "IN USE");
    for (member, details) in cluster.view.members.iter().zip(&cluster.details) {
        let Some(version) = details.version else {
            writeln!(text, "{:width$}  no answer", member.name)?;
            continue;
        };
        let state = match (member.healthy, member.leader) {
            (false, _) => "unhealthy",
            (true, true) => "leader",
            (true, false) => "follower",
        };
        let [file, used] =
            [details.file_bytes, details.used_bytes].map(|bytes| format!("{} MiB", bytes.div_ceil(1 << 20)));
        writeln!(text, "{:width$}  {state:9}  {:8}  {file:>9}  {used:>9}", member.name, version.to_string())?;
    }
    Ok(text)
}

/// Compacts, defragments one member at a time, lifts the alarm and proves a write.
pub async fn clear_nospace(accepts_risk: bool, say: &dyn Fn(&str)) -> Result<()> {
    let _lock = host::lock_if_idle().await?.context("this node is in mid-change; let that finish first")?;
    let etcd = local_member()?;
    let cluster = etcd.cluster().await?;
    if !cluster.view.alarms.iter().any(|alarm| alarm == FULL) {
        say("etcd has no NOSPACE alarm, so nothing was done.");
        return Ok(());
    }
    check(&cluster, accepts_risk)?;

    etcd.compact().await?;
    say("compacted");
    let mut members: Vec<_> = cluster.view.members.iter().zip(&cluster.details).collect();
    members.sort_by_key(|(member, _)| member.leader);
    for (member, details) in members {
        all_are_healthy(&etcd.cluster().await?)?;
        etcd.defragment_member(details).await.with_context(|| format!("on {}", member.name))?;
        say(&format!("defragmented {}", member.name));
    }
    etcd.disarm(FULL).await?;
    etcd.try_a_write().await.context(
        "etcd still takes no write. Its data alone may fill it: delete objects with kubectl, which still works, or raise \
         --quota-backend-bytes in each member's manifest. Then run this again",
    )?;
    say(table(&etcd.cluster().await?)?.trim_end());
    say("The alarm is cleared, and etcd takes writes again.");
    Ok(())
}

fn check(cluster: &Cluster, accepts_risk: bool) -> Result<()> {
    if let Some(other) = cluster.view.alarms.iter().find(|alarm| *alarm != FULL) {
        bail!("etcd also has the alarm {other}, which needs a restore or a new member; nothing was done");
    }
    all_are_healthy(cluster)?;
    let mut versions = cluster.details.iter().filter_map(|member| member.version);
    // A lone member gets no snapshot from a leader.
    if let Some(old) = versions.find(|version| !is_safe_to_defragment(&version.to_string()[1..]))
        && cluster.details.len() > 1
        && !accepts_risk
    {
        bail!(
            "etcd {old} can corrupt a member that is defragmented while it catches up from the leader's snapshot; \
             nothing was done. Every member answers now. To go ahead anyway, add --accept-defrag-risk"
        );
    }
    preflight::has_room(&etcd_data_folder()?, cluster.database_bytes).context("there is no room to defragment etcd")
}

fn all_are_healthy(cluster: &Cluster) -> Result<()> {
    let down = list(cluster.view.members.iter().filter(|member| !member.healthy).map(|member| &member.name));
    ensure!(
        down.is_empty(),
        "the member {down} is not healthy, and another would block while it is defragmented; mend it first"
    );
    Ok(())
}
