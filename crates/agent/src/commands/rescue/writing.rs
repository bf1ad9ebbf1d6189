//! Carries out a rescue's plan. Each file is old or new at any moment, and a second run finishes what the first began.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kubeturn_api::Component;
use serde::{Deserialize, Serialize};

use super::host::Host;
use super::plan::Plan;
use crate::host::cri::Runtime;
use crate::host::other_pods::OtherPod;
use crate::host::restart::restart_kubelet;
use crate::transaction::{Disk, KubeletRestart, RealDisk};
use crate::{host, layout};

/// What is owed although the files no longer show it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Unfinished {
    pub restarts: BTreeSet<Component>,
    /// The cluster's CA has been extended, and the API has yet to be told.
    pub publishes_ca: bool,
}

fn folder() -> PathBuf {
    Path::new(layout::STATE).join("rescue")
}

impl Unfinished {
    pub fn read() -> Self {
        let json = fs::read(folder().join("unfinished.json")).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    pub fn save(&self) -> Result<()> {
        Ok(RealDisk.replace(&folder().join("unfinished.json"), &serde_json::to_vec(self)?, 0o600)?)
    }
}

/// Not the node's own lock. A change that is stuck holds that, and may be stuck for want of this rescue.
pub fn lock() -> Result<File> {
    host::private_folder(layout::RUN)?;
    let file = File::create(Path::new(layout::RUN).join("rescue-lock"))?;
    ensure!(file.try_lock().is_ok(), "another rescue is running on this host");
    Ok(file)
}

pub fn write(plan: &Plan, host: &Host, now: Timestamp, say: &dyn Fn(&str)) -> Result<()> {
    let mut writes = Vec::new();
    for edit in plan.draft.edits() {
        // The kubelet insists that its link stays one.
        writes.push((edit.path.canonicalize()?, &edit.new));
    }
    writes.extend(plan.bootstrap.iter().map(|(path, text)| (path.clone(), text)));

    let backup = folder().join(now.strftime("%Y%m%dT%H%M%S").to_string());
    host::private_folder(&backup)?;
    // A kubelet that joins again writes its own kubeconfig.
    let kept: BTreeSet<_> = writes.iter().map(|(path, _)| path).chain([&host.kubelet.kubeconfig]).collect();
    for path in kept.into_iter().filter(|path| path.exists()) {
        let copy = backup.join(path.strip_prefix("/")?);
        host::lasting_folder(copy.parent().unwrap_or(&backup))?;
        replace(&copy, &fs::read(path)?, mode(path))?;
    }
    say(&format!("The old files are kept in {}.", backup.display()));

    let publishes_ca = plan.revives_cluster_ca || Unfinished::read().publishes_ca;
    Unfinished { restarts: plan.restarts.clone(), publishes_ca }.save()?;
    writes.iter().try_for_each(|(path, text)| replace(path, text.as_bytes(), mode(path)))
}

fn mode(path: &Path) -> u32 {
    path.metadata().map_or(0o600, |file| file.permissions().mode() & 0o7777)
}

fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    RealDisk.replace(path, bytes, mode).with_context(|| format!("cannot write {}", path.display()))
}

pub async fn restart(host: &Host, plan: &Plan) -> Result<()> {
    if host.pki.is_some() {
        let stopped = stop_readers(host, plan).await;
        stopped.context("the new files are in place, but the static pods could not be stopped; run this again")?;
    }
    let restarted = restart_kubelet(&KubeletRestart { skips_reload: true, ..KubeletRestart::default() }).await;
    restarted.context("the new files are in place, but the kubelet did not start; see journalctl -u kubelet")?;
    Unfinished { restarts: BTreeSet::new(), ..Unfinished::read() }.save()
}

/// The kubelet starts them again.
async fn stop_readers(host: &Host, plan: &Plan) -> Result<()> {
    let runtime = Runtime::new(&host.name)?;
    for &component in plan.restarts.iter().rev().filter(|component| **component != Component::Kubelet) {
        for running in runtime.containers(component).await?.iter().filter(|container| container.is_running()) {
            runtime.stop(&running.id).await?;
        }
    }
    // A pod that mounts a single file, as kube-vip does with `admin.conf`, keeps the old one.
    for pod in OtherPod::all().iter().filter(|pod| plan.draft.edits().iter().any(|edit| pod.mounts(&edit.path))) {
        pod.restart(&runtime).await?;
    }
    Ok(())
}
