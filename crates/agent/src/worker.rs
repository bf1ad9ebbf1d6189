//! An order on a node with no control plane, where only the kubelet changes.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kubeturn_api::{Component, Order, Outcome, Report, Task};
use kubeturn_core::redact::Redactor;

use crate::kubelet::{self, Owned, Plan, Watch};
use crate::proofs::live::Duties;
use crate::transaction::{Change, Machine, Record, Setback, restarted};
use crate::{layout, preflight, tenure};

/// Plans and rehearses. Most workers were not asked beforehand, and each may differ from those that were.
pub async fn prepare(order: &Order, committed: &Record) -> Result<Option<Plan>, Setback> {
    // A node that joins the control plane gets its label last. It must not be changed beside another.
    if layout::manifest(Component::ApiServer).exists() {
        let why = "it runs an API server, but lacks the label node-role.kubernetes.io/control-plane";
        return Err(Setback::new(Outcome::Deferred, why));
    }
    preflight::any_host().await?;
    let plan = kubelet::plan(order, committed).await?;
    if let Some(plan) = plan.as_ref().filter(|_| order.task != Task::Undo) {
        kubelet::rehearse(order, plan).await?;
    }
    Ok(plan)
}

/// Everything that comes before the first write.
pub async fn begin(order: &Order, committed: &Record) -> Result<(Worker, Change, Record), Setback> {
    let plan = prepare(order, committed).await?;
    let mut files = plan.as_ref().map(|plan| plan.files.clone()).unwrap_or_default();
    let disturbs_pods = plan.as_ref().is_some_and(|plan| plan.disturbs_pods);
    if order.spare_pods && (disturbs_pods || (!restarted(&files).is_empty() && order.restarts.is_empty())) {
        return Err(Setback::new(Outcome::NeedsDrain, "the node has to be drained first"));
    }
    let worker = Worker {
        kubelet: Watch::before(order, &files).await?,
        duties: Duties::learn(order, &files, None, false).await?,
    };
    let (restart, owned) = plan.map(|plan| (plan.restart, plan.owned)).unzip();
    let (mut record, marker) = tenure::begin(order)?;
    record.kubelet = Some(Owned { name: order.worker.clone().unwrap_or_default(), ..owned.unwrap_or_default() });
    files.extend(marker);
    let change = Change {
        order: order.clone(),
        files,
        healthy_before: [].into(),
        old_pods: [].into(),
        kubelet: restart,
        parked: [].into(),
        stand_in: false,
        undo: None,
    };
    Ok((worker, change, record))
}

pub struct Worker {
    kubelet: Watch,
    duties: Duties,
}

impl Machine for Worker {
    async fn await_restart(
        &mut self,
        change: &Change,
        components: &BTreeSet<Component>,
        written: Timestamp,
    ) -> Result<(), Setback> {
        self.kubelet.await_restart(change, components, written).await
    }

    async fn confirm(&mut self, change: &Change) -> Result<(), Setback> {
        // No secret reaches a worker.
        let redactor = Redactor::default();
        tokio::try_join!(self.kubelet.confirm(change), self.duties.prove(change, &redactor)).map(drop)
    }

    async fn confirm_restored(&mut self, change: &Change, restored: Timestamp) -> Result<(), String> {
        self.kubelet.confirm_restored(change, restored).await
    }

    async fn describe(&mut self, change: &Change, report: &mut Report) {
        self.kubelet.describe(change, report).await;
        self.duties.describe(report);
    }
}
