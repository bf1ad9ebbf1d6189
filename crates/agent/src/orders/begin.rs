//! Everything between a change's order and its first write.
//!
//! The controller cleared the change on what it knew a while ago. So the node plans it again, compares that with what
//! was cleared and with its present health, and notes what works now, which must work afterwards too.

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{Component, Order, Outcome, Report, Task, UpgradePhase};
use kubeturn_core::{list, stand_in};

use super::machine::NodeMachine;
use super::{etcd, plan, upgrade_check};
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

/// Why the node wrote nothing.
#[derive(Debug)]
pub struct Declined {
    cause: FailedAttempt,
    /// Everything that would restart, if the controller has to clear more of it. Otherwise empty.
    restarts: BTreeSet<Component>,
}

impl Declined {
    pub fn report(self, attempt: u64) -> Report {
        Report { restarts: self.restarts, ..self.cause.report(attempt) }
    }
}

impl<E: Into<FailedAttempt>> From<E> for Declined {
    fn from(cause: E) -> Self {
        Self { cause: cause.into(), restarts: BTreeSet::new() }
    }
}

pub async fn begin(role: Role, with_files: &OrderWithFiles, committed: &Record) -> Result<Ready, Declined> {
    let order = &with_files.order;
    let control_plane = ControlPlane::find_for(role, order)?;
    let inputs = Inputs::new(with_files, committed, control_plane.as_ref());
    let mut kinds = changes::kinds();
    let plan = plan::plan(&mut kinds, &inputs).await?;
    // Most workers were not asked beforehand, and each may differ from those that were.
    if role == Role::Worker && order.task != Task::Undo {
        plan::rehearse(&kinds, &inputs, &plan).await?;
        if order.upgrade.as_ref().is_some_and(|upgrade| upgrade.phase == UpgradePhase::Check) {
            Box::pin(upgrade_check::check(&inputs)).await?;
        }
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

async fn on_worker(order: &Order, kinds: Kinds, plan: Plan) -> Result<Ready, Declined> {
    let restarts_unasked = !plan.restarts().is_empty() && order.restarts.is_empty();
    if order.spare_pods && (plan.disturbs_pods || restarts_unasked) {
        return Err(FailedAttempt::new(Outcome::NeedsDrain, "the node has to be drained first").into());
    }
    let mut machine = NodeMachine::new(kinds, None, order, &plan.files);
    machine.take_baselines(order, &plan.files).await?;
    machine.proofs = LiveProofs::learn(order, &plan.files, None, false).await?;
    Ok(Ready::new(machine, order, plan))
}

async fn on_control_plane(node: ControlPlane, order: &Order, kinds: Kinds, plan: Plan) -> Result<Ready, Declined> {
    let restarts = plan.restarts();
    // An undo was not rehearsed, so it is judged below, by what is healthy.
    if order.task == Task::Apply && !restarts.is_subset(&order.restarts) {
        let message = format!("{} would restart, which the rehearsal did not show", list(&restarts - &order.restarts));
        return Err(FailedAttempt::new(Outcome::Deferred, message).into());
    }
    if order.spare_pods && plan.disturbs_pods {
        let message = "the change needs a drain, which the rehearsal did not show";
        return Err(FailedAttempt::new(Outcome::NeedsDrain, message).into());
    }
    let healthy = node.healthy().await?;
    check_undo_is_cleared(order.task, &order.restarts, &restarts, &healthy)?;
    let is_repair = restarts.iter().any(|component| *component != Component::Kubelet && !healthy.contains(component));
    let restarts_healthy_etcd = restarts.contains(&Component::Etcd) && healthy.contains(&Component::Etcd);
    let is_plain_change = order.task == Task::Apply && !restarts.is_empty() && !is_repair;
    // The node could not confirm that such a component has the configuration. A repair may bring it back, though.
    if order.task == Task::Apply
        && !is_repair
        && let Some(down) = order.settings.control_plane.keys().find(|component| !healthy.contains(component))
    {
        let message = format!("{down} is not healthy, and this change would not mend it");
        return Err(FailedAttempt::new(Outcome::Deferred, message).into());
    }

    let proofs = LiveProofs::learn(order, &plan.files, Some(node.endpoint.to_string()), is_repair).await?;
    if node.etcd.is_some() && (is_plain_change || restarts_healthy_etcd) {
        etcd::check_health(&node, order).await?;
    }
    let old_pods = node.pod_uids().await?;
    let mut machine = NodeMachine::new(kinds, Some(node), order, &plan.files);
    machine.proofs = proofs;
    if let Some(verifier) = &mut machine.verifier {
        verifier.wants_bypass = plan.bypass;
        verifier.needs_spare_cpu =
            restarts.contains(&Component::Kubelet) || plan.pods.iter().any(stand_in::asks_for_more_cpu);
    }
    if let Some(verifier) = &mut machine.verifier
        && let Err(error) = verifier.take_baseline(order, &plan.pods, &plan.files).await
        && is_plain_change
    {
        return Err(
            FailedAttempt::new(Outcome::Deferred, format!("the change could not be verified: {error:#}")).into()
        );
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

/// An undo also puts back whatever was edited by hand since, so it can restart more than the change did. Only the
/// controller can tell whether the other nodes could stand in for a healthy component. One that is down is no loss.
fn check_undo_is_cleared(
    task: Task,
    cleared: &BTreeSet<Component>,
    restarts: &BTreeSet<Component>,
    healthy: &BTreeSet<Component>,
) -> Result<(), Declined> {
    let extra = &(restarts - cleared) & healthy;
    if task != Task::Undo || extra.is_empty() {
        return Ok(());
    }
    let message = format!("the undo would also restart {}, which the other nodes were not checked for", list(extra));
    Err(Declined { cause: FailedAttempt::new(Outcome::Deferred, message), restarts: restarts.clone() })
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
            reloads_since: plan.reloads.then(jiff::Timestamp::now),
            programs: plan.programs,
            etcd_is_one_way: plan.etcd_is_one_way,
            access: plan.access,
            departing: plan.departing,
            folders: plan.folders,
            undo: None,
        };
        Self { machine, change, record: plan.record }
    }
}

#[cfg(test)]
mod tests {
    use Component::{ApiServer, ControllerManager, Etcd, Kubelet, Scheduler};

    use super::*;

    const ALL_HEALTHY: [Component; 4] = [Etcd, ApiServer, ControllerManager, Scheduler];

    #[test]
    fn an_undo_waits_before_it_restarts_a_healthy_component_that_was_not_cleared() {
        let restarts = BTreeSet::from([ApiServer, Scheduler, Kubelet]);
        let declined = check_undo_is_cleared(Task::Undo, &[Scheduler].into(), &restarts, &ALL_HEALTHY.into());
        let report = declined.unwrap_err().report(7);
        assert_eq!((report.attempt, report.outcome, report.restarts), (7, Outcome::Deferred, restarts));
        assert_eq!(
            report.message,
            "the undo would also restart kube-apiserver, which the other nodes were not checked for"
        );
    }

    #[test]
    fn an_undo_restarts_what_was_cleared_or_is_down_and_the_kubelet() {
        let cases: [(&[Component], &[Component]); 3] = [
            (&[Scheduler], &ALL_HEALTHY),
            (&[ApiServer, Scheduler], &[Etcd, Scheduler]),
            (&[Scheduler, Kubelet], &ALL_HEALTHY),
        ];
        for (restarts, healthy) in cases {
            let [restarts, healthy] = [restarts, healthy].map(|components| components.iter().copied().collect());
            check_undo_is_cleared(Task::Undo, &[Scheduler].into(), &restarts, &healthy).unwrap();
        }
    }
}
