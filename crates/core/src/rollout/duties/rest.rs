//! How long a cluster that is Ready can go without a reconcile. Watches tell of every change, so only the clock counts.

use jiff::SignedDuration;

use super::drift;
use crate::rollout::snapshot::Snapshot;

/// For what is tried again or has a deadline, and for an API server that fails the controller's probes.
pub const SHORT_REST: SignedDuration = SignedDuration::from_secs(15);
/// Bounds the harm of a watch that has died unnoticed.
pub const LONGEST_REST: SignedDuration = SignedDuration::from_mins(2);

pub fn rest(seen: &Snapshot) -> SignedDuration {
    if has_loose_ends(seen) {
        return SHORT_REST;
    }
    let for_inspections = drift::time_between_inspections(seen) / 2;
    let for_renewal = seen.renewal_margin().map_or(LONGEST_REST, |margin| margin.min(seen.lifetime() - margin) / 20);
    for_inspections.min(for_renewal).clamp(SHORT_REST, LONGEST_REST)
}

fn has_loose_ends(seen: &Snapshot) -> bool {
    let (ledger, drift) = (&seen.ledger, &seen.ledger.drift);
    !ledger.read_only_jobs.is_empty()
        || drift.open_inspections().next().is_some()
        || drift.upgrade.is_some()
        || !drift.extra.is_empty()
        || drift.inspections.values().any(|last| last.trouble.is_some() || last.findings.is_upgrading)
        || drift::may_put_off_an_inspection(seen)
        || seen.control_plane().any(|node| node.unanswered_since.is_some())
        || ledger
            .inventories
            .values()
            .any(|inventory| inventory.rest_until.max(inventory.extend_after) > Some(seen.now))
}
