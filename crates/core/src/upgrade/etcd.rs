//! Whether etcd can take the step that comes with a new version of Kubernetes.

use kubeturn_api::Version;

/// The oldest member that can go on to the next minor version.
const OLDEST: [Version; 2] = [Version::new(3, 5, 20), Version::new(3, 6, 11)];

/// Why members that run these versions cannot go to `target`. kubeadm does not check that.
pub fn objection(members: impl IntoIterator<Item = Version>, target: Version) -> Option<String> {
    let oldest = members.into_iter().min()?;
    if oldest.series() >= target.series() {
        return None;
    }
    let number = |version: Version| version.to_string()[1..].to_owned();
    let advice = "Set etcd.local.imageTag in kubeadm-config, and bring etcd there with kubeadm upgrade first";
    let (old, new) = (number(oldest), number(target));
    if (oldest.major, oldest.minor + 1) != (target.major, target.minor) {
        return Some(format!("would take etcd from {old} to {new}, and etcd cannot skip a minor version. {advice}"));
    }
    let least = OLDEST.into_iter().find(|least| least.series() == oldest.series() && oldest < *least)?;
    Some(format!("brings etcd {new}, and etcd {old} is too old for that step, which needs {}. {advice}", number(least)))
}

/// What a step that is allowed may still do.
pub fn warning(members: impl IntoIterator<Item = Version>, target: Version) -> Option<String> {
    const MENDED: Version = Version::new(3, 5, 26);
    let oldest = members.into_iter().min().filter(|oldest| *oldest < MENDED && oldest.series() < target.series())?;
    Some(format!(
        "etcd goes from {oldest} to {target}, which can revive members that were once removed. If this cluster has ever \
         lost a control-plane node, bring etcd to {MENDED} first"
    ))
}

/// Once the last member runs a new minor version, none can start with the old one. `None` is a member that is silent.
pub fn is_one_way(present: Version, target: Version, others: impl IntoIterator<Item = Option<Version>>) -> bool {
    present.series() < target.series()
        && others.into_iter().all(|other| other.is_none_or(|version| version.series() >= target.series()))
}
