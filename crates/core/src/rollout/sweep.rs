//! Removes cordons and Jobs that the ledger no longer accounts for.

use super::{Effect, JobState, Snapshot};

pub(super) fn leftover(seen: &Snapshot) -> Option<Effect> {
    let ledger = &seen.ledger;
    let claimed = |attempt| ledger.claim.as_ref().is_some_and(|claim| claim.attempt == attempt);
    // Anything from a later attempt belongs to a ledger newer than this one.
    let forgotten = |attempt| attempt <= ledger.attempt && !claimed(attempt);

    let cordon = seen.nodes.iter().find_map(|node| {
        let attempt = node.cordoned_for.filter(|attempt| forgotten(*attempt))?;
        Some(Effect::Release { node: node.name.clone(), attempt: attempt.max(node.released) })
    });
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
