//! Hands each report of a control-plane node to everyone who has a use for it. Workers' are read where they are needed.

use kubeturn_api::{Report, Task};

use super::Reconcile;
use crate::rollout::campaigns::engine;
use crate::rollout::duties::{drift, renewal};
use crate::rollout::ledger::ClaimStep;
use crate::rollout::shared::read_only_jobs::Ended;
use crate::rollout::stages::control_plane;

pub fn take(reconcile: &mut Reconcile) {
    let seen = reconcile.seen;
    for (node, job) in &seen.ledger.read_only_jobs {
        let Some(ended) = Ended::find(seen, node, job) else { continue };
        // An earlier answer may have begun a pass, which withdraws the rest.
        if reconcile.draft.ledger.read_only_jobs.remove(node).is_some() {
            take_ended_job(reconcile, &ended);
        }
    }
    // The stage itself reads this one when it moves its claim on.
    if let Some(claim) = &seen.ledger.claim
        && claim.step == ClaimStep::Applying
        && let Some(report) = seen.report(&claim.node, claim.attempt)
        && report.outcome.is_final()
    {
        control_plane::note_if_ahead(&mut reconcile.context(), &claim.node, report);
        tell_campaigns(reconcile, &claim.uid, report);
        renewal::take_report(&mut reconcile.context(), claim, report);
    }
}

fn take_ended_job(reconcile: &mut Reconcile, ended: &Ended) {
    let campaigns = reconcile.campaigns;
    renewal::take_ended_job(&mut reconcile.context(), ended);
    drift::take_inspection(&mut reconcile.context(), ended);
    if let Some(report) = ended.report {
        control_plane::note_if_ahead(&mut reconcile.context(), ended.node, report);
        tell_campaigns(reconcile, &ended.job.uid, report);
    }
    match (ended.job.task, &ended.job.campaign_task) {
        (Task::Rehearse, _) => control_plane::take_rehearsal(&mut reconcile.context(), ended),
        (Task::Inspect, _) => {
            reconcile.context::<()>().observe_etcd(ended.node, ended.report.and_then(|report| report.etcd.clone()));
        }
        (_, Some(task)) if ended.is_reachable => {
            engine::take_ended_task(&mut reconcile.context(), campaigns, ended, task);
        }
        _ => {}
    }
}

fn tell_campaigns(reconcile: &mut Reconcile, uid: &str, report: &Report) {
    for campaign in reconcile.campaigns {
        campaign.take_report(&mut reconcile.context(), uid, report);
    }
}
