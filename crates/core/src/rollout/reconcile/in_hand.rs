//! Finishes what has been begun. None of this looks at whether the spec still asks for it.

use super::{Reconcile, new_revision};
use crate::rollout::campaigns::engine;
use crate::rollout::decision::{Flow, GO_ON};
use crate::rollout::stages::{addons, control_plane, workers};

pub fn finish_control_plane_node(reconcile: &mut Reconcile) -> Flow {
    let campaigns = reconcile.campaigns;
    if reconcile.seen.config.is_none() {
        new_revision::publish_what_runs(reconcile)?;
    }
    let claim = control_plane::maintain(&mut reconcile.context());
    engine::undo_failed_phase(&mut reconcile.context(), campaigns);
    claim
}

/// kubeadm's ConfigMaps, and an addon in mid-change.
pub fn finish_shared_objects(reconcile: &mut Reconcile) -> Flow {
    let campaigns = reconcile.campaigns;
    control_plane::publish(&mut reconcile.context())?;
    workers::publish(&mut reconcile.context())?;
    for campaign in campaigns {
        campaign.keep_published(&mut reconcile.context())?;
        campaign.await_disturbing_task(&mut reconcile.context())?;
    }
    let to_restart = engine::addons_to_restart(&reconcile.draft.ledger, campaigns);
    addons::maintain(&mut reconcile.context(), &to_restart)?;
    GO_ON
}
