//! Ends the workers' stage: the target becomes the applied revision, and its shared fields go to `kubelet-config`.

use jiff::SignedDuration;

use super::Stage;
use super::states::WorkerStates;
use crate::document::published;
use crate::rollout::decision::{ConfigMap, Flow, GO_ON};
use crate::rollout::shared::publisher;
use crate::rollout::shared::reads;
use crate::rollout::snapshot::Read;

/// A join reads the ConfigMap minutes before its Node appears, if it has images to pull.
const LONGEST_JOIN: SignedDuration = SignedDuration::from_mins(15);

/// A worker that is down delays nothing. A canary that fell silent may have been silenced by the change.
pub(super) fn is_due(ctx: &Stage, states: &WorkerStates) -> bool {
    let record = &ctx.ledger().workers;
    if record.is_committed() || record.failure.is_some() || reads::has_failed(ctx.seen, &Read::Workers) {
        return false;
    }
    let proven = states.proven();
    states.pending().all(|worker| match record.claims.get(&worker.node.name) {
        Some(claim) => record.is_silent(claim, ctx.seen.now) && proven.contains(states.configuration(worker)),
        None => !worker.node.is_ready(),
    })
}

/// For when no more workers will be begun.
pub fn commit_if_done(ctx: &mut Stage) {
    let ledger = ctx.ledger();
    if ledger.applied.id == ledger.workers.target.id && is_due(ctx, &WorkerStates::for_target(ctx.seen, ledger)) {
        commit(ctx);
    }
}

pub(super) fn commit(ctx: &mut Stage) {
    let seen = ctx.seen;
    let record = ctx.own();
    if !record.has_nothing_new() {
        record.committed_at = Some(seen.now);
    }
    record.applied = record.target.clone();
    record.tried.clear();
    record.samples.clear();
    if let Some(stored) = seen.workers.kubelet_config() {
        published::record(&mut record.published, stored, &record.applied.settings.kubelet.config);
    }
    if !record.published.is_empty() {
        ctx.own().publishing = Some(ctx.next_attempt());
    }
}

/// Goes on if there is nothing to publish, or no longer.
pub fn publish(ctx: &mut Stage) -> Flow {
    let record = &ctx.ledger().workers;
    let (Some(attempt), Some(stored)) = (record.publishing, ctx.seen.workers.kubelet_config()) else { return GO_ON };
    let wanted = published::wanted(&record.published, stored, &record.applied.settings.kubelet.config);
    if wanted != *stored {
        return publisher::write(ConfigMap::Kubelet, wanted.into(), attempt);
    }
    ctx.own().publishing = None;
    GO_ON
}

/// Every worker runs the applied revision, so none holds an earlier value, unless it is still joining.
pub(super) fn forget_earlier_values(ctx: &mut Stage) {
    let seen = ctx.seen;
    let record = ctx.own();
    let is_safe = record.committed_at.is_none_or(|committed| seen.now >= committed + LONGEST_JOIN);
    if is_safe && let Some(stored) = seen.workers.kubelet_config() {
        published::forget(&mut record.published, stored, &record.applied.settings.kubelet.config);
    }
}
