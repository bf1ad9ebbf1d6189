//! Starts and removes the [second API server](kubeturn_core::stand_in).

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kubeturn_api::Component;
use kubeturn_core::manifest::Plan;
use kubeturn_core::stand_in::{NAME, PORT, SIDE_DOOR, TABLE, pod, rules, suits};
use kubeturn_core::yaml;
use tokio::time::{Instant, sleep};

use crate::host::control_plane::{ControlPlane, REQUESTS_FINISH, read_manifest};
use crate::host::cri::{Container, Runtime};
use crate::host::{self, probe};
use crate::layout;
use crate::transaction::{Disk, RealDisk};

const POLL: Duration = Duration::from_millis(250);
/// For the kubelet's eviction threshold, and for two caches that fill at once.
const HEADROOM: u64 = 300 << 20;
/// A connection that was made just before the rules changed has sent its request by then.
const HANDSHAKE: Duration = Duration::from_secs(1);

fn manifest() -> PathBuf {
    Path::new(layout::MANIFESTS).join(format!("{NAME}.yaml"))
}

async fn nft(flags: &[&str], script: &str) -> Result<()> {
    host::private_folder(layout::RUN)?;
    let file = tempfile::NamedTempFile::new_in(layout::RUN)?;
    std::fs::write(&file, script)?;
    host::output(host::command("nft").args(flags).arg("-f").arg(file.path())).await.map(drop)
}

/// Whether clients are sent to the stand-in.
pub async fn is_serving() -> bool {
    let listed = host::output(host::command("nft").args(["list", "table"]).args(TABLE.split(' '))).await;
    listed.is_ok_and(|table| table.contains("dnat"))
}

/// Changes nothing.
pub async fn check(node: &ControlPlane, plans: &[Plan]) -> Result<()> {
    let check = async {
        ensure!(host::find_program("nft").is_some(), "nft is not installed");
        let (present, _) = read_manifest(Component::ApiServer)?;
        let changed = plans.iter().map(|plan| &plan.after).filter(|after| after.component == Component::ApiServer);
        ensure!(changed.chain([&present]).all(suits), "the API server's bind-address is a single address");
        nft(&["--check"], &rules(&present, node.endpoint)).await?;
        // One that a failed restore has left goes before the next change.
        if manifest().exists() {
            return Ok(());
        }
        for port in [PORT, SIDE_DOOR] {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).with_context(|| format!("port {port} is not free"))?;
        }
        let Some(server) = node.running(Component::ApiServer).await? else { return Ok(()) };
        let needed = host::resident(node.runtime.pid(&server.id).await?)? + HEADROOM;
        let free = host::memory("MemAvailable")?;
        ensure!(free >= needed, "it needs {} MiB of memory and {} are free", needed >> 20, free >> 20);
        anyhow::Ok(())
    };
    check.await.context("rollout.controlPlane.standIn cannot work on this node")
}

async fn containers(runtime: &Runtime) -> Result<Vec<Container>> {
    runtime.containers_of(NAME, Component::ApiServer).await
}

pub async fn raise(node: &ControlPlane, patience: Duration) -> Result<()> {
    let (server, _) = read_manifest(Component::ApiServer)?;
    let (written, deadline) = (jiff::Timestamp::now(), Instant::now() + patience);
    RealDisk.replace(&manifest(), yaml::emit(&pod(&server))?.as_bytes(), 0o600)?;
    let address = node.endpoint.ip().to_string();
    while let Err(failed) = probe::run(&server, &address, None, Some((node.endpoint.port(), PORT))).await {
        if let Some(dead) = containers(&node.runtime).await?.iter().find(|c| c.has_exited() && c.created() > written) {
            bail!("it {}", node.runtime.last_words(&dead.id).await);
        }
        ensure!(Instant::now() < deadline, "{}, and time ran out", failed.why);
        sleep(POLL).await;
    }
    nft(&[], &rules(&server, node.endpoint)).await?;
    sleep(HANDSHAKE).await;
    Ok(())
}

/// Lets its requests finish, as the real server's do.
pub async fn lower(node: &ControlPlane) -> Result<()> {
    if is_serving().await {
        // The empty chains keep translating the connections that it has.
        nft(&[], &format!("flush table {TABLE}\n")).await?;
        sleep(HANDSHAKE).await;
    }
    RealDisk.remove(&manifest())?;
    let listener = SocketAddr::new(node.endpoint.ip(), PORT).to_string();
    let deadline = Instant::now() + Duration::from_secs(30);
    while host::http::accepts_connections(&listener).await && Instant::now() < deadline {
        sleep(POLL).await;
    }
    for running in containers(&node.runtime).await.unwrap_or_default().iter().filter(|container| container.is_running())
    {
        sleep(REQUESTS_FINISH).await;
        // The kubelet ends it anyway.
        let _ = node.runtime.kill(&running.id).await;
    }
    remove().await
}

/// Needs no container runtime, so it serves at boot too.
pub async fn remove() -> Result<()> {
    if host::find_program("nft").is_some() {
        // Deleting a table that is not there is an error.
        nft(&[], &format!("table {TABLE} {{}}\ndelete table {TABLE}\n")).await?;
    }
    RealDisk
        .remove(&manifest())
        .and_then(|()| RealDisk.sync(Path::new(layout::MANIFESTS)))
        .context("cannot remove the stand-in's manifest")
}
