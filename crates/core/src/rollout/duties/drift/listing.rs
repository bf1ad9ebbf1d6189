//! When a worker's list of certificates is out of date. They change seldom, and at times that can be foreseen.

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{Certificate, CertificateKind, Report};

use super::inspection::has_restarted;
use crate::certificates::expiry;
use crate::rollout::cluster::Node;
use crate::rollout::ledger::Ledger;
use crate::rollout::snapshot::Snapshot;

/// For what a person has replaced.
const LASTS: SignedDuration = SignedDuration::from_hours(7 * 24);
/// For a kubelet that is late with its rotation, or an agent that has listed nothing.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_hours(12);

pub fn is_due(seen: &Snapshot, node: &Node) -> bool {
    let Some(report) = seen.workers.report(&node.name) else { return true };
    let (certificates, asked) = (seen.workers.certificates(&node.name), Ledger::time_of_attempt(report.attempt));
    let rotated =
        certificates.iter().filter(|entry| entry.kind == CertificateKind::Kubelet).map(expiry::rotated_by).min();
    let has_expired_since = |entry: &Certificate| (asked..seen.now).contains(&entry.not_after.0);
    let due = match rotated {
        Some(rotated) if rotated > asked => rotated.min(asked + LASTS),
        // It is Ready, so it has been rescued since.
        _ if certificates.iter().any(has_expired_since) => seen.now,
        _ => asked + LOOK_AGAIN,
    };
    seen.now >= due || has_restarted(seen, node, time_of(report))
}

/// By the node's clock. A report from the first release has no time, and that of its order will do.
pub fn time_of(report: &Report) -> Timestamp {
    report.time.as_ref().map_or_else(|| Ledger::time_of_attempt(report.attempt), |time| time.0)
}
