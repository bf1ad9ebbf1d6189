//! The promises about versions.

use super::{Verdict, require};
use crate::Cluster;

pub(super) fn always(cluster: &Cluster) -> Verdict {
    let servers = cluster.hosts.iter().map(|host| host.versions.emulated.unwrap_or(host.versions.images));
    let newest_kubelet = cluster.versions().filter_map(|versions| versions.kubelet).max();
    require(newest_kubelet <= servers.min(), "a kubelet is ahead of an API server")?;

    let asked = cluster.api.resource.as_ref().and_then(|resource| resource.settings.release.as_ref());
    if !cluster.api.is("Ready") {
        return Ok(());
    }
    require(cluster.versions().all(|versions| versions.emulated.is_none()), "Ready in the middle of a trial")?;
    let Some(asked) = asked.map(|release| release.version) else { return Ok(()) };
    let has_it = cluster.hosts.iter().all(|host| host.versions.images >= asked)
        && cluster.versions().all(|versions| versions.kubelet.is_none_or(|kubelet| kubelet >= asked));
    require(has_it, "Ready is true, but a process has an earlier version")
}
