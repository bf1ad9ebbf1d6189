//! Takes the ledger's revision through the stages, and then through the campaigns that it asks for.

use std::ops::ControlFlow;

use super::Reconcile;
use crate::rollout::campaigns::engine::{self, LaterStages};
use crate::rollout::decision::{Decision, Flow, GO_ON, Progress};
use crate::rollout::duties::{drift, renewal};
use crate::rollout::reason::Reason;
use crate::rollout::shared::upgrade;
use crate::rollout::stages::{addons, control_plane, workers};

/// A cluster on which kubeturn has set nothing stays Ready through a `kubeadm upgrade`.
pub fn await_upgrade(reconcile: &Reconcile) -> Flow {
    let (seen, ledger) = (reconcile.seen, &reconcile.draft.ledger);
    let target = &ledger.rollout.revision;
    let upgrade = upgrade::await_end(seen, ledger);
    if upgrade.is_continue() || (target.is_empty() && ledger.addons.revision == target.id) {
        return GO_ON;
    }
    workers::await_claims(seen, ledger)?;
    upgrade
}

/// Goes on once every control-plane node runs the revision, and `kubeadm-config` has it.
pub fn control_plane(reconcile: &mut Reconcile) -> Flow {
    let (seen, campaigns) = (reconcile.seen, reconcile.campaigns);
    // Every stage rehearses side by side, and all have passed before the first cordon.
    let worker_rehearsals = workers::rehearse(&mut reconcile.context());
    let addon_rehearsals = rehearse_addons(reconcile);
    if let Some(failure) = &reconcile.draft.ledger.rollout.failure {
        return Progress::stalled(failure.reason.clone(), &failure.message).wait();
    }

    let pending = control_plane::pending(seen, &reconcile.draft.ledger);
    if !pending.is_empty() {
        control_plane::await_delay(&mut reconcile.context())?;
        upgrade::await_end(seen, &reconcile.draft.ledger)?;
        engine::prepare_nodes(&mut reconcile.context(), campaigns, &pending)?;
        control_plane::rehearse(&mut reconcile.context(), &pending)?;
    }
    worker_rehearsals?;
    addon_rehearsals?;
    if !pending.is_empty() {
        // A worker in mid-change verifies itself against the API servers.
        workers::await_claims(seen, &reconcile.draft.ledger)?;
        let mut urgent = pending.clone();
        urgent.retain(|node| campaigns.iter().any(|campaign| campaign.is_urgent(&reconcile.draft.ledger, node)));
        return control_plane::claim_next(&mut reconcile.context(), &pending, &urgent);
    }

    control_plane::await_user(seen, &reconcile.draft.ledger)?;
    control_plane::await_missing_nodes(&mut reconcile.context())?;
    commit_control_plane(reconcile);
    control_plane::publish(&mut reconcile.context())
}

/// Once the control plane is committed, each addon is rehearsed when its turn comes.
fn rehearse_addons(reconcile: &mut Reconcile) -> Flow {
    if reconcile.draft.ledger.is_control_plane_committed() { GO_ON } else { addons::rehearse(&mut reconcile.context()) }
}

/// Every node is accounted for at this moment, so the records of those that have left go too.
pub fn commit_control_plane(reconcile: &mut Reconcile) {
    control_plane::commit(&mut reconcile.context());
    renewal::forget_departed_nodes(&mut reconcile.context());
    drift::forget_departed_nodes(&mut reconcile.context());
}

/// Goes on once neither has anything in hand, with what each still waits for or has failed at.
pub fn workers_and_addons(reconcile: &mut Reconcile) -> ControlFlow<Decision, LaterStages> {
    let workers = workers::roll(&mut reconcile.context());
    if !workers::is_out_of_the_way(reconcile.seen, &reconcile.draft.ledger) {
        workers.clone()?;
    }
    let to_restart = engine::addons_to_restart(&reconcile.draft.ledger, reconcile.campaigns);
    match addons::roll(&mut reconcile.context(), &to_restart) {
        Flow::Break(decision) if holds_up_campaigns(&decision) => ControlFlow::Break(decision),
        addons => ControlFlow::Continue(LaterStages { workers, addons }),
    }
}

/// An addon that is back on its old configuration, or that cannot be read, does not. One that is left broken does.
fn holds_up_campaigns(addon: &Decision) -> bool {
    let reason = &addon.progress.reason;
    (addon.is_working() && *reason != Reason::Retrying) || *reason == Reason::UndoFailed
}

pub fn campaigns(reconcile: &mut Reconcile, later_stages: &LaterStages) -> Flow {
    let campaigns = reconcile.campaigns;
    let Flow::Break(mut decision) = engine::advance(&mut reconcile.context(), campaigns, later_stages) else {
        return GO_ON;
    };
    // A webhook or a person can hold it up for days, and drift must not wait for that.
    if reconcile.draft.ledger.campaign.delay.is_some() || decision.progress.reason == Reason::AwaitingApproval {
        decision.progress = drift::answer(&mut reconcile.context(), decision.progress);
    }
    Flow::Break(decision)
}
