//! The modes and owners of Kubernetes' files, as the CIS benchmark asks for them. Nothing restarts.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use kubeturn_api::{Component, Difference, FileModes, Findings, Outcome, Task};
use kubeturn_core::document::tree::Tree;
use kubeturn_core::hardening::{self, AccessChange, AccessChanges, FIELD, Owner, Rule};
use kubeturn_core::kubelet::unit;
use kubeturn_core::manifest::{self, Manifest};
use rustix::fs::StatVfsMountFlags;

use super::{HostChange, Inputs, Pending, Plan};
use crate::host::control_plane::{self, ControlPlane};
use crate::host::kubelet::service;
use crate::host::kubelet::setup::Setup;
use crate::pki::kubelet::KubeletFiles;
use crate::transaction::{Disk, FailedAttempt, RealDisk, Record};
use crate::{host, layout};

const KUBECONFIGS: [&str; 4] = ["admin.conf", "super-admin.conf", "scheduler.conf", "controller-manager.conf"];
const NETWORK_PLUGIN: &str = "/etc/cni/net.d";

pub struct Hardening;

type Rules = BTreeMap<PathBuf, Rule>;

impl HostChange for Hardening {
    fn plan<'a>(&'a mut self, inputs: &'a Inputs, plan: &'a mut Plan) -> Pending<'a> {
        Box::pin(async move {
            let pods = manifests(inputs, &plan.pods)?;
            if let Some(pod) = pods.iter().find(|pod| hardening::runs_as_other_user(pod))
                && inputs.order.task != Task::Undo
            {
                let why = format!(
                    "{FIELD} is refused, since {} does not run as root and could not read its files.",
                    pod.component
                );
                return Err(FailedAttempt::new(Outcome::Refused, why));
            }
            let mut rules = rules(inputs, &pods, &mut plan.warnings).await?;
            if is_asked_for(inputs) {
                rules.extend(of_network_plugin());
            }
            let planned = compare(&rules, &inputs.committed.access)?;
            plan.differences.extend(planned.changes.iter().map(describe));
            plan.record.access = planned.remembered;
            plan.access = planned.changes;
            // No spec brings a wider mode back to these.
            plan.access.extend(compare(&own_files(inputs.committed), &AccessChanges::new())?.changes);
            Ok(())
        })
    }

    fn inspect<'a>(&'a self, inputs: &'a Inputs, _: &'a Tree, findings: &'a mut Findings) -> Pending<'a> {
        Box::pin(async move {
            let rules = rules(inputs, &manifests(inputs, &[])?, &mut Vec::new()).await?;
            findings.drift.extend(compare(&rules, &AccessChanges::new())?.changes.iter().map(describe));
            Ok(())
        })
    }
}

fn is_asked_for(inputs: &Inputs) -> bool {
    inputs.order.settings.hardening.file_modes == Some(FileModes::Cis)
}

/// As they are to be. None unless their files are to be hardened.
fn manifests(inputs: &Inputs, planned: &[manifest::Plan]) -> Result<Vec<Manifest>> {
    let Some(node) = inputs.control_plane.filter(|_| is_asked_for(inputs)) else { return Ok(Vec::new()) };
    let after = |component: &Component| match planned.iter().find(|pod| pod.after.component == *component) {
        Some(pod) => Ok(pod.after.clone()),
        None => Ok(control_plane::read_manifest(*component)?.0),
    };
    node.components.iter().map(after).collect()
}

fn describe((path, change): (&PathBuf, &AccessChange)) -> Difference {
    Difference::new(&format!("{FIELD}[{}]", path.display()), &change.new.to_string(), &change.old.to_string())
}

fn compare(rules: &Rules, remembered: &AccessChanges) -> Result<hardening::Plan> {
    let mut found = BTreeMap::new();
    for path in rules.keys().chain(remembered.keys()) {
        found.extend(RealDisk.access(path)?.map(|access| (path.clone(), access)));
    }
    Ok(hardening::plan(rules, remembered, &found))
}

fn own_files(committed: &Record) -> Rules {
    let drop_in = committed.kubelet.as_ref().and_then(|kubelet| kubelet.drop_in.clone());
    drop_in.into_iter().chain([unit::DROP_IN.into()]).map(|path| (path, Rule::PRIVATE)).collect()
}

async fn rules(inputs: &Inputs<'_>, pods: &[Manifest], warnings: &mut Vec<String>) -> Result<Rules> {
    let mut rules = Rules::new();
    if !is_asked_for(inputs) {
        return Ok(rules);
    }
    let setup = Setup::read().await?;
    let kubelet = KubeletFiles::of(&setup);
    rules.extend(kubelet.authority.map(|path| (path, Rule::PUBLIC)));
    let units = service::files().await?.into_iter().map(|(path, _)| path).filter(|path| path != unit::DROP_IN);
    rules.extend(
        units.map(PathBuf::from).chain([kubelet.kubeconfig, setup.main_path]).map(|path| (path, Rule::PRIVATE)),
    );
    if let Some(node) = inputs.control_plane {
        rules.extend(of_control_plane(node)?);
        if node.etcd.is_some() {
            let owner = etcd_owner(pods).await;
            warnings.extend(owner.err().map(|why| format!("{FIELD} leaves CIS control 1.1.12 open: {why}")));
            rules.insert(control_plane::etcd_data_folder()?, Rule { widest: 0o700, owner: owner.ok() });
        }
    }
    for (path, _) in rules.extract_if(.., |path, _| is_read_only(path)) {
        warnings.push(format!("{FIELD} leaves {} as it is, since its disk is read-only", path.display()));
    }
    Ok(rules)
}

fn of_control_plane(node: &ControlPlane) -> Result<Rules> {
    let manifests = node.components.iter().map(|component| layout::manifest(*component));
    let kubeconfigs = KUBECONFIGS.map(|name| Path::new(layout::KUBERNETES).join(name));
    let mut rules: Rules = manifests.chain(kubeconfigs).map(|path| (path, Rule::PRIVATE)).collect();
    for entry in walkdir::WalkDir::new(&node.pki) {
        let entry = entry?;
        // A link may lead to a file that is someone else's.
        if !entry.path_is_symlink() {
            rules.insert(entry.path().into(), Rule::in_pki(entry.path()));
        }
    }
    Ok(rules)
}

/// A plugin writes these anew whenever it starts, so a wider mode is no drift. One that is not root keeps its own.
fn of_network_plugin() -> Rules {
    let files = fs::read_dir(NETWORK_PLUGIN).into_iter().flatten().flatten();
    let of_root = files.filter(|file| file.metadata().is_ok_and(|file| file.is_file() && file.uid() == 0));
    of_root.map(|file| (file.path(), Rule::PRIVATE)).filter(|(path, _)| !is_read_only(path)).collect()
}

fn is_read_only(path: &Path) -> bool {
    rustix::fs::statvfs(path).is_ok_and(|disk| disk.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// The error says why etcd's data keeps its owner.
async fn etcd_owner(pods: &[Manifest]) -> Result<Owner, &'static str> {
    if pods.iter().any(|pod| pod.component == Component::Etcd && !hardening::can_enter_any_folder(pod)) {
        return Err("etcd drops the capability with which it could enter another user's folder");
    }
    let id = async |database: &str| {
        let entry = host::output(host::command("getent").args([database, "etcd"])).await.ok()?;
        entry.split(':').nth(2)?.parse().ok()
    };
    let (user, group) = id("passwd").await.zip(id("group").await).ok_or("the host has no user and group named etcd")?;
    Ok(Owner { user, group })
}
