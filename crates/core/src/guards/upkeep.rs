//! Changes to the controller manager and scheduler whose harm takes longer to show than any proof can wait.

use jiff::SignedDuration;
use kubeturn_api::{Component, Guard};

use super::Change;
use crate::manifest::Manifest;

const GRACE: &str = "node-monitor-grace-period";
/// A kubelet renews its Lease every 10 s, and may miss once.
const LEAST_GRACE: SignedDuration = SignedDuration::from_secs(20);
const LEASE: &str = "leader-elect-lease-duration";
/// The next leader waits so long, and must still fit in the default `nodeTimeout`.
const LONGEST_LEASE: SignedDuration = SignedDuration::from_secs(270);

pub(super) fn check(change: &mut Change) {
    let holds_on = |manifest: &Manifest| {
        manifest
            .value(LEASE)
            .is_some_and(|lease| lease.parse().is_ok_and(|lease: SignedDuration| lease > LONGEST_LEASE))
    };
    if change.introduces(holds_on) {
        change.warn(
            Guard::LeaderElection,
            LEASE,
            "would leave the cluster with no leader for that long after its next restart, which no undo can shorten. \
             Allow at most 4m30s",
        );
    }
    if change.after.component != Component::ControllerManager {
        return;
    }
    let is_impatient = |manifest: &Manifest| {
        let grace = manifest.value(GRACE);
        grace.is_some_and(|grace| grace == "0" || grace.parse().is_ok_and(|grace: SignedDuration| grace < LEAST_GRACE))
    };
    if change.introduces(is_impatient) {
        change.warn(
            Guard::Heartbeat,
            GRACE,
            "would turn healthy nodes NotReady again and again, since a kubelet renews its Lease every 10 s. Allow at \
             least 20s, or first lower nodeLeaseDurationSeconds to twice this period on every node",
        );
    }
    for flag in change.after.flag_names().iter().filter(|flag| flag.contains("concurrent-")) {
        let has_no_workers =
            |manifest: &Manifest| manifest.value(flag).is_some_and(|count| count.parse().is_ok_and(|n: i64| n <= 0));
        if change.introduces(has_no_workers) {
            change.warn(
                Guard::NoWorkers,
                flag,
                "leaves its controller healthy but with nobody to do its work. Give it at least 1, or turn the \
                 controller off in the controllers flag",
            );
        }
    }
}
