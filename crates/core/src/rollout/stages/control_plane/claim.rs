//! The life of a claim on a control-plane node: check, cordon and drain, apply, settle, release.

use jiff::SignedDuration;
use kubeturn_api::names::{HOST_BINARY, RELEASE_CLAIM};
use kubeturn_api::{Component, EtcdView, Outcome, Report, Task};

use super::{Stage, failure};
use crate::list;
use crate::rollout::cluster::{Config, Node, is_on_node};
use crate::rollout::context::Request;
use crate::rollout::decision::{Decision, Effect, Flow, GO_ON, Progress, State};
use crate::rollout::ledger::{Claim, ClaimStep, Ledger, Verified};
use crate::rollout::reason::Reason;
use crate::rollout::shared::gate::{self, Gate, Purpose};
use crate::rollout::shared::maintenance::{self, Maintenance, StepResult};
use crate::rollout::shared::{etcd, jobs, orders, upgrade, waits};
use crate::rollout::snapshot::Snapshot;

/// By then the kubelet has probed a new container itself.
const FIRST_PROBE: SignedDuration = SignedDuration::from_secs(25);

enum Next {
    Stay(Decision),
    Go(ClaimStep),
    /// The claim ends.
    Done,
}

fn stay(progress: Progress, effect: Option<Effect>) -> Next {
    Next::Stay(Decision { effect, progress })
}

/// Takes the claim as far as it can go now. Goes on if there is none, or no longer.
pub fn maintain(ctx: &mut Stage) -> Flow {
    let seen = ctx.seen;
    while let Some(mut claim) = ctx.ledger().claim.clone() {
        let node = seen.node(&claim.node);
        let next = match claim.step {
            ClaimStep::Checking => check(ctx, &mut claim, node),
            ClaimStep::Draining => drain(ctx, &claim, node),
            ClaimStep::Applying => apply(ctx, &claim, node),
            ClaimStep::Settling => settle(ctx, &claim, node),
            ClaimStep::Releasing => release(&claim, node),
        };
        match next {
            Next::Go(step) => *ctx.own().claim = Some(Claim { step, since: seen.now, ..claim }),
            Next::Done => {
                *ctx.own().claim = None;
                if let Some(record) = ctx.own().nodes.get_mut(&claim.node) {
                    record.last_change = Some(claim.attempt);
                }
                failure::restart_delay(ctx, &claim.node);
            }
            Next::Stay(mut decision) => {
                if claim.task == Task::Renew && decision.is_working() {
                    let (node, message) = (format!("{}: ", claim.node), &mut decision.progress.message);
                    *message = format!("{node}renewing certificates: {}", message.trim_start_matches(&node));
                }
                decision.progress.node = Some(claim.node);
                if let Some(failure) = &ctx.ledger().rollout.failure
                    && claim.task != Task::Renew
                {
                    decision = decision.rolling_back(failure);
                }
                return Flow::Break(decision);
            }
        }
    }
    GO_ON
}

fn check(ctx: &mut Stage, claim: &mut Claim, node: Option<&Node>) -> Next {
    let Some(node) = node.filter(|node| may_begin(ctx, claim, node)) else { return Next::Done };
    let purpose = Purpose::of(ctx.seen, node, &claim.restarts, claim.task);
    if claim.task != Task::Renew && waits::asked_for(ctx.seen, ctx.ledger(), purpose).is_break() {
        return Next::Done;
    }
    let maintenance = maintenance_of(ctx.seen, claim, node);
    match maintenance.check() {
        StepResult::Done => {
            claim.drains = maintenance.will_evict();
            Next::Go(ClaimStep::Draining)
        }
        StepResult::Waiting(decision) => Next::Stay(decision),
        StepResult::Blocked(reason, why) => {
            failure::delay(ctx, &node.name, reason, &why);
            Next::Done
        }
    }
}

fn drain(ctx: &mut Stage, claim: &Claim, node: Option<&Node>) -> Next {
    let seen = ctx.seen;
    let Some(node) = node.filter(|node| may_begin(ctx, claim, node)) else { return Next::Go(ClaimStep::Releasing) };
    let purpose = Purpose::of(seen, node, &claim.restarts, claim.task);
    let (reason, why) = match maintenance_of(seen, claim, node).drain() {
        StepResult::Waiting(decision) => return Next::Stay(decision),
        StepResult::Blocked(reason, why) => (reason, why),
        // A drain can take minutes, so the gate is asked again.
        StepResult::Done => match gate::nodes(seen, node, &claim.restarts, purpose) {
            Gate::Open => return Next::Go(ClaimStep::Applying),
            Gate::NodeDown(other) => (Reason::NodeDown, gate::node_down(other).message),
            Gate::Unhealthy(why) => (Reason::ClusterUnhealthy, why),
        },
    };
    failure::delay(ctx, &node.name, reason, &why);
    Next::Go(ClaimStep::Releasing)
}

