//! The life of a claim on a worker: an order with no cordon, and if the node asks for it, a drain and a second order.

use kubeturn_api::{Component, DrainMode, Order, Outcome, Task};

use super::states::{WorkerState, configuration};
use super::{Stage, outcome};
use crate::rollout::cluster::{JobState, Node};
use crate::rollout::context::Request;
use crate::rollout::decision::Flow;
use crate::rollout::ledger::{WorkerClaim, WorkerStep, WorkersRecord};
use crate::rollout::reason::Reason;
use crate::rollout::shared::gate::Purpose;
use crate::rollout::shared::maintenance::{self, Maintenance, StepResult};
use crate::rollout::shared::{jobs, orders, reads, waits};
use crate::rollout::snapshot::{Read, Snapshot};

/// Each drain costs a list and a dry run of every eviction in every reconcile.
const MOST_DRAINS: usize = 20;

enum Next {
    Stay,
    Go(WorkerStep),
    /// The claim ends.
    Done,
}

pub(super) fn begin(ctx: &mut Stage, worker: &WorkerState, task: Task) {
    let (seen, policy, attempt) = (ctx.seen, ctx.policy, ctx.next_attempt());
    let record = ctx.own();
    if task == Task::Apply && !record.is_committed() {
        if record.tried.is_empty() {
            record.tried_since = Some(seen.now);
        }
        record.tried.insert(record.target.id.clone());
    }
    record.policy = policy.clone();
    record.release_claim = seen.release_request().cloned();
    let (uid, overrides) = (worker.node.uid.clone(), worker.overrides);
    let claim = WorkerClaim {
        uid,
        attempt,
        task,
        overrides,
        step: WorkerStep::Trying,
        since: seen.now,
        keeps_pods: false,
        is_outdated: false,
    };
    record.claims.insert(worker.node.name.clone(), claim);
}

/// Moves every claim on by a step.
pub fn maintain(ctx: &mut Stage) {
    let seen = ctx.seen;
    if reads::has_failed(seen, &Read::Workers) {
        return;
    }
    for (name, mut claim) in ctx.ledger().workers.claims.clone() {
        let is_wanted = is_wanted(ctx, &claim);
        let next = match seen.workers.nodes.get(&name) {
            Some(node) if node.uid == claim.uid => step(ctx, node, &mut claim, is_wanted),
            _ => Next::Done,
        };
        match next {
            Next::Stay => {}
            Next::Go(step) => {
                if step == WorkerStep::Queued {
                    // For the second order.
                    claim.attempt = ctx.next_attempt();
                }
                ctx.own().claims.insert(name, WorkerClaim { step, since: seen.now, ..claim });
            }
            Next::Done => {
                ctx.own().claims.remove(&name);
            }
        }
    }
}

/// A claim that is no longer wanted ends, unless its order is out.
fn is_wanted(ctx: &Stage, claim: &WorkerClaim) -> bool {
    let has_failed = ctx.ledger().rollout.failure.is_some() || ctx.ledger().workers.failure.is_some();
    match (claim.task, ctx.request) {
        (Task::Undo, _) => true,
        // A rehearsal does no harm, and would not be sent again.
        (_, Request::Current) | (Task::Rehearse, Request::Unknown(_)) => !has_failed,
        _ => false,
    }
}

fn step(ctx: &mut Stage, node: &Node, claim: &mut WorkerClaim, is_wanted: bool) -> Next {
    let may_begin = is_wanted && node.is_ready();
    // It is claimed anew under the edited rules.
    let may_drain = may_begin && ctx.ledger().workers.policy.drain_rules() == ctx.policy.drain_rules();
    let is_held = || waits::asked_for(ctx.seen, ctx.ledger(), Purpose::of_worker(claim.task)).is_break();
    match claim.step {
        WorkerStep::Trying if claim.task == Task::Rehearse => await_rehearsal(ctx, node, claim, may_begin),
        WorkerStep::Trying | WorkerStep::Applying => await_report(ctx, node, claim),
        WorkerStep::Queued | WorkerStep::Checking if !may_drain || is_held() => Next::Done,
        WorkerStep::Queued => await_turn(&ctx.ledger().workers),
        WorkerStep::Checking => check(ctx, node, claim),
        WorkerStep::Draining if !may_drain => Next::Go(WorkerStep::Releasing),
        WorkerStep::Draining => drain(ctx, node, claim),
        WorkerStep::Releasing => release(ctx, node, claim),
    }
}

fn await_rehearsal(ctx: &mut Stage, node: &Node, claim: &WorkerClaim, is_wanted: bool) -> Next {
    let seen = ctx.seen;
    if let Some(report) = seen.workers.report(&node.name)
        && report.attempt == claim.attempt
        && report.outcome.is_final()
    {
        outcome::take_rehearsal(ctx, node, claim, report);
        return Next::Done;
    }
    if is_wanted && !ctx.ledger().workers.is_silent(claim, seen.now) {
        return keep_running(ctx, node, claim);
    }
    if is_wanted && ctx.ledger().workers.would_upgrade(node) {
        ctx.warn(&format!("{} did not answer in time, so its new kubelet has not been checked yet", node.name));
    }
    Next::Done
}

