//! The version of Kubernetes on a node.
//!
//! The manifests' own kind renders the new pods, and the kubelet's restarts it. This one stages and checks what those
//! need, replaces the programs, and proves each process's version.

mod control_plane;
mod images;
mod kubeadm;
mod programs;
mod tasks;
mod verify;

use futures::future::LocalBoxFuture;
use kubeturn_api::{CampaignTask, Order, Outcome, Report, Task, UpgradeOrder, UpgradePhase};
use kubeturn_core::redact::Redactor;

use super::{HostChange, Inputs, Pending, Plan, nothing};
use crate::host::control_plane::ControlPlane;
use crate::host::release;
use crate::transaction::Change;
pub use programs::{KUBELET_FIELD, running_kubelet};

pub struct Upgrade;

/// An undo returns to what the node had, so it stages and replaces nothing.
fn asked_by(order: &Order) -> Option<&UpgradeOrder> {
    order.upgrade.as_ref().filter(|_| matches!(order.task, Task::Rehearse | Task::Apply))
}

impl HostChange for Upgrade {
    fn plan<'a>(&'a mut self, inputs: &'a Inputs, plan: &'a mut Plan) -> Pending<'a> {
        let Some(upgrade) = asked_by(inputs.order) else { return nothing() };
        Box::pin(async move {
            if let Some(node) = inputs.control_plane {
                control_plane::plan(node, inputs.order, upgrade, plan).await?;
            }
            if upgrade.phase == UpgradePhase::Kubelets {
                programs::plan(inputs, &upgrade.to, plan).await?;
            }
            if inputs.is_upgrade_check {
                images::fetch_addons(inputs, &upgrade.to).await?;
            }
            Ok(())
        })
    }

    fn rehearse<'a>(
        &'a self,
        inputs: &'a Inputs,
        _: &'a Plan,
        _: &'a Redactor,
        warnings: &'a mut Vec<String>,
    ) -> Pending<'a> {
        let upgrade = asked_by(inputs.order).filter(|_| inputs.is_upgrade_check);
        let Some((node, upgrade)) = inputs.control_plane.zip(upgrade) else { return nothing() };
        Box::pin(control_plane::check_clients(node, inputs.order, upgrade, warnings))
    }

    fn verify<'a>(&'a self, control_plane: Option<&'a ControlPlane>, change: &'a Change) -> Pending<'a> {
        let Some(upgrade) = asked_by(&change.order) else { return nothing() };
        Box::pin(verify::versions(control_plane, change, upgrade))
    }

    /// Deletes the staged programs that the node has no more use for.
    fn report<'a>(
        &'a self,
        _: Option<&'a ControlPlane>,
        order: &'a Order,
        report: &'a mut Report,
    ) -> LocalBoxFuture<'a, ()> {
        if order.task == Task::Apply && report.outcome == Outcome::Succeeded {
            release::clear(match &order.upgrade {
                Some(upgrade) if matches!(upgrade.phase, UpgradePhase::Kubelets | UpgradePhase::Return) => None,
                Some(upgrade) => Some(upgrade.to.version),
                None => order.settings.release.as_ref().map(|release| release.version),
            });
        }
        Box::pin(async {})
    }

    fn run_campaign_task<'a>(
        &'a self,
        node: &'a ControlPlane,
        order: &'a Order,
        report: &'a mut Report,
    ) -> Pending<'a> {
        let task = order.keys.as_ref().and_then(|keys| keys.task.as_ref());
        let (Some(CampaignTask::Upgrade(task)), Some(upgrade)) = (task, &order.upgrade) else { return nothing() };
        Box::pin(async move {
            report.message = tasks::perform(*task, node, order, &upgrade.to).await?;
            Ok(())
        })
    }
}
