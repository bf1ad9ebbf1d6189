//! Carries out an order that does not change the node's configuration, in a transient unit.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, anyhow};
use kubeturn_api::{DIFF_LIMIT, Diff, MOST_WARNINGS, Outcome, RehearsalInputs, Report, STORED_DIFF_LIMIT, one_line};
use kubeturn_core::drift::first_changes;

use super::{inspect, plan, upgrade_check};
use crate::changes::{self, Inputs, Plan};
use crate::host::control_plane::ControlPlane;
use crate::host::membership;
use crate::layout::{self, ReadOnlyUnit};
use crate::proofs::live::LiveProofs;
use crate::transaction::{Disk, FailedAttempt, Journal, RealDisk, Record};
use crate::work::{OrderWithFiles, ReadOnly, Role, Work};

pub async fn run_read_only(is_preview: bool) -> Result<()> {
    let unit = ReadOnlyUnit::of(is_preview);
    // Two rehearsals at once would take twice the memory that one may. Every release locks this same file.
    let lock = File::create(Path::new(layout::RUN).join("errand-lock"))?;
    lock.lock()?;
    let with_files = OrderWithFiles::open(&fs::read(unit.order())?)?;
    RealDisk.remove(&unit.order())?;
    let order = &with_files.order;
    let mut report = Box::pin(answer(&with_files)).await.unwrap_or_else(|failure| failure.report(order.attempt));
    if let Ok(control_plane) = ControlPlane::find_for(Role::of(order), order) {
        for kind in changes::kinds() {
            kind.report(control_plane.as_ref(), order, &mut report).await;
        }
    }
    tracing::info!("attempt {}: {:?} {}", report.attempt, report.outcome, report.message);
    Ok(RealDisk.replace(&unit.report(), &serde_json::to_vec(&report)?, 0o600)?)
}

async fn answer(with_files: &OrderWithFiles) -> Result<Report, FailedAttempt> {
    let order = &with_files.order;
    let Work::ReadOnly(work) = Work::of(order) else { return Err(anyhow!("the order is not read-only").into()) };
    let mut report = Report::new(order.attempt, Outcome::Succeeded, "");
    // The journal comes before the control plane, since a manifest may be missing in mid-change.
    let control_plane = match work {
        ReadOnly::Report(role) => ControlPlane::find_for(role, order)?,
        ReadOnly::FindDrift { role, kubelet_config } => {
            let inspect = async |record: &Record| inspect::inspect(role, with_files, kubelet_config, record).await;
            match Box::pin(with_steady_record(committed, inspect)).await {
                Ok(findings) => report.findings = Some(findings),
                // The certificates and etcd are still worth reporting.
                Err(failure) => report = failure.report(order.attempt),
            }
            let control_plane = ControlPlane::find_for(role, order)?;
            // Only `kubeturn inspect` compares nodes with each other.
            if order.is_preview && report.findings.is_some() {
                let committed = committed()?;
                report.settings =
                    inspect::settings(&Inputs::new(with_files, &committed, control_plane.as_ref())).await?;
            }
            control_plane
        }
        ReadOnly::Rehearse(role) => {
            let committed = committed()?;
            let control_plane = ControlPlane::find_for(role, order)?;
            rehearse(&Inputs::new(with_files, &committed, control_plane.as_ref()), &mut report).await?;
            control_plane
        }
        ReadOnly::CampaignTask => {
            // It waits for an open change, although it needs no record.
            committed()?;
            let node = ControlPlane::find(order)?;
            for kind in changes::kinds() {
                kind.run_campaign_task(&node, order, &mut report).await?;
            }
            Some(node)
        }
    };
    if let Some(node) = control_plane {
        report.etcd = node.etcd_cluster().await.map(|cluster| cluster.view);
    }
    Ok(report)
}

async fn rehearse(inputs: &Inputs<'_>, report: &mut Report) -> Result<(), FailedAttempt> {
    let mut kinds = changes::kinds();
    let mut plan = plan::plan(&mut kinds, inputs).await?;
    let (mut warnings, ()) = tokio::try_join!(plan::rehearse(&kinds, inputs, &plan), try_live_proofs(inputs, &plan))?;
    let upgrade = Box::pin(upgrade_check::check(inputs)).await?;
    warnings.extend(upgrade.warnings);
    plan.differences.extend(upgrade.differences);
    plan.inputs_hash = [plan.inputs_hash.take(), upgrade.inputs_hash].into_iter().flatten().reduce(|a, b| a + &b);
    report.warnings = warnings.iter().take(MOST_WARNINGS).map(|warning| one_line(warning)).collect();
    report.diffs = Diff::fit(&plan.diffs, if inputs.order.is_preview { DIFF_LIMIT } else { STORED_DIFF_LIMIT });
    report.restarts = plan.restarts();
    report.disturbs_pods = plan.disturbs_pods;
    report.changes = first_changes(plan.differences);
    report.inputs = plan.inputs_hash.map(|hash| RehearsalInputs { hash, is_rehearsed: !inputs.order.shares_rehearsal });
    report.no_stand_in = plan.no_stand_in.as_deref().map(one_line);
    Ok(())
}

/// Only saves time later, so it never fails.
async fn try_live_proofs(inputs: &Inputs<'_>, plan: &Plan) -> Result<(), FailedAttempt> {
    if let Some(node) = inputs.control_plane.filter(|_| !inputs.order.is_preview)
        && let Err(error) = LiveProofs::learn_early(inputs.order, &plan.files, node.endpoint.to_string()).await
    {
        tracing::warn!("{error:#}");
    }
    Ok(())
}

/// Looks again if the record has changed meanwhile. Else what a person has just taken back would pass as drift, and be
/// put there again.
async fn with_steady_record<T>(
    mut read: impl FnMut() -> Result<Record, FailedAttempt>,
    look: impl AsyncFn(&Record) -> Result<T, FailedAttempt>,
) -> Result<T, FailedAttempt> {
    let mut record = read()?;
    loop {
        let seen = look(&record).await;
        let after = read()?;
        if after == record {
            return seen;
        }
        record = after;
    }
}

/// The node's record, unless a change is running.
fn committed() -> Result<Record, FailedAttempt> {
    let journal = Journal::of_node()?;
    if journal.open.is_some() && !journal.restore_failed() {
        return Err(FailedAttempt::new(Outcome::Deferred, "an earlier change is still running"));
    }
    Ok(membership::current(journal.committed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_inspection_sees_a_change_that_is_taken_back_while_it_runs() {
        let mut taken_back = [false, true, true].into_iter();
        let read = || Ok(Record { is_taken_back: taken_back.next().unwrap(), ..Record::default() });
        let seen = with_steady_record(read, async |record| Ok(record.is_taken_back)).await;
        assert_eq!(seen.ok(), Some(true));
    }
}
