//! What an upgrade of Kubernetes means for the spec and for one node. The campaign that leads it is in `rollout`.

pub mod etcd;
pub mod kubelet;
pub mod pods;
pub mod rejected;
pub mod removed_apis;

use kubeturn_api::{ClusterConfigSpec, Release, Version};

use crate::url;

pub const FIELD: &str = "kubernetesVersion";
pub const URL_FIELD: &str = "upgrade.binaries.baseURL";
const OFFICIAL_DOWNLOADS: &str = "https://dl.k8s.io/release";
/// From here on, `kubeadm upgrade apply` has phases and the control plane has `--emulated-version`.
pub const OLDEST_TARGET: Version = Version::new(1, 32, 0);

/// The error starts with the field.
pub fn freeze(spec: &ClusterConfigSpec) -> Result<Option<Release>, String> {
    let base_url = spec.upgrade.binaries.base_url.as_deref().map(url::tidy).transpose();
    let base_url = base_url.map_err(|why| format!("{URL_FIELD} {why}"))?;
    let Some(asked) = &spec.kubernetes_version else { return Ok(None) };
    let asked = asked.trim();
    let is_plain = |version: &Version| version.to_string()[1..] == *asked.strip_prefix('v').unwrap_or(asked);
    let version = Version::read(asked).filter(is_plain);
    let version = version.ok_or_else(|| format!("{FIELD} is {asked:?}; it takes one release, such as v1.34.3"))?;
    Ok(Some(Release {
        version,
        base_url: base_url.filter(|url| url != OFFICIAL_DOWNLOADS),
        skips_trial: spec.upgrade.emulate == Some(false),
    }))
}

/// `architecture` is as Go names it.
pub fn download_url(release: &Release, architecture: &str, program: &str) -> String {
    let base = release.base_url.as_deref().unwrap_or(OFFICIAL_DOWNLOADS);
    format!("{base}/{}/bin/linux/{architecture}/{program}", release.version)
}
