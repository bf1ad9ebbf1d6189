//! The campaign that upgrades Kubernetes: the control plane, then kubeadm's objects and the addons, then the kubelets.
//!
//! Every order carries the phase in hand, whatever its revision. That says what a node is to run and not what to do,
//! so a node that joins or lags needs no other path. The check that comes before it all is part of the revision's own
//! rehearsal.

mod addons;
mod phases;
mod plan;
mod spec;
mod steps;

use kubeturn_api::{
    CampaignTask, ClusterConfigStatus, Order, PlanGroup, Report, Settings, Task, UpgradeOrder, UpgradePhase,
    UpgradeStatus,
};

use super::campaign::{Campaign, Ctx, Phase};
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, GO_ON};
use crate::rollout::ledger::Ledger;
use crate::rollout::snapshot::Snapshot;
use crate::upgrade::FIELD;
pub use spec::upgraded_by_hand;

pub struct Upgrade;

impl Campaign for Upgrade {
    fn field(&self) -> &'static str {
        FIELD
    }

    fn phase(&self, ledger: &Ledger) -> Option<Phase> {
        Some(phases::describe(ledger.upgrade.as_ref()?.phase))
    }

    fn follow_spec(&self, ctx: &mut Ctx) -> Flow {
        spec::turn_if_asked(ctx)?;
        spec::begin(ctx)
    }

    fn advance(&self, ctx: &mut Ctx) -> Flow {
        steps::advance(ctx)
    }

    /// It is checked on its return. The others may be waiting for their place in the budget.
    fn spares_workers_that_are_down(&self, seen: &Snapshot, ledger: &Ledger) -> bool {
        let is_up = |name: &String| seen.any_node(name).is_some_and(Node::is_ready);
        ledger.upgrade.as_ref().is_some_and(|upgrade| upgrade.phase == UpgradePhase::Check)
            && !ledger.workers.due.iter().any(is_up)
    }

    fn note(&self, ledger: &Ledger, _: &Phase) -> String {
        let Some(upgrade) = &ledger.upgrade else { return String::new() };
        if upgrade.phase == UpgradePhase::Return {
            return format!("the upgrade to {} is being taken back", upgrade.to.version);
        }
        format!("the upgrade to {} is in {}", upgrade.to.version, phases::in_words(upgrade, upgrade.phase))
    }

    fn complete_order(&self, ledger: &Ledger, order: &mut Order) {
        let Some(upgrade) = ledger.upgrade.as_ref().filter(|_| order.task != Task::Renew) else { return };
        let mut phase = upgrade.phase;
        // Until its own turn, a worker is only checked.
        if order.worker.is_some() && !matches!(phase, UpgradePhase::Return | UpgradePhase::Kubelets) {
            phase = UpgradePhase::Check;
        }
        order.upgrade = Some(UpgradeOrder { phase, from: upgrade.from, to: upgrade.to.clone() });
    }

    fn owns(&self, task: &CampaignTask) -> bool {
        matches!(task, CampaignTask::Upgrade(_))
    }

    fn take_task(&self, ctx: &mut Ctx, node: &str, task: &CampaignTask, report: &Report) -> Result<(), String> {
        if let CampaignTask::Upgrade(task) = task {
            steps::take_task(ctx, node, *task, report);
        }
        Ok(())
    }

    fn refusal(&self, seen: &Snapshot, settings: &Settings) -> Option<String> {
        spec::refusal(seen, settings.release.as_ref()?)
    }

    /// The phase that is taken back may be what a node cannot take, so that does not wait for the nodes.
    fn prepare_nodes(&self, ctx: &mut Ctx, _: &[&Node]) -> Flow {
        spec::turn_if_asked(ctx)
    }

    fn keep_published(&self, ctx: &mut Ctx) -> Flow {
        spec::note_point_of_no_return(ctx);
        GO_ON
    }

    fn plan(&self, seen: &Snapshot, ledger: &Ledger) -> (Vec<PlanGroup>, Vec<String>) {
        plan::describe(seen, ledger)
    }

    fn write_status(&self, ledger: &Ledger, status: &mut ClusterConfigStatus) {
        let Some(upgrade) = &ledger.upgrade else { return };
        // Once the revision has been approved, it is the upgrade that waits.
        let is_waiting = upgrade.phase == UpgradePhase::Hold && ledger.is_control_plane_committed();
        status.upgrade = Some(UpgradeStatus {
            from: upgrade.from.to_string(),
            to: upgrade.to.version.to_string(),
            phase: phases::in_words(upgrade, upgrade.phase),
            is_reversible: spec::floor(ledger).is_none(),
            approval: (is_waiting && status.plan.is_some()).then(|| steps::approval(ledger, upgrade)),
            snapshot: upgrade.snapshot.clone(),
        });
    }
}
