//! Carries out a read-only order, in a transient unit.

use std::path::Path;

use anyhow::Result;
use kubeturn_api::{ORDER_FORMAT, Order, Outcome, Report, Task};
use kubeturn_core::stored;

use crate::host::node::Node;
use crate::prepare::prepare;
use crate::transaction::{Disk, Journal, RealDisk, Setback};
use crate::{layout, rehearsal};

pub async fn errand() -> Result<()> {
    let order: Order = stored::decode(&std::fs::read(layout::errand_order())?, ORDER_FORMAT)?;
    let report = Box::pin(answer(&order)).await.unwrap_or_else(|setback| setback.report(order.attempt));
    tracing::info!("attempt {}: {:?} {}", report.attempt, report.outcome, report.message);
    Ok(RealDisk.replace(&layout::errand_report(), &serde_json::to_vec(&report)?, 0o600)?)
}

async fn answer(order: &Order) -> Result<Report, Setback> {
    let node = Node::find(order)?;
    let mut report = Report::new(order.attempt, Outcome::Succeeded, "");
    if order.task == Task::Rehearse {
        let journal = Journal::load(&RealDisk, Path::new(layout::STATE))?;
        if journal.open.is_some() && !journal.restore_failed() {
            return Err(Setback::new(Outcome::Deferred, "an earlier change is still running"));
        }
        let prepared = prepare(&node, order, &journal.committed).await?;
        rehearsal::rehearse(&node, order, &prepared.plans).await?;
        report.restarts = prepared.restarts();
    }
    report.etcd = node.etcd_cluster().await.map(|cluster| cluster.view);
    Ok(report)
}
