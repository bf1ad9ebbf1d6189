//! Reasons not to touch this host at all.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use kubeturn_api::{Component, Outcome};
use kubeturn_core::yaml;

use crate::host::kubelet::running;
use crate::transaction::FailedAttempt;
use crate::{host, layout};

/// The journal and manifests need far less, but a disk this full is about to fail the components too.
const LEAST_FREE_BYTES: u64 = 16 << 20;
/// etcd preallocates its log in files of 64 MB, and writes snapshots of its own.
pub const ETCD_HEADROOM: u64 = 512 << 20;

pub async fn control_plane() -> Result<(), FailedAttempt> {
    any_host().await?;
    Ok(is_supported()?)
}

pub async fn worker() -> Result<(), FailedAttempt> {
    // A node that joins the control plane gets its label last. It must not be changed beside another.
    if layout::manifest(Component::ApiServer).exists() {
        let why = "it runs an API server, but lacks the label node-role.kubernetes.io/control-plane";
        return Err(FailedAttempt::new(Outcome::Deferred, why));
    }
    any_host().await
}

async fn any_host() -> Result<(), FailedAttempt> {
    // Another agent may be running one of these, which change nothing.
    let only_reads = |word: &String| ["--dry-run", "version", "list"].contains(&word.as_str());
    if host::processes("kubeadm").iter().any(|words| !words.iter().any(only_reads)) {
        return Err(FailedAttempt::new(Outcome::Deferred, "kubeadm is running, perhaps for an upgrade"));
    }
    if !host::is_active("kubelet.service").await {
        return Err(FailedAttempt::new(Outcome::Deferred, "kubelet.service is not running"));
    }
    Ok(has_room(Path::new(layout::STATE), 0)?)
}

fn is_supported() -> Result<()> {
    ensure!(running::kubeadm().is_some(), "kubeadm is not installed in {}, nor beside the kubelet", layout::PATH);
    ensure!(
        Path::new(layout::ADMIN_KUBECONFIG).is_file(),
        "{} is missing; changes are verified with it",
        layout::ADMIN_KUBECONFIG
    );
    if let Some(folder) = running::config()["staticPodPath"].as_str() {
        ensure!(
            Path::new(folder) == Path::new(layout::MANIFESTS),
            "the kubelet's staticPodPath is {folder}, not kubeadm's {}",
            layout::MANIFESTS
        );
    }
    has_room(Path::new(layout::MANIFESTS), 0)
}

pub fn has_room(folder: &Path, bytes: u64) -> Result<()> {
    let (free, needed) = (host::free_bytes(folder)?, bytes + LEAST_FREE_BYTES);
    ensure!(
        free >= needed,
        "the disk of {} is full: {} MiB are free and {} are needed",
        folder.display(),
        free >> 20,
        needed >> 20
    );
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)
        .with_context(|| format!("cannot write in {}", folder.display()))
}

/// A snapshot usually shares its disk with etcd, which must not run short, and with the kubelet, which evicts pods
/// once less than a tenth is free.
pub fn has_room_for_snapshot(bytes: u64) -> Result<()> {
    let folder = Path::new(layout::STATE);
    let stats = rustix::fs::statvfs(folder)?;
    let tenth = stats.f_blocks.saturating_mul(stats.f_frsize) / 10;
    let threshold = if host::free_bytes(folder)? > tenth { tenth } else { 0 };
    has_room(folder, bytes + threshold.max(ETCD_HEADROOM)).context("there is no room for an etcd snapshot")
}

/// The kubelet runs every file in the folder, so a backup copy can override the real manifest.
pub fn manifest_is_alone(folder: &Path, component: Component) -> Result<()> {
    let real = folder.join(format!("{component}.yaml"));
    ensure!(!real.is_symlink(), "{} is a symbolic link, which something else probably manages", real.display());
    if let Some(rival) = rival_manifest(folder, component)? {
        bail!(
            "{} is a second manifest for {component}, and the kubelet may run it instead. Move it out of the folder",
            rival.display()
        );
    }
    Ok(())
}

pub fn rival_manifest(folder: &Path, component: Component) -> Result<Option<PathBuf>> {
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        if name == *format!("{component}.yaml") || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let pod = fs::read_to_string(&path).ok().and_then(|text| yaml::parse(&text).ok()).unwrap_or_default();
        if pod["metadata"]["name"] == component.name() && pod["metadata"]["namespace"] == "kube-system" {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_visible_copy_of_the_same_pod_is_a_rival() {
        let folder = tempfile::tempdir().unwrap();
        let write = |file: &str, pod: &str| {
            fs::write(folder.path().join(file), format!("metadata: {{name: {pod}, namespace: kube-system}}")).unwrap();
        };
        write("etcd.yaml", "etcd");
        write(".etcd.yaml.swp", "etcd");
        write("kube-vip.yaml", "kube-vip");
        fs::create_dir(folder.path().join("backups")).unwrap();
        manifest_is_alone(folder.path(), Component::Etcd).unwrap();

        write("etcd.yaml.bak", "etcd");
        let error = manifest_is_alone(folder.path(), Component::Etcd).unwrap_err().to_string();
        assert!(error.contains("etcd.yaml.bak is a second manifest for etcd"), "{error}");
    }
}
