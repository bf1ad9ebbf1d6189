//! Finishes what has been begun. None of this looks at whether the spec still asks for it.

use std::ops::ControlFlow;

use super::{Reconcile, new_revision};
use crate::rollout::campaigns::engine;
use crate::rollout::decision::{Decision, Flow, GO_ON, Progress};
use crate::rollout::stages::{addons, control_plane, workers};

pub fn finish_control_plane_node(reconcile: &mut Reconcile) -> Flow {
    let campaigns = reconcile.campaigns;
    if reconcile.seen.config.is_none() {
        new_revision::publish_what_runs(reconcile)?;
    }
    let claim = control_plane::maintain(&mut reconcile.context());
    engine::undo_failed_phase(&mut reconcile.context(), campaigns);
    // A node that replaces a stuck one joins with what kubeadm's ConfigMaps hold, so this cannot wait for the claim.
    if claim.is_break()
        && let Flow::Break(publishing) = keep_campaigns_published(reconcile)
    {
        reconcile.draft.effects.extend(publishing.effect);
    }
    claim
}

/// kubeadm's ConfigMaps, a campaign's task and an addon in mid-change.
///
/// One that is past its deadline is stuck, and must not hold up the others or a renewal. It is still tried, beside
/// whatever comes next, and is returned so that it can hold up the rollout.
pub fn finish_shared_objects(reconcile: &mut Reconcile) -> ControlFlow<Decision, Option<Progress>> {
    let steps: [fn(&mut Reconcile) -> Flow; 5] = [
        keep_campaigns_published,
        |reconcile| control_plane::publish(&mut reconcile.context()),
        |reconcile| workers::publish(&mut reconcile.context()),
        await_campaign_tasks,
        finish_addon,
    ];
    let mut stuck = None;
    for step in steps {
        let Flow::Break(decision) = step(reconcile) else { continue };
        if !decision.is_overdue(reconcile.seen.now) {
            return ControlFlow::Break(decision);
        }
        reconcile.draft.effects.extend(decision.effect);
        stuck.get_or_insert(decision.progress);
    }
    ControlFlow::Continue(stuck)
}

fn keep_campaigns_published(reconcile: &mut Reconcile) -> Flow {
    for campaign in reconcile.campaigns {
        campaign.keep_published(&mut reconcile.context())?;
    }
    GO_ON
}

fn await_campaign_tasks(reconcile: &mut Reconcile) -> Flow {
    for campaign in reconcile.campaigns {
        campaign.await_disturbing_task(&mut reconcile.context())?;
    }
    GO_ON
}

fn finish_addon(reconcile: &mut Reconcile) -> Flow {
    let to_restart = engine::addons_to_restart(&reconcile.draft.ledger, reconcile.campaigns);
    addons::maintain(&mut reconcile.context(), &to_restart)
}
