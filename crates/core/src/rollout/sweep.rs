//! Removes cordons and Jobs that the ledger no longer accounts for.

use std::collections::BTreeSet;

use super::{Effect, JobState, Node, Snapshot};

pub(super) fn leftover(seen: &Snapshot) -> Option<Effect> {
    let ledger = &seen.ledger;
    let claimed = |attempt| ledger.claim.as_ref().is_some_and(|claim| claim.attempt == attempt);
    // Anything from a later attempt belongs to a ledger newer than this one.
    let forgotten = |attempt| attempt <= ledger.attempt && !claimed(attempt);

    let cordon = seen.nodes.iter().find_map(|node| release(node, |attempt| forgotten(*attempt)));
    // One that has reported is about to end, and is kept a while for its log.
    let reported = |attempt| seen.reports.values().any(|report| report.attempt == attempt && report.outcome.is_final());
    let job = seen.jobs.iter().find(|job| {
        job.state == JobState::Active
            && forgotten(job.attempt)
            && !reported(job.attempt)
            && ledger.errands.values().all(|errand| errand.attempt != job.attempt)
    });
    cordon.or(job.map(|job| Effect::DeleteJob(job.name.clone())))
}

/// The same for workers. Their Jobs go as soon as they have answered, since there may be thousands; one that failed
/// stays for its log until it expires.
pub(super) fn worker_leftovers(seen: &Snapshot) -> Vec<Effect> {
    let (ledger, workers) = (&seen.ledger, &seen.workers);
    let visits = ledger.workers.visits.values().map(|visit| visit.attempt);
    let in_hand: BTreeSet<_> = visits
        .chain(ledger.claim.as_ref().map(|claim| claim.attempt))
        .chain(ledger.drift.open_turns().map(|turn| turn.attempt))
        .collect();
    let forgotten = |attempt: &u64| *attempt <= ledger.attempt && !in_hand.contains(attempt);
    let failed = [&ledger.workers.failure, &ledger.rollout.failure].into_iter().flatten().map(|failure| &failure.node);
    let failed =
        failed.chain(ledger.workers.holds.iter().filter(|(_, hold)| hold.until.is_none()).map(|(name, _)| name));
    let kept: BTreeSet<_> = failed.filter_map(|node| Some(workers.report(node)?.attempt)).collect();

    let cordons = workers.nodes.values().filter_map(|node| release(node, forgotten));
    let jobs = workers.jobs.values().filter(|job| job.state != JobState::Deleting);
    let jobs = jobs.filter(|job| forgotten(&job.attempt) && !kept.contains(&job.attempt));
    cordons.chain(jobs.map(|job| Effect::DeleteJob(job.name.clone()))).collect()
}

/// Every cordon and Job of kubeturn's, whether or not the ledger accounts for it. For an uninstall.
pub fn everything_left(seen: &Snapshot) -> Vec<Effect> {
    let jobs = seen.jobs.iter().chain(seen.workers.jobs.values()).filter(|job| job.state != JobState::Deleting);
    let cordons = seen.all_nodes().filter_map(|node| release(node, |_| true));
    cordons.chain(jobs.map(|job| Effect::DeleteJob(job.name.clone()))).collect()
}

fn release(node: &Node, is_forgotten: impl Fn(&u64) -> bool) -> Option<Effect> {
    let attempt = node.cordoned_for.filter(is_forgotten)?;
    Some(Effect::Release { node: node.name.clone(), attempt: attempt.max(node.released) })
}
