//! Removes cordons and Jobs that the ledger no longer accounts for.
//!
//! It goes by the ledger as it is stored. Anything from a later attempt belongs to a newer ledger, and stays.

use std::collections::BTreeSet;

use crate::rollout::cluster::{Job, JobState, Node};
use crate::rollout::decision::Effect;
use crate::rollout::ledger::Ledger;
use crate::rollout::snapshot::Snapshot;

/// The first that is left on the control plane.
pub fn on_control_plane(seen: &Snapshot) -> Option<Effect> {
    let is_forgotten = forgotten(&seen.ledger);
    if let Some(cordon) = seen.nodes.iter().find_map(|node| release(node, &is_forgotten)) {
        return Some(cordon);
    }
    // One that has reported is about to end, and is kept a while for its log.
    let has_reported = |job: &Job| seen.reports.values().any(|r| r.attempt == job.attempt && r.outcome.is_final());
    let mut active = seen.jobs.iter().filter(|job| job.state == JobState::Active);
    active.find(|job| is_forgotten(job.attempt) && !has_reported(job)).map(delete)
}

/// Workers' Jobs go as soon as they have answered, since there may be thousands. One that failed stays for its log
/// until it expires.
pub fn on_workers(seen: &Snapshot) -> Vec<Effect> {
    let (ledger, workers) = (&seen.ledger, &seen.workers);
    let is_forgotten = forgotten(ledger);
    let failures = ledger.workers.failure.iter().chain(&ledger.rollout.failure).map(|failure| &failure.node);
    let failed_alone = ledger.workers.holds.iter().filter(|(_, hold)| hold.has_failed()).map(|(name, _)| name);
    let kept: BTreeSet<_> =
        failures.chain(failed_alone).filter_map(|node| Some(workers.report(node)?.attempt)).collect();

    let cordons = workers.nodes.values().filter_map(|node| release(node, &is_forgotten));
    let jobs = workers.jobs.values().filter(|job| job.state != JobState::Deleting);
    let jobs = jobs.filter(|job| is_forgotten(job.attempt) && !kept.contains(&job.attempt));
    cordons.chain(jobs.map(delete)).collect()
}

/// Every cordon, taint and Job of kubeturn's, whether or not the ledger accounts for it. For an uninstall.
pub fn everything_left(seen: &Snapshot) -> Vec<Effect> {
    let jobs = seen.jobs.iter().chain(seen.workers.jobs.values()).filter(|job| job.state != JobState::Deleting);
    let cordons = seen.all_nodes().filter_map(|node| release(node, |_| true));
    let avoided = seen.nodes.iter().filter(|node| node.is_avoided);
    let taints = avoided.map(|node| Effect::Avoid { node: node.name.clone(), is_on: false });
    cordons.chain(taints).chain(jobs.map(delete)).collect()
}

/// Tells whether the ledger has given out an attempt and no longer has it in hand.
fn forgotten(ledger: &Ledger) -> impl Fn(u64) -> bool {
    let mut in_hand = BTreeSet::new();
    in_hand.extend(ledger.claim.iter().map(|claim| claim.attempt));
    in_hand.extend(ledger.read_only_jobs.values().map(|job| job.attempt));
    in_hand.extend(ledger.workers.claims.values().map(|claim| claim.attempt));
    in_hand.extend(ledger.drift.open_inspections().map(|inspection| inspection.attempt));
    move |attempt| attempt <= ledger.attempt && !in_hand.contains(&attempt)
}

fn release(node: &Node, is_forgotten: impl Fn(u64) -> bool) -> Option<Effect> {
    let attempt = node.cordoned_for.filter(|attempt| is_forgotten(*attempt))?;
    Some(Effect::Release { node: node.name.clone(), attempt: attempt.max(node.released) })
}

fn delete(job: &Job) -> Effect {
    Effect::DeleteJob(job.name.clone())
}
