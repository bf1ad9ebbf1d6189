//! Takes a static pod from one version to the next, by what kubeadm renders for each. Hand edits stay.
//!
//! In the trial kubeturn owns whatever differs, as it owns a flag of the spec, so a plan without the trial gives it
//! back. Afterwards the new version is simply what the node has.

use kubeturn_api::{Component, ComponentSpec, Version};

use crate::manifest::{self, Manifest, Owned, PatchError, Plan, Renders, Slot};

pub const EMULATION: &str = "emulated-version";

/// `wanted` is what the new kubeadm renders. etcd has no emulation, so it stays as it is.
pub fn for_trial(old: &Renders, wanted: &Manifest, from: Version) -> Renders {
    if wanted.component == Component::Etcd {
        return old.clone();
    }
    let mut wanted = wanted.clone();
    wanted.set_flag(EMULATION, &[format!("--{EMULATION}={}", from.series_name())]);
    Renders { wanted, ..old.clone() }
}

/// Past the point of no return.
pub fn plan(
    live: &Manifest,
    owned: &[Owned],
    old: &Renders,
    new: &Renders,
    spec: &ComponentSpec,
) -> Result<Plan, PatchError> {
    let mut unowned = manifest::give_back(live, owned, old);
    let image = live.image_slot();
    for slot in old.found.differences(&new.found).iter().filter(|slot| **slot != image) {
        unowned.set(slot, new.found.get(slot));
    }
    let takes_image = match (unowned.version(), new.found.version()) {
        // Nothing is ever taken down, least of all etcd.
        (Some(present), Some(rendered)) if present != rendered => present < rendered,
        _ => old.found.image() != new.found.image(),
    };
    if takes_image {
        unowned.set(&image, new.found.get(&image));
    }
    manifest::plan_from(live, unowned, owned, new, spec)
}

/// The plan without what the version itself changes, so that the guards judge only the spec.
pub fn for_guards(plan: &Plan, versioned: &[Slot]) -> Plan {
    let mut judged = plan.clone();
    for slot in versioned {
        judged.before.set(slot, plan.unpatched.get(slot));
        judged.unowned.set(slot, plan.unpatched.get(slot));
    }
    judged
}
