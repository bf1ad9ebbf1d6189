//! containerd's registries: one folder of files for each, and the key in its configuration that names their home.
//!
//! containerd reads those files at every pull, so only a change of the key restarts it.

mod plan;
mod probe;
mod rehearsal;

use anyhow::Result;
use kubeturn_api::{Difference, Findings, Order, Outcome, Task};
use kubeturn_core::document::tree::Tree;
use kubeturn_core::list_first;
use kubeturn_core::redact::Redactor;
use kubeturn_core::registries::FIELD;

use super::{HostChange, Inputs, Pending, Plan};
use crate::host::control_plane::ControlPlane;
use crate::host::cri::{Container, Runtime};
use crate::transaction::{Change, FailedAttempt, FileChange};
use plan::RegistryPlan;

#[derive(Default)]
pub struct Registries {
    planned: RegistryPlan,
    /// From before a restart of containerd.
    running: Vec<Container>,
}

impl HostChange for Registries {
    fn plan<'a>(&'a mut self, inputs: &'a Inputs, plan: &'a mut Plan) -> Pending<'a> {
        Box::pin(async move {
            self.planned = plan::plan(inputs.order, inputs.committed).await?;
            let planned = &self.planned;
            if planned.restart.is_some() {
                plan::check_restart(inputs.order).await?;
                plan.restarts_runtime = true;
                plan.differences.push(Difference::new("containerd", "restarted; its containers go on", "running"));
                plan.restarts_kubelet_for.push(FIELD.into());
            }
            plan.files.extend_from_slice(&planned.files);
            plan.differences.extend_from_slice(&planned.differences);
            plan.warnings.extend_from_slice(&planned.warnings);
            plan.folders.extend(planned.folders.iter().cloned());
            plan.record.runtime.clone_from(&planned.record);
            Ok(())
        })
    }

    fn rehearse<'a>(&'a self, inputs: &'a Inputs, _: &'a Plan, _: &'a Redactor, _: &'a mut Vec<String>) -> Pending<'a> {
        Box::pin(async move {
            let asked = probe::ask_all(&self.planned.changed, inputs.order).await;
            asked.map_err(|why| FailedAttempt::new(Outcome::RehearsalFailed, why))?;
            match &self.planned.restart {
                Some(restart) => rehearsal::rehearse(inputs.order, restart).await,
                None => Ok(()),
            }
        })
    }

    fn take_baseline<'a>(&'a mut self, order: &'a Order, _: &'a [FileChange]) -> Pending<'a> {
        Box::pin(async move {
            if self.planned.restart.is_some() && order.task != Task::Undo {
                self.running = Runtime::new(&order.node)?.running().await?;
            }
            Ok(())
        })
    }

    fn verify<'a>(&'a self, _: Option<&'a ControlPlane>, change: &'a Change) -> Pending<'a> {
        Box::pin(async move {
            if change.order.task == Task::Undo {
                return Ok(());
            }
            let lost = lost(&self.running, &change.order.node).await?;
            if !lost.is_empty() {
                let why = format!("containerd's restart ended containers of {}. Changed: {FIELD}", list_first(5, lost));
                return Err(FailedAttempt::new(Outcome::RolledBack, why));
            }
            let asked = probe::ask_all(&self.planned.changed, &change.order).await;
            asked.map_err(|why| FailedAttempt::new(Outcome::RolledBack, why))
        })
    }

    fn inspect<'a>(&'a self, inputs: &'a Inputs, _: &'a Tree, findings: &'a mut Findings) -> Pending<'a> {
        Box::pin(async move {
            findings.drift.extend(plan::drift(inputs.order, inputs.committed).await?);
            Ok(())
        })
    }
}

/// The names of the pods.
async fn lost<'a>(running: &'a [Container], node: &str) -> Result<Vec<&'a str>> {
    let mut lost = Vec::new();
    if running.is_empty() {
        return Ok(lost);
    }
    let runtime = Runtime::new(node)?;
    for container in running {
        if runtime.has_lost(&container.id).await {
            lost.push(container.pod_name());
        }
    }
    Ok(lost)
}
