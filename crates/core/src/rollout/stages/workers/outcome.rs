//! What follows a worker's answer: nothing, another try, or a failure of that worker or of the whole stage.

use jiff::Timestamp;
use kubeturn_api::{Outcome, Report, Task};

use super::Stage;
use super::states::configuration;
use crate::rollout::cluster::Node;
use crate::rollout::ledger::{Failure, Hold, Rehearsed, WorkerClaim};
use crate::rollout::reason::Reason;
use crate::rollout::retry;
use crate::rollout::shared::authorities;

/// Past this many holds, a hold keeps its reason and not its message.
const MOST_MESSAGES: usize = 20;
/// Keeps the plan well inside the ledger.
const MOST_SAMPLES: usize = 10;

pub(super) fn take_rehearsal(ctx: &mut Stage, node: &Node, claim: &WorkerClaim, report: &Report) {
    ctx.take_warnings(report);
    let record = ctx.own();
    match report.outcome {
        Outcome::Succeeded if record.samples.len() < MOST_SAMPLES => {
            // A worker's report must not fill the ledger with diffs.
            let sample = Rehearsed { diffs: Vec::new(), ..Rehearsed::new(&node.uid, claim.overrides, report) };
            record.samples.insert(configuration(&record.target.settings, claim.overrides), sample);
        }
        Outcome::Refused | Outcome::RehearsalFailed | Outcome::RehearsalInconclusive => {
            ctx.fail_rollout(&node.name, report.outcome.into(), &report.message);
        }
        // As when it cannot get a program or an image. The control plane must not go ahead of such a worker.
        Outcome::HostUnfit if record.would_upgrade(node) => {
            ctx.fail_rollout(&node.name, Reason::HostUnfit, &report.message);
        }
        // What is wrong with one host, and not with the change, is dealt with when its turn comes.
        _ => {}
    }
}

pub(super) fn take_report(ctx: &mut Stage, node: &Node, claim: &WorkerClaim, report: &Report) {
    let failures = ctx.ledger().workers.holds.get(&node.name).map_or(0, |hold| hold.failed_attempts) + 1;
    match report.outcome {
        Outcome::Succeeded => take_success(ctx, node, claim, report),
        Outcome::Deferred | Outcome::NeedsDrain => delay(ctx, node, claim, Reason::Deferred, &report.message, 0),
        Outcome::Interrupted if !retry::NODE.gives_up_after(failures) => {
            delay(ctx, node, claim, Reason::Interrupted, &report.message, failures);
        }
        outcome => fail(ctx, node, claim, outcome.into(), &report.message),
    }
}

fn take_success(ctx: &mut Stage, node: &Node, claim: &WorkerClaim, report: &Report) {
    let record = ctx.own();
    record.touched |= report.confirmed.as_ref().is_some_and(|confirmed| !confirmed.kubelet.is_empty());
    record.due.remove(&node.name);
    record.holds.remove(&node.name);
    let wanted = configuration(&record.revision(claim.task).settings, claim.overrides);
    if report.confirmed.as_ref().is_none_or(|said| said.kubelet != wanted || said.node_uid != node.uid) {
        fail(ctx, node, claim, Reason::HostUnfit, "it reported success for other settings than its order's");
    } else if has_kept_old_copy(ctx, node, claim) {
        fail(ctx, node, claim, Reason::HostUnfit, "it still has the old copy of the CA; see kubeturn certificates");
    }
}

/// Another order would do no better than one that has carried the new copy.
fn has_kept_old_copy(ctx: &Stage, node: &Node, claim: &WorkerClaim) -> bool {
    let has_carried_it =
        authorities::for_workers(ctx.ledger()).is_some_and(|extension| extension.spread_at < claim.since);
    has_carried_it && authorities::has_old_copy(ctx.ledger(), ctx.seen.workers.certificates(&node.name))
}

/// The claim ends with no report that counts, so the worker will get another order.
pub(super) fn give_up(ctx: &mut Stage, node: &Node) {
    let record = ctx.own();
    record.touched = true;
    record.due.insert(node.name.clone());
}

/// The worker is tried again soon. `failures` counts its interruptions in a row.
pub(super) fn delay(ctx: &mut Stage, node: &Node, claim: &WorkerClaim, reason: Reason, why: &str, failures: u32) {
    if reason == Reason::DrainBlocked {
        ctx.note_blocked_drain(&ctx.ledger().workers.policy.clone());
    }
    let until = ctx.seen.now + retry::NODE.pause(failures);
    hold(ctx, node, claim, reason, why, Some(until)).failed_attempts = failures;
}

/// A failure stops the stage. Once that is committed, a worker that joins or catches up fails alone.
pub(super) fn fail(ctx: &mut Stage, node: &Node, claim: &WorkerClaim, reason: Reason, why: &str) {
    let record = ctx.own();
    let message = format!("{}: {why}", node.name);
    if let Some(failure) = &mut record.failure {
        if claim.task == Task::Undo {
            failure.undo_failed.get_or_insert(message);
        }
    } else if record.is_committed() {
        hold(ctx, node, claim, reason, why, None);
    } else {
        record.failure = Some(Failure::new(&node.name, reason.clone(), message.clone()));
        ctx.record_ending(reason, &message);
    }
}

fn hold<'c>(
    ctx: &'c mut Stage,
    node: &Node,
    claim: &WorkerClaim,
    reason: Reason,
    why: &str,
    until: Option<Timestamp>,
) -> &'c mut Hold {
    let holds = &mut ctx.own().holds;
    holds.remove(&node.name);
    let why = if holds.len() < MOST_MESSAGES { why.to_owned() } else { reason.to_string() };
    let message = if until.is_some() { retry::message(&node.name, &why) } else { format!("{}: {why}", node.name) };
    let hold = Hold { uid: node.uid.clone(), overrides: claim.overrides, reason, message, until, failed_attempts: 0 };
    holds.entry(node.name.clone()).or_insert(hold)
}

/// Whether a failed worker's hold has lost its message to [`MOST_MESSAGES`].
pub(super) fn is_abridged(node: &str, hold: &Hold) -> bool {
    hold.message == format!("{node}: {}", hold.reason)
}
