//! Carries out an order that does not change the node, in a transient unit.

use std::path::Path;

use anyhow::Result;
use kubeturn_api::{Outcome, Report, Task};
use kubeturn_core::drift::first_changes;

use crate::delivery::parcel::Parcel;
use crate::host::node::Node;
use crate::prepare::prepare;
use crate::transaction::{Disk, Journal, RealDisk, Record, Setback, restarted};
use crate::{certificates, encryption, inspection, layout, rehearsal, tenure, worker};

pub async fn errand(is_preview: bool) -> Result<()> {
    let desk = layout::Desk { is_preview };
    // Two rehearsals at once would take twice the memory that one may.
    let turn = std::fs::File::create(Path::new(layout::RUN).join("errand-lock"))?;
    turn.lock()?;
    let parcel = Parcel::open(&std::fs::read(desk.order())?)?;
    RealDisk.remove(&desk.order())?;
    let mut report = Box::pin(answer(&parcel)).await.unwrap_or_else(|setback| setback.report(parcel.order.attempt));
    if let Ok(node) = Node::find(&parcel.order) {
        report.certificates = certificates::inventory(&node, &parcel.order);
        if report.keys.is_none() {
            report.keys = encryption::report(&node, &parcel.order).await;
        }
    }
    tracing::info!("attempt {}: {:?} {}", report.attempt, report.outcome, report.message);
    Ok(RealDisk.replace(&desk.report(), &serde_json::to_vec(&report)?, 0o600)?)
}

async fn answer(parcel: &Parcel) -> Result<Report, Setback> {
    let order = &parcel.order;
    let mut report = Report::new(order.attempt, Outcome::Succeeded, "");
    if let Some(stored) = &order.compare {
        // The certificates and etcd are still worth reporting.
        match Box::pin(async { inspection::inspect(parcel, stored, &committed()?).await }).await {
            Ok(findings) => report.findings = Some(findings),
            Err(setback) => report = setback.report(order.attempt),
        }
    }
    if order.worker.is_some() {
        if order.task == Task::Rehearse
            && let Some(plan) = worker::prepare(order, &committed()?).await?
        {
            (report.restarts, report.disturbs_pods) = (restarted(&plan.files), plan.disturbs_pods);
            report.changes = first_changes(plan.changes());
        }
        return Ok(report);
    }
    // First, since a manifest may be missing in mid-change.
    let committed = (order.task != Task::Inspect).then(committed).transpose()?;
    let node = Node::find(order)?;
    if let Some(keys) = order.keys.as_ref().filter(|_| order.task == Task::Campaign) {
        report.keys = Some(encryption::chores::perform(&node, keys, order.attempt).await?);
    } else if let Some(committed) = committed {
        let prepared = prepare(&node, parcel, &committed).await?;
        rehearsal::rehearse(&node, order, &prepared).await?;
        report.restarts = prepared.restarts();
        report.disturbs_pods = prepared.disturbs_pods();
        report.changes = first_changes(prepared.changes(order));
    }
    report.etcd = node.etcd_cluster().await.map(|cluster| cluster.view);
    Ok(report)
}

fn committed() -> Result<Record, Setback> {
    let journal = Journal::load(&RealDisk, Path::new(layout::STATE))?;
    if journal.open.is_some() && !journal.restore_failed() {
        return Err(Setback::new(Outcome::Deferred, "an earlier change is still running"));
    }
    Ok(tenure::current(journal.committed))
}
