//! What one control-plane node does for the whole cluster.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kubeturn_api::{Order, Release, UpgradeTask};
use kubeturn_core::addons::Addon;
use serde_json::json;

use super::images;
use crate::host::control_plane::ControlPlane;
use crate::host::{self, preflight, release};
use crate::layout;

/// Returns the report's message.
pub async fn perform(task: UpgradeTask, node: &ControlPlane, order: &Order, release: &Release) -> Result<String> {
    match task {
        UpgradeTask::Snapshot => snapshot(node, order.attempt).await.context("cannot take an etcd snapshot"),
        UpgradeTask::Publish => publish(node, order, release).await.map(|()| String::new()),
    }
}

async fn snapshot(node: &ControlPlane, attempt: u64) -> Result<String> {
    let etcd = node.etcd.as_ref().context("this node has no member")?;
    preflight::has_room_for_snapshot(etcd.cluster().await?.database_bytes)?;
    let folder = layout::snapshots();
    host::private_folder(&folder)?;
    let path = folder.join(format!("{}{attempt}.db", layout::UPGRADE_SNAPSHOT));
    etcd.snapshot(&path).await?;
    host::prune(&folder, layout::UPGRADE_SNAPSHOT, 1);
    Ok(path.display().to_string())
}

/// Every phase of `kubeadm upgrade apply` but those that kubeturn has done, or that belong to a node's own turn.
async fn publish(node: &ControlPlane, order: &Order, release: &Release) -> Result<()> {
    let mut skipped = vec!["preflight", "control-plane", "kubeconfig", "kubelet-config"];
    let (all, mut awaited) = (images::list(&order.kubeadm.stored, release).await?, Vec::new());
    for (addon, phase) in [(Addon::KubeProxy, "addon/kube-proxy"), (Addon::CoreDns, "addon/coredns")] {
        match (images::live(node, addon).await?, images::of(addon, &all)) {
            (Some(live), Some(new)) if live != new => awaited.push((addon, new)),
            // kubeadm would write its newest Corefile, which a CoreDNS that stays behind may not be able to read.
            _ => skipped.push(phase),
        }
    }
    keep_runtime_known(node, &order.node).await?;
    let mut kubeadm = host::command(release::kubeadm(release).await?);
    kubeadm.args(["upgrade", "apply", &release.version.to_string(), "--yes", "--patches", layout::PATCHES]);
    host::output(kubeadm.arg(format!("--skip-phases={}", skipped.join(",")))).await?;
    keep_runtime_known(node, &order.node).await?;

    // kubeadm keeps a CoreDNS whose Corefile it cannot migrate, and that one still works.
    for (addon, new) in awaited.into_iter().filter(|(addon, _)| *addon == Addon::KubeProxy) {
        let live = images::live(node, addon).await?.unwrap_or_default();
        ensure!(live == new, "kubeadm has left {addon} at {live}");
    }
    Ok(())
}

/// kubeadm finds a node's runtime in a file, or else in an annotation. From 1.34 it removes the annotation here, and
/// writes the file only with the kubelet's others. With neither, it no longer runs on this node.
async fn keep_runtime_known(node: &ControlPlane, name: &str) -> Result<()> {
    if Path::new(layout::KUBELET).join("instance-config.yaml").exists() {
        return Ok(());
    }
    let patch = json!({"metadata": {"annotations": {"kubeadm.alpha.kubernetes.io/cri-socket": node.runtime.socket}}});
    let answer =
        node.admin().await?.patch(&format!("/api/v1/nodes/{name}"), &patch.to_string(), "application/json").await?;
    answer.granted().map(drop).context("cannot annotate the Node")
}