fn await_report(ctx: &mut Stage, node: &Node, claim: &WorkerClaim) -> Next {
    let (seen, record) = (ctx.seen, &ctx.ledger().workers);
    let is_undrained = claim.step == WorkerStep::Trying;
    let end = if is_undrained { Next::Done } else { Next::Go(WorkerStep::Releasing) };
    let is_in_trouble = record.is_silent(claim, seen.now) || !node.is_ready();
    let is_given_up = is_in_trouble && maintenance::is_release_asked_for(seen, record.release_claim.as_ref());
    match seen.workers.report(&node.name).filter(|report| report.attempt == claim.attempt) {
        // What a worker says of an earlier rollout only shows that it is no longer in mid-change.
        Some(report) if claim.is_outdated && report.outcome.is_final() => {
            outcome::give_up(ctx, node);
            end
        }
        Some(report) if report.outcome == Outcome::NeedsDrain && is_undrained => Next::Go(WorkerStep::Queued),
        Some(report) if report.outcome.is_final() => {
            outcome::take_report(ctx, node, claim, report);
            end
        }
        _ if is_given_up => {
            outcome::give_up(ctx, node);
            end
        }
        _ if claim.is_outdated => keep_running(ctx, node, claim),
        Some(report) if report.outcome == Outcome::RestoreFailed => {
            outcome::fail(ctx, node, claim, Reason::RestoreFailed, &report.message);
            keep_running(ctx, node, claim)
        }
        None if is_undrained && needs_room(seen, record, claim) => Next::Go(WorkerStep::Queued),
        _ => keep_running(ctx, node, claim),
    }
}

/// The agent's pod may not preempt others before a drain, so a node that is full turns it away.
fn needs_room(seen: &Snapshot, record: &WorkersRecord, claim: &WorkerClaim) -> bool {
    let has_failed = seen.job(claim.attempt).is_some_and(|job| job.state == JobState::Ended && job.trouble.is_some());
    has_failed && record.policy.worker_drain != DrainMode::Never
}

fn keep_running(ctx: &mut Stage, node: &Node, claim: &WorkerClaim) -> Next {
    ctx.act(jobs::keep_running(ctx.seen, &[claim.attempt], |_| Some(order(ctx, node, claim))));
    Next::Stay
}

fn order(ctx: &Stage, node: &Node, claim: &WorkerClaim) -> Order {
    let record = &ctx.ledger().workers;
    let mode = record.policy.worker_drain;
    let mut order = orders::for_worker(ctx, node, claim.attempt, claim.task, claim.overrides, &record.policy);
    order.worker = Some(configuration(&record.revision(claim.task).settings, claim.overrides));
    order.spare_pods = claim.step == WorkerStep::Trying && mode != DrainMode::Never;
    order.keeps_pods |= claim.task == Task::Apply && claim.keeps_pods;
    // Without leave to restart, the node answers `NeedsDrain` to any change.
    let must_drain_first = order.spare_pods && mode == DrainMode::Always && claim.task == Task::Apply;
    if !must_drain_first {
        order.restarts.insert(Component::Kubelet);
    }
    order
}

fn await_turn(record: &WorkersRecord) -> Next {
    let draining = record.claims.values().filter(|claim| claim.needs_pods()).count();
    if draining < MOST_DRAINS { Next::Go(WorkerStep::Checking) } else { Next::Stay }
}

pub(super) fn maintenance_of<'a>(
    seen: &'a Snapshot,
    record: &'a WorkersRecord,
    node: &'a Node,
    claim: &WorkerClaim,
) -> Maintenance<'a> {
    Maintenance {
        seen,
        node,
        attempt: claim.attempt,
        task: claim.task,
        since: claim.since,
        policy: &record.policy,
        drains: !claim.keeps_pods,
    }
}

fn check(ctx: &mut Stage, node: &Node, claim: &mut WorkerClaim) -> Next {
    let (seen, record) = (ctx.seen, &ctx.ledger().workers);
    let maintenance = maintenance_of(seen, record, node, claim);
    match maintenance.check() {
        StepResult::Done if claim.task == Task::Undo || budget_has_room(seen, record) => {
            claim.keeps_pods = !maintenance.will_evict();
            Next::Go(WorkerStep::Draining)
        }
        StepResult::Done => Next::Done,
        StepResult::Waiting(_) => Next::Stay,
        StepResult::Blocked(reason, why) => {
            outcome::delay(ctx, node, claim, reason, &why, 0);
            Next::Done
        }
    }
}

/// Other workers may have gone down since this one was chosen.
fn budget_has_room(seen: &Snapshot, record: &WorkersRecord) -> bool {
    let is_begun = |node: &Node| record.claims.get(&node.name).is_some_and(|claim| !claim.awaits_cordon());
    let disturbed = seen.workers.on_linux().filter(|node| !node.is_ready() || is_begun(node)).count();
    disturbed < record.policy.max_unavailable.of(seen.workers.on_linux().count())
}

fn drain(ctx: &mut Stage, node: &Node, claim: &WorkerClaim) -> Next {
    match maintenance_of(ctx.seen, &ctx.ledger().workers, node, claim).drain() {
        StepResult::Done => Next::Go(WorkerStep::Applying),
        StepResult::Waiting(decision) => {
            ctx.act(decision.effect);
            Next::Stay
        }
        StepResult::Blocked(reason, why) => {
            outcome::delay(ctx, node, claim, reason, &why, 0);
            Next::Go(WorkerStep::Releasing)
        }
    }
}

fn release(ctx: &mut Stage, node: &Node, claim: &WorkerClaim) -> Next {
    let Flow::Break(decision) = maintenance::release(node, claim.attempt) else { return Next::Done };
    ctx.act(decision.effect);
    Next::Stay
}
