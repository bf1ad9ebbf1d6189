//! Finds a component's image as a folder on the host.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kubeturn_core::manifest::Manifest;

use crate::host::control_plane::ControlPlane;
use crate::{host, layout};

pub struct Image {
    pub path: PathBuf,
    /// containerd's socket, if it was mounted for the occasion.
    mounted_by: Option<String>,
}

pub async fn open(node: &ControlPlane, manifest: &Manifest) -> Result<Image> {
    if let Some(container) = node.running(manifest.component).await?
        && let Some(path) = node.runtime.pid(&container.id).await.ok().and_then(root_of)
    {
        return Ok(Image { path, mounted_by: None });
    }
    let mounted = mount(node, manifest, "image").await;
    mounted.with_context(|| format!("{} is not running and its image cannot be mounted", manifest.component))
}

/// For an image that no container has yet.
pub async fn open_new(node: &ControlPlane, manifest: &Manifest) -> Result<Image> {
    mount(node, manifest, "new-image").await.with_context(|| format!("{} cannot be mounted", manifest.image()))
}

/// CRI has no call that mounts an image.
async fn mount(node: &ControlPlane, manifest: &Manifest, purpose: &str) -> Result<Image> {
    let path = Path::new(layout::RUN).join(format!("{purpose}-{}", manifest.component));
    let socket = node.runtime.socket.trim_start_matches("unix://");
    unmount(socket, &path);
    host::private_folder(&path)?;
    let mut ctr = host::command("ctr");
    ctr.args(["--address", socket, "--namespace", "k8s.io", "images", "mount", "--", manifest.image()]);
    host::output(ctr.arg(&path)).await?;
    Ok(Image { path, mounted_by: Some(socket.into()) })
}

/// The runtime mounts a container's root on the host too. That mount has none of the pod's volumes in it.
fn root_of(pid: u32) -> Option<PathBuf> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let root = identity(Path::new(&format!("/proc/{pid}/root")))?;
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    possible_roots(&mounts).find(|point| identity(point) == Some(root)).map(PathBuf::from)
}

/// Other mounts are not touched: a dead NFS server would hang the look.
fn possible_roots(mounts: &str) -> impl Iterator<Item = &Path> {
    mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let (point, kind) = (Path::new(fields.next()?), fields.next()?);
        // Runtimes on other file systems are known by the name.
        (kind == "overlay" || point.ends_with("rootfs") || point.ends_with("merged")).then_some(point)
    })
}

fn unmount(socket: &str, path: &Path) {
    let mut ctr = std::process::Command::new("ctr");
    ctr.env("PATH", layout::PATH).args(["--address", socket, "--namespace", "k8s.io", "images", "unmount", "--rm"]);
    let _ = ctr.arg(path).output();
    let _ = fs::remove_dir(path);
}

impl Drop for Image {
    fn drop(&mut self) {
        if let Some(socket) = &self.mounted_by {
            unmount(socket, &self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_overlay_may_be_a_containers_root() {
        let mounts = "overlay /var/lib/docker/rootfs/overlayfs/9f2c overlay rw,relatime,lowerdir=/a 0 0\n\
                      tank/7 /run/containerd/io.containerd.runtime.v2.task/k8s.io/1a/rootfs zfs rw 0 0\n\
                      nas:/home /home nfs4 rw 0 0\n";
        let names: Vec<_> = super::possible_roots(mounts).filter_map(|point| point.file_name()).collect();
        assert_eq!(names, ["9f2c", "rootfs"]);
    }
}
