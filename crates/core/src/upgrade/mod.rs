//! What an upgrade of Kubernetes means for the spec and for one node. The campaign that leads it is in `rollout`.

pub mod etcd;
pub mod kubelet;
pub mod pods;
pub mod rejected;
pub mod removed_apis;

use kubeturn_api::{ClusterConfigSpec, Release, Version};

pub const FIELD: &str = "kubernetesVersion";
pub const URL_FIELD: &str = "upgrade.binaries.baseURL";
const OFFICIAL_DOWNLOADS: &str = "https://dl.k8s.io/release";
/// From here on, `kubeadm upgrade apply` has phases and the control plane has `--emulated-version`.
pub const OLDEST_TARGET: Version = Version::new(1, 32, 0);

/// The error starts with the field.
pub fn freeze(spec: &ClusterConfigSpec) -> Result<Option<Release>, String> {
    let base_url = spec.upgrade.binaries.base_url.as_deref().map(tidy_url).transpose()?;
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

fn tidy_url(url: &str) -> Result<String, String> {
    let url = url.trim().trim_end_matches('/');
    if url.contains('@') {
        return Err(format!("{URL_FIELD} cannot hold a user or password, since every node and reader would see it"));
    }
    let rest = url.strip_prefix("https://").or(url.strip_prefix("http://"));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~%:/[]+=".contains(c);
    if !rest.is_some_and(|rest| !rest.is_empty() && !rest.starts_with('/') && rest.chars().all(is_plain)) {
        return Err(format!("{URL_FIELD} is {url:?}; it takes an https:// or http:// address with no query"));
    }
    Ok(url.into())
}

/// `architecture` is as Go names it.
pub fn download_url(release: &Release, architecture: &str, program: &str) -> String {
    let base = release.base_url.as_deref().unwrap_or(OFFICIAL_DOWNLOADS);
    format!("{base}/{}/bin/linux/{architecture}/{program}", release.version)
}
