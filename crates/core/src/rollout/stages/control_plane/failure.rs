//! What follows bad news from a control-plane node: another try after a delay, or a failure of the rollout.

use kubeturn_api::{Outcome, Report, names};

use super::Stage;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::Delay;
use crate::rollout::reason::Reason;
use crate::rollout::retry;

pub(super) fn take_bad_news(ctx: &mut Stage, node: &str, report: &Report) {
    match report.outcome {
        Outcome::Deferred | Outcome::NeedsDrain => {
            ctx.own().rollout.rehearsed.remove(node);
            delay(ctx, node, Reason::Deferred, &report.message);
        }
        Outcome::Interrupted => count_failed_attempt(ctx, node, Reason::Interrupted, &report.message),
        outcome => ctx.fail_rollout(node, outcome.into(), &report.message),
    }
}

/// For a cause outside the change. It may recur any number of times.
pub(super) fn delay(ctx: &mut Stage, node: &str, reason: Reason, why: &str) {
    if reason == Reason::DrainBlocked {
        ctx.note_blocked_drain(ctx.policy);
    }
    let until = ctx.seen.now + retry::NODE.pause(1);
    ctx.own().rollout.delay = Some(Delay { node: node.into(), reason, message: retry::message(node, why), until });
}

/// For a cause that may be the change's own.
pub(super) fn count_failed_attempt(ctx: &mut Stage, node: &str, reason: Reason, why: &str) {
    let rollout = ctx.own().rollout;
    // Nodes that rehearse together also time out together, which counts once.
    if rollout.delay.is_none() {
        rollout.failed_attempts += 1;
    }
    let tries = rollout.failed_attempts;
    if retry::NODE.gives_up_after(tries) {
        let why = why.trim_end_matches('.');
        let why = format!("{why}. Gave up after {tries} tries; set the annotation {} to try again", names::RETRY);
        ctx.fail_rollout(node, reason, &why);
    } else {
        delay(ctx, node, reason, why);
    }
}

/// The delay counts from the node's release. A node that was slow to settle would get no rest, and status would
/// never say why it is changed again.
pub(super) fn restart_delay(ctx: &mut Stage, node: &str) {
    let until = ctx.seen.now + retry::NODE.pause(1);
    if let Some(delay) = &mut ctx.own().rollout.delay
        && delay.node == node
    {
        delay.until = until;
    }
}

pub fn await_delay(ctx: &mut Stage) -> Flow {
    let Some(delay) = ctx.ledger().rollout.delay.clone() else { return GO_ON };
    if ctx.seen.now < delay.until {
        return Progress::working(delay.reason, delay.message).on(&delay.node).until(delay.until).wait();
    }
    ctx.own().rollout.delay = None;
    GO_ON
}
