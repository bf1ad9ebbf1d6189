//! Leaves the rollout in the ledger when the spec has moved on, is refused or is gone, and begins the next.

use kubeturn_api::Task;

use super::{Reconcile, roll};
use crate::rollout::cluster::Config;
use crate::rollout::context::Request;
use crate::rollout::decision::{Flow, GO_ON};
use crate::rollout::ledger::ClaimStep;
use crate::rollout::shared::read_only_jobs;
use crate::rollout::stages::{control_plane, workers};

/// Goes on once the ledger has the rollout that the spec asks for.
pub fn take_up(reconcile: &mut Reconcile) -> Flow {
    let seen = reconcile.seen;
    let Some(config) = &seen.config else {
        reconcile.draft.ledger.read_only_jobs.clear();
        publish_what_runs(reconcile)?;
        return control_plane::left_alone(seen, &reconcile.draft.ledger).wait();
    };
    match reconcile.draft.request.clone() {
        Request::Refused(refusal) => {
            read_only_jobs::withdraw(&mut reconcile.context::<()>(), Task::Rehearse);
            // Putting nodes back needs only the applied revision, so a spec that cannot be read does not stop it.
            go_on_undoing(reconcile)?;
            return refusal.wait();
        }
        Request::Unknown(wait) => {
            go_on_undoing(reconcile)?;
            return wait.wait();
        }
        Request::New(revision) => {
            leave_rollout(reconcile, config)?;
            reconcile.draft.ledger.begin_rollout(*revision, config, seen.own_node.clone());
            reconcile.draft.request = Request::Current;
        }
        Request::Current | Request::Absent => {}
    }
    reconcile.draft.ledger.salt_digests(config);
    reconcile.draft.ledger.follow_drain_rules(reconcile.draft.policy.drain_rules());
    GO_ON
}

fn leave_rollout(reconcile: &mut Reconcile, config: &Config) -> Flow {
    // Keeps rolling back while the new revision might have to wait, unless the rollback is stuck.
    if config.may_hold_a_change() {
        let undo = go_on_undoing(reconcile);
        let ledger = &reconcile.draft.ledger;
        let is_moving =
            ledger.claim.is_some() || !ledger.read_only_jobs.is_empty() || !ledger.workers.claims.is_empty();
        if is_moving || config.pause().is_some() {
            undo?;
        }
    }
    workers::await_claims(reconcile.seen, &reconcile.draft.ledger)?;
    if reconcile.draft.ledger.rollout.failure.is_some() {
        return GO_ON;
    }
    // The ledger is about to forget this revision, and the next may never reach a node.
    publish_what_runs(reconcile)
}

/// Goes on unless a rollback has nodes left to put back.
fn go_on_undoing(reconcile: &mut Reconcile) -> Flow {
    let undo = if reconcile.draft.ledger.rollout.failure.is_some() && reconcile.seen.kubeadm.is_ok() {
        control_plane::undo(&mut reconcile.context())
    } else {
        workers::undo(&mut reconcile.context())
    };
    match undo {
        Flow::Break(decision) if decision.is_working() => Flow::Break(decision),
        _ => GO_ON,
    }
}

/// Commits and publishes each stage that has reached all of its nodes, or the next `kubeadm upgrade` would take it
/// back. It touches no other node.
pub fn publish_what_runs(reconcile: &mut Reconcile) -> Flow {
    let ledger = &reconcile.draft.ledger;
    // It publishes before the last uncordon, since people may uninstall right after that.
    if ledger.claim.as_ref().is_some_and(|claim| claim.step != ClaimStep::Releasing) {
        return GO_ON;
    }
    if !ledger.is_control_plane_committed() && control_plane::has_reached_every_node(reconcile.seen, ledger) {
        roll::commit_control_plane(reconcile);
    }
    workers::commit_if_done(&mut reconcile.context());
    control_plane::publish(&mut reconcile.context())?;
    workers::publish(&mut reconcile.context())
}
