//! Waits for a pod whose manifest is gone. Nothing here fails: what follows works without it, only later.

use std::fs;
use std::path::Path;
use std::time::Duration;

use kubeturn_api::Component;
use tokio::time::{Instant, sleep};

use super::target::Streak;
use crate::host::control_plane::{ControlPlane, REQUESTS_FINISH};
use crate::host::{self, http};
use crate::layout;

const POLL: Duration = Duration::from_millis(100);
/// The kubelet's default grace period, and time for it to notice.
const EXIT_PATIENCE: Duration = Duration::from_secs(35);
/// Less than the kubelet's back-off, which is all that waiting can save.
const ROOM_PATIENCE: Duration = Duration::from_secs(6);
/// After a pod's process has ended, the kubelet's worker takes a relist and a poll of its volumes to free the name.
/// Its housekeeping may remove the cgroup and the folder before that.
const LEAST_TIME_TO_FREE: Duration = Duration::from_millis(1800);

pub async fn exit(node: &ControlPlane, component: Component) {
    if !host::is_active("kubelet.service").await {
        return;
    }
    let (deadline, mut closed) = (Instant::now() + EXIT_PATIENCE, Streak::default());
    while let Ok(Some(running)) = node.running(component).await
        && Instant::now() < deadline
    {
        let is_closed = component == Component::ApiServer && !http::accepts_connections(&node.api_server()).await;
        if closed.lasts(is_closed, REQUESTS_FINISH)
            && let Err(error) = node.runtime.kill(&running.id).await
        {
            tracing::warn!("{error:#}");
        }
        sleep(POLL).await;
    }
}

/// Until the kubelet has removed the pod's cgroup or its folder, and has had time to free its name.
pub async fn room(uid: Option<&String>, exited: Instant) {
    let Some(uid) = uid else { return };
    let deadline = Instant::now() + ROOM_PATIENCE;
    let is_there = || {
        Path::new(layout::KUBELET).join("pods").join(uid).exists()
            && has_cgroup(Path::new("/sys/fs/cgroup"), uid) != Some(false)
    };
    while is_there() && Instant::now() < deadline {
        sleep(POLL).await;
    }
    sleep(POLL).await;
    tokio::time::sleep_until(exited + LEAST_TIME_TO_FREE).await;
}

/// For both versions of cgroups and both drivers. `None` if no pods' cgroups are to be seen.
fn has_cgroup(root: &Path, uid: &str) -> Option<bool> {
    let places = ["kubepods", "kubepods.slice", "memory/kubepods", "memory/kubepods.slice"];
    let pods = places.map(|place| root.join(place)).into_iter().find(|pods| pods.is_dir())?;
    let inside = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let classes = inside(&pods)
        .filter(|class| ["burstable", "besteffort"].iter().any(|name| class.to_string_lossy().contains(name)));
    let mut all = inside(&pods).chain(classes.flat_map(|class| inside(&class).collect::<Vec<_>>()));
    Some(all.any(|cgroup| cgroup.to_string_lossy().contains(&format!("pod{uid}"))))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pods_cgroup_is_found_in_each_layout() {
        for cgroup in [
            "memory/kubepods/burstable/podab12",
            "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podab12.slice",
            "kubepods/podab12",
        ] {
            let root = tempfile::tempdir().unwrap();
            assert_eq!(super::has_cgroup(root.path(), "ab12"), None);
            std::fs::create_dir_all(root.path().join(cgroup)).unwrap();
            assert_eq!(["ab12", "cd34"].map(|uid| super::has_cgroup(root.path(), uid)), [Some(true), Some(false)]);
        }
    }
}
