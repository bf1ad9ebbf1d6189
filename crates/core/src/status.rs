//! Turns a decision into the status of the `ClusterConfig` and of each `NodeState`.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kubeturn_api::{ClusterConfigStatus, CurrentStep, HistoryEntry, NodeCounts, NodePhase, NodeStateStatus, Task};

use crate::revision::Revision;
use crate::rollout::{ClaimStep, Ledger, Node, Progress, Snapshot, State};

/// `ledger` is the one in force after the decision's effect.
pub fn cluster(
    seen: &Snapshot,
    ledger: &Ledger,
    progress: &Progress,
    generation: i64,
    previous: &[Condition],
) -> ClusterConfigStatus {
    let target = seen.config.as_ref().and_then(|config| Revision::freeze(&config.spec).ok());
    let count = |nodes: usize| u32::try_from(nodes).unwrap_or(u32::MAX);
    let total = count(seen.control_plane().count());
    let updated =
        count(seen.control_plane().filter(|node| target.as_ref().is_some_and(|t| ledger.runs(node, t))).count());
    let history = ledger.history.iter().map(|ending| HistoryEntry {
        revision: ending.revision.clone(),
        outcome: ending.outcome.clone(),
        time: time(ending.time),
    });
    ClusterConfigStatus {
        observed_generation: generation,
        conditions: conditions(progress, generation, previous, seen.now),
        target_revision: target.map(|revision| revision.id),
        applied_revision: Some(ledger.applied.id.clone()),
        nodes: Some(NodeCounts { total, updated, summary: format!("{updated}/{total}") }),
        current: (progress.state == State::Reconciling || progress.node.is_some()).then(|| CurrentStep {
            node: progress.node.clone(),
            step: progress.reason.clone(),
            deadline: progress.deadline.map(time),
        }),
        history: history.collect(),
    }
}

/// Flux's rules: `Ready` is always there, and `Reconciling` or `Stalled` only while true.
pub fn conditions(progress: &Progress, generation: i64, previous: &[Condition], now: Timestamp) -> Vec<Condition> {
    let condition = |kind: &str, status: &str| {
        let unchanged = previous.iter().find(|old| old.type_ == kind && old.status == status);
        Condition {
            type_: kind.into(),
            status: status.into(),
            reason: progress.reason.clone(),
            message: progress.message.clone(),
            observed_generation: Some(generation),
            last_transition_time: unchanged.map_or_else(|| time(now), |old| old.last_transition_time.clone()),
        }
    };
    match progress.state {
        State::Ready => vec![condition("Ready", "True")],
        State::Reconciling => vec![condition("Ready", "False"), condition("Reconciling", "True")],
        State::Stalled => vec![condition("Ready", "False"), condition("Stalled", "True")],
    }
}

/// The controller's part of a `NodeState`.
pub fn node(node: &Node, ledger: &Ledger, progress: &Progress) -> NodeStateStatus {
    let name = &node.name;
    let in_hand = (progress.node.as_ref() == Some(name)).then(|| progress.message.clone());
    let failure = ledger.rollout.failure.as_ref().filter(|failure| failure.node == *name);
    let phase = match ledger.claim.as_ref().filter(|claim| claim.node == *name).map(|claim| claim.step) {
        Some(_) if progress.state == State::Stalled => NodePhase::Failed,
        Some(ClaimStep::Checking | ClaimStep::Draining) => NodePhase::Draining,
        Some(ClaimStep::Applying) => NodePhase::Applying,
        Some(ClaimStep::Settling | ClaimStep::Releasing) => NodePhase::Settling,
        None if failure.is_some() => NodePhase::Failed,
        None if ledger.errands.get(name).is_some_and(|errand| errand.task == Task::Rehearse) => NodePhase::Rehearsing,
        None if ledger.runs(node, &ledger.rollout.revision) => NodePhase::UpToDate,
        None => NodePhase::Pending,
    };
    let message = in_hand.or(failure.map(|failure| failure.message.clone()));
    NodeStateStatus {
        phase: Some(phase),
        revision: ledger.nodes.get(name).and_then(|record| record.revision.clone()),
        message: message.map(|message| message.trim_start_matches(&format!("{name}: ")).into()),
        report: None,
    }
}

/// The API keeps whole seconds. Anything finer would look like a change on every pass.
fn time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