fn maintenance_of<'a>(seen: &'a Snapshot, claim: &'a Claim, node: &'a Node) -> Maintenance<'a> {
    Maintenance {
        seen,
        node,
        attempt: claim.attempt,
        task: claim.task,
        since: claim.since,
        policy: &claim.policy,
        drains: claim.drains,
    }
}

/// Until its Job starts, a claim gives way to an edit of the spec, and to an upgrade.
fn may_begin(ctx: &Stage, claim: &Claim, node: &Node) -> bool {
    if node.uid != claim.uid || !node.is_ready() {
        return false;
    }
    match (claim.task, ctx.request) {
        (_, Request::Absent) => false,
        // A new revision mends the node too, unless it has to wait.
        (Task::Undo, Request::New(_)) => ctx.seen.config.as_ref().is_some_and(Config::may_hold_a_change),
        (Task::Renew | Task::Undo, _) => true,
        (_, Request::Current) => {
            claim.policy.drain_rules() == ctx.policy.drain_rules()
                && upgrade::await_end(ctx.seen, ctx.ledger()).is_continue()
        }
        (_, Request::New(_) | Request::Refused(_) | Request::Unknown(_)) => false,
    }
}

fn apply(ctx: &mut Stage, claim: &Claim, node: Option<&Node>) -> Next {
    let (seen, name) = (ctx.seen, &claim.node);
    let deadline = claim.since + claim.policy.report_timeout();
    let progress = match seen.report(name, claim.attempt) {
        Some(report) if report.outcome.is_final() => return take_outcome(ctx, claim, report),
        Some(report) if report.outcome == Outcome::RestoreFailed => restore_failed(name, report),
        _ if seen.now >= deadline => silent(seen, claim),
        Some(report) => Progress::working(Reason::Applying, format!("{name}: {}", report.message)).until(deadline),
        None => {
            let (outage, trouble) = (outage_note(seen, ctx.ledger(), claim), jobs::trouble(seen, claim.attempt));
            Progress::working(Reason::Applying, format!("{name}: starting the agent{outage}{trouble}")).until(deadline)
        }
    };
    let job = match node {
        Some(_) => jobs::keep_running(seen, &[claim.attempt], |_| orders::for_claim(ctx, claim)),
        None => None,
    };
    keep_or_give_up(ctx, claim, node, Decision { effect: job, progress })
}

fn outage_note(seen: &Snapshot, ledger: &Ledger, claim: &Claim) -> &'static str {
    let nodes = seen.control_plane().count();
    let is_unavoidable = (nodes <= 2 && claim.restarts.contains(&Component::Etcd))
        || (nodes == 1 && !orders::has_stand_in(seen, ledger, claim) && claim.restarts.contains(&Component::ApiServer));
    if is_unavoidable { "; with so few control-plane nodes, the API will be down during the restart" } else { "" }
}

fn take_outcome(ctx: &mut Stage, claim: &Claim, report: &Report) -> Next {
    let has_restarts = !claim.restarts.is_empty();
    if report.etcd.is_some() {
        ctx.observe_etcd(&claim.node, report.etcd.clone());
    } else if has_restarts {
        ctx.forget_etcd();
    }
    if has_restarts && matches!(report.outcome, Outcome::Succeeded | Outcome::RolledBack) {
        let components = &(&claim.restarts & &report.restarts) - &claim.down_before;
        let until = ctx.seen.now + FIRST_PROBE;
        *ctx.own().verified = Some(Verified { uid: claim.uid.clone(), components, until });
    }
    match (claim.task, report.outcome) {
        // The node keeps its revision, and renewal reads the report itself.
        (Task::Renew, _) => {}
        (task, Outcome::Succeeded) => {
            let ledger = ctx.ledger();
            let revision = if task == Task::Undo { &ledger.applied } else { &ledger.rollout.revision };
            record_revision(ctx, claim, Some(revision.id.clone()));
            ctx.own().rollout.failed_attempts = 0;
        }
        (Task::Undo, Outcome::Deferred) => {
            // After a hand edit it restarts more than the change did, and the gate must be asked about all of that.
            if let Some(record) = ctx.own().nodes.get_mut(&claim.node) {
                record.restarted.extend(&report.restarts);
            }
            failure::take_bad_news(ctx, &claim.node, report);
        }
        _ => failure::take_bad_news(ctx, &claim.node, report),
    }
    match report.outcome {
        _ if !has_restarts => Next::Done,
        Outcome::Succeeded | Outcome::RolledBack | Outcome::Interrupted => Next::Go(ClaimStep::Settling),
        _ => Next::Go(ClaimStep::Releasing),
    }
}

/// Notes what the node runs now, or with `None` that nobody knows.
fn record_revision(ctx: &mut Stage, claim: &Claim, revision: Option<String>) {
    let own = ctx.own();
    let record = own.nodes.entry(claim.node.clone()).or_default();
    let is_repair = record.is_due && record.revision == revision;
    if revision.as_ref() == Some(&own.applied.id) {
        record.restarted.clear();
        record.disturbed = false;
    } else {
        record.restarted.extend(&claim.restarts);
        record.disturbed |= claim.disturbs_pods;
    }
    record.uid.clone_from(&claim.uid);
    record.revision = revision;
    record.overrides = claim.overrides;
    record.is_due = false;
    own.rollout.rehearsed.remove(&claim.node);
    ctx.outdate_inspection(&claim.node, is_repair);
}

