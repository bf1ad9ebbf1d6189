//! Everything between a change's order and its first write.
//!
//! The controller cleared the change on what it knew a while ago. So the node plans it again, compares that with what
//! was cleared and with its present health, and notes what works now, which must work afterwards too.

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{Component, Order, Outcome, Task};
use kubeturn_core::list;

use super::machine::NodeMachine;
use super::{etcd, plan};
use crate::changes::{self, Inputs, Kinds, Plan};
use crate::host::control_plane::ControlPlane;
use crate::proofs::live::LiveProofs;
use crate::transaction::{Change, FailedAttempt, Record};
use crate::work::{OrderWithFiles, Role};

/// All that the transaction needs.
pub struct Ready {
    pub machine: NodeMachine,
    pub change: Change,
    pub record: Record,
}

pub async fn begin(role: Role, with_files: &OrderWithFiles, committed: &Record) -> Result<Ready, FailedAttempt> {
    let order = &with_files.order;
    let control_plane = ControlPlane::find_for(role, order)?;
    let inputs = Inputs::new(with_files, committed, control_plane.as_ref());
    let mut kinds = changes::kinds();
    let plan = plan::plan(&mut kinds, &inputs).await?;
    // Most workers were not asked beforehand, and each may differ from those that were.
    if role == Role::Worker && order.task != Task::Undo {
        plan::rehearse(&kinds, &inputs, &plan).await?;
    }
    let ready = match control_plane {
        Some(node) => Box::pin(on_control_plane(node, order, kinds, plan)).await?,
        None => Box::pin(on_worker(order, kinds, plan)).await?,
    };
    for kind in &ready.machine.kinds {
        kind.before_writing()?;
    }
    Ok(ready)
}

async fn on_worker(order: &Order, kinds: Kinds, plan: Plan) -> Result<Ready, FailedAttempt> {
    let restarts_unasked = !plan.restarts().is_empty() && order.restarts.is_empty();
    if order.spare_pods && (plan.disturbs_pods || restarts_unasked) {
        return Err(FailedAttempt::new(Outcome::NeedsDrain, "the node has to be drained first"));
    }
    let mut machine = NodeMachine::new(kinds, None, order, &plan.files);
    machine.take_baselines(order, &plan.files).await?;
    machine.proofs = LiveProofs::learn(order, &plan.files, None, false).await?;
    Ok(Ready::new(machine, order, plan))
}

async fn on_control_plane(node: ControlPlane, order: &Order, kinds: Kinds, plan: Plan) -> Result<Ready, FailedAttempt> {
    let restarts = plan.restarts();
    // After a claim was given up, nobody knows what an undo will restart.
    if order.task == Task::Apply && !restarts.is_subset(&order.restarts) {
        let message = format!("{} would restart, which the rehearsal did not show", list(&restarts - &order.restarts));
        return Err(FailedAttempt::new(Outcome::Deferred, message));
    }
    if order.spare_pods && plan.disturbs_pods {
        let message = "the change needs a drain, which the rehearsal did not show";
        return Err(FailedAttempt::new(Outcome::NeedsDrain, message));
    }
    let healthy = node.healthy().await?;
    let is_repair = restarts.iter().any(|component| *component != Component::Kubelet && !healthy.contains(component));
    let restarts_healthy_etcd = restarts.contains(&Component::Etcd) && healthy.contains(&Component::Etcd);
    let is_plain_change = order.task == Task::Apply && !restarts.is_empty() && !is_repair;
    // The node could not confirm that such a component has the configuration. A repair may bring it back, though.
    if order.task == Task::Apply
        && !is_repair
        && let Some(down) = order.settings.control_plane.keys().find(|component| !healthy.contains(component))
    {
        let message = format!("{down} is not healthy, and this change would not mend it");
        return Err(FailedAttempt::new(Outcome::Deferred, message));
    }

    let proofs = LiveProofs::learn(order, &plan.files, Some(node.endpoint.to_string()), is_repair).await?;
    if node.etcd.is_some() && (is_plain_change || restarts_healthy_etcd) {
        etcd::check_health(&node, order).await?;
    }
    let old_pods = node.pod_uids().await?;
    let mut machine = NodeMachine::new(kinds, Some(node), order, &plan.files);
    machine.proofs = proofs;
    if let Some(verifier) = &mut machine.verifier
        && let Err(error) = verifier.take_baseline(order, &plan.pods, &plan.files).await
        && is_plain_change
    {
        return Err(FailedAttempt::new(Outcome::Deferred, format!("the change could not be verified: {error:#}")));
    }
    machine.take_baselines(order, &plan.files).await?;
    if restarts_healthy_etcd && let Some(node) = machine.control_plane() {
        etcd::prepare_for_restart(node, order).await?;
    }
    let mut ready = Ready::new(machine, order, plan);
    ready.change.healthy_before = healthy;
    ready.change.old_pods = old_pods;
    Ok(ready)
}

impl Ready {
    fn new(machine: NodeMachine, order: &Order, plan: Plan) -> Self {
        let change = Change {
            order: order.clone(),
            files: plan.files,
            healthy_before: BTreeSet::new(),
            old_pods: BTreeMap::new(),
            kubelet: plan.kubelet_restart,
            parked: BTreeSet::new(),
            stand_in: plan.stand_in,
            undo: None,
        };
        Self { machine, change, record: plan.record }
    }
}