/// The node has verified itself. This waits for the cluster to agree, which also covers what the node cannot
/// see, such as an API server that answers only locally.
fn settle(ctx: &mut Stage, claim: &Claim, node: Option<&Node>) -> Next {
    let (seen, name) = (ctx.seen, &claim.node);
    let Some(node @ &Node { ready_since: Some(ready_since), .. }) = node else {
        let deadline = claim.since + claim.policy.node_timeout;
        let progress = if seen.now < deadline {
            Progress::working(Reason::Settling, format!("{name}: waiting for the Node to be Ready")).until(deadline)
        } else {
            silent(seen, claim)
        };
        return keep_or_give_up(ctx, claim, node, Decision { effect: None, progress });
    };
    let rollout = &ctx.ledger().rollout;
    // No claim is made during a delay or after a failure, so either shows that this node has undone its order.
    let has_restored = rollout.delay.is_some() || (claim.task == Task::Apply && rollout.failure.is_some());
    // Only a change can be expected to mend what was down before, and only what it restarts.
    let mut excused = claim.down_before.clone();
    if !has_restored && claim.task != Task::Renew {
        excused = &excused - &claim.restarts;
    }
    let down = &seen.down(node) - &excused;
    if down.is_empty() {
        return Next::Go(ClaimStep::Releasing);
    }
    let deadline = ready_since.max(claim.since) + claim.policy.node_timeout;
    if seen.now < deadline {
        let message = format!("{name}: waiting for the cluster to see {} healthy", list(down));
        return stay(Progress::working(Reason::Settling, message).until(deadline), None);
    }
    let why = format!("the cluster does not see {} healthy after the change.", list(down));
    if claim.task == Task::Renew {
        ctx.postpone_renewal(name, &why);
    } else if !has_restored {
        record_revision(ctx, claim, None);
        ctx.fail_rollout(name, Reason::NodeUnhealthy, &why);
    }
    Next::Go(ClaimStep::Releasing)
}

fn release(claim: &Claim, node: Option<&Node>) -> Next {
    match node.map(|node| maintenance::release(node, claim.attempt)) {
        Some(Flow::Break(decision)) => Next::Stay(decision),
        _ => Next::Done,
    }
}

/// Keeps the claim on a node in an unknown state, unless the user says otherwise or the node has left the cluster.
fn keep_or_give_up(ctx: &mut Stage, claim: &Claim, node: Option<&Node>, waiting: Decision) -> Next {
    let is_stalled = waiting.progress.state == State::Stalled;
    let is_in_trouble = is_stalled || !node.is_some_and(Node::is_ready);
    if is_in_trouble && maintenance::is_release_asked_for(ctx.seen, claim.release_claim.as_ref()) {
        return give_up(ctx, claim);
    }
    if node.is_some() {
        return Next::Stay(waiting);
    }
    if ctx.seen.has_stacked_etcd()
        && let Flow::Break(etcd) = etcd::await_health(ctx, |view| remaining_member(claim, view))
    {
        return stay(if is_stalled { waiting.progress } else { etcd.progress }, etcd.effect);
    }
    give_up(ctx, claim)
}

fn remaining_member(claim: &Claim, view: &EtcdView) -> Option<String> {
    view.members.iter().find(|member| is_on_node(member, &claim.node, &claim.addresses))?;
    Some(format!("the Node {} is gone but its etcd member remains", claim.node))
}

fn give_up(ctx: &mut Stage, claim: &Claim) -> Next {
    if claim.task == Task::Renew {
        ctx.postpone_renewal(&claim.node, "the node did not report");
        return Next::Go(ClaimStep::Releasing);
    }
    // Giving up on the node does not clear the change that broke it.
    if let Some(report) = ctx.seen.report(&claim.node, claim.attempt)
        && report.outcome == Outcome::RestoreFailed
    {
        failure::take_bad_news(ctx, &claim.node, report);
    }
    record_revision(ctx, claim, None);
    Next::Go(ClaimStep::Releasing)
}

fn restore_failed(node: &str, report: &Report) -> Progress {
    let message = format!(
        "{node} is unhealthy after undoing a change, so nothing else is touched. On that host, run: \
         {HOST_BINARY} node status; {HOST_BINARY} node restore. It reported: {}",
        report.message
    );
    Progress::stalled(Reason::RestoreFailed, message)
}

fn silent(seen: &Snapshot, claim: &Claim) -> Progress {
    let (Claim { node, attempt, .. }, trouble) = (claim, jobs::trouble(seen, claim.attempt));
    let message = format!(
        "{node} has not reported and may be in mid-change, so no other node is touched{trouble}. On that host, run: \
         {HOST_BINARY} node status. If it is gone for good, remove its Node and etcd member, or set the annotation \
         {RELEASE_CLAIM}={attempt}"
    );
    Progress::stalled(Reason::NodeSilent, message)
}
