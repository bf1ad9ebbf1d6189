//! Runs the campaigns: it decides when each may take its next step, and hands it the nodes' answers.

use kubeturn_api::{CampaignTask, OnFailure, Order, Outcome};

use super::campaign::{Campaign, Ctx, Phase, Reach, Undo};
use super::tasks;
use crate::addons::Addon;
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, GO_ON};
use crate::rollout::ledger::Ledger;
use crate::rollout::reason::Reason;
use crate::rollout::shared::gate::Purpose;
use crate::rollout::shared::read_only_jobs::Ended;
use crate::rollout::shared::{upgrade, waits};

/// What the stages after the control plane still wait for. That holds up only a phase that reaches them.
pub struct LaterStages {
    pub workers: Flow,
    pub addons: Flow,
}

/// For when the control plane runs the revision. Goes on once every campaign is at rest.
pub fn advance(ctx: &mut Ctx, campaigns: &[&dyn Campaign], later: &LaterStages) -> Flow {
    // They share one record, so the one that has begun finishes first.
    let mut in_order = campaigns.to_vec();
    in_order.sort_by_key(|campaign| campaign.phase(ctx.ledger()).is_none());
    for campaign in in_order {
        campaign.follow_spec(ctx)?;
        let Some(phase) = campaign.phase(ctx.ledger()) else { continue };
        let mut stages = await_stages(&phase, later);
        let awaits_a_node = matches!(&stages, Flow::Break(wait) if wait.progress.reason == Reason::NodeDown);
        if awaits_a_node && campaign.spares_workers_that_are_down(ctx.seen, ctx.ledger()) {
            stages = GO_ON;
        }
        if !campaign.keeps_up_meanwhile(ctx.ledger()) {
            stages.clone()?;
        }
        upgrade::await_end(ctx.seen, ctx.ledger())?;
        waits::asked_for(ctx.seen, ctx.ledger(), Purpose::Change)?;
        let known_servers = campaigns.iter().flat_map(|any| any.known_servers(ctx.ledger())).collect();
        tasks::roll_call(ctx, &known_servers)?;
        campaign.keep_up(ctx)?;
        stages?;
        campaign.advance(ctx)?;
    }
    GO_ON
}

fn await_stages(phase: &Phase, later: &LaterStages) -> Flow {
    for reach in phase.reaches {
        match reach {
            Reach::ControlPlane => {}
            Reach::Workers => later.workers.clone()?,
            Reach::Addon(_) => later.addons.clone()?,
        }
    }
    GO_ON
}

/// For when some control-plane nodes are about to be changed.
pub fn prepare_nodes(ctx: &mut Ctx, campaigns: &[&dyn Campaign], pending: &[&Node]) -> Flow {
    // Whatever was learnt of the whole cluster must be learnt again afterwards.
    ctx.own().forget_roll_call();
    for campaign in campaigns {
        campaign.prepare_nodes(ctx, pending)?;
    }
    GO_ON
}

/// Acts only in the reconcile that records the failure, so a campaign is set back once.
pub fn undo_failed_phase(ctx: &mut Ctx, campaigns: &[&dyn Campaign]) {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    let has_just_failed = ledger.rollout.failure.is_some() && seen.ledger.rollout.failure.is_none();
    // Otherwise it is a new revision that has failed.
    let is_in_a_pass = ledger.is_control_plane_committed();
    if !has_just_failed || !is_in_a_pass || ctx.policy.on_failure == OnFailure::Halt {
        return;
    }
    let Some(Phase { undo: Undo::By(set_back), .. }) = phase_in_hand(ledger, campaigns) else { return };
    let changed: Vec<_> = seen.control_plane().filter(|node| !ledger.is_due(&node.name)).collect();
    set_back(ctx);
    for node in changed {
        ctx.mark_for_undo(&node.name);
    }
}

pub fn complete_order(ledger: &Ledger, campaigns: &[&dyn Campaign], order: &mut Order) {
    if let Some(job) = ledger.read_only_jobs.get(&order.node)
        && job.attempt == order.attempt
        && job.campaign_task.is_some()
    {
        // An order stores any campaign's task under this name.
        order.keys.get_or_insert_default().task.clone_from(&job.campaign_task);
    }
    for campaign in campaigns {
        campaign.complete_order(ledger, order);
    }
}

pub fn take_ended_task(ctx: &mut Ctx, campaigns: &[&dyn Campaign], ended: &Ended, task: &CampaignTask) {
    let result = match ended.report {
        Some(report) if report.outcome == Outcome::Succeeded => {
            let mut owners = campaigns.iter().filter(|campaign| *task == CampaignTask::RollCall || campaign.owns(task));
            owners.try_for_each(|campaign| campaign.take_task(ctx, ended.node, task, report)).map(|()| report)
        }
        _ => Err(format!("{}: {}", ended.node, ended.message(ctx.seen))),
    };
    match result {
        Ok(report) if *task == CampaignTask::RollCall => tasks::take_roll_call(ctx, ended, report),
        Ok(_) => {}
        Err(why) => {
            tasks::delay(ctx, ended.node, Reason::PassBlocked, &why);
        }
    }
}

pub fn addons_to_restart(ledger: &Ledger, campaigns: &[&dyn Campaign]) -> Vec<Addon> {
    let reaches = phase_in_hand(ledger, campaigns).map_or(&[][..], |phase| phase.reaches);
    Addon::ALL.into_iter().filter(|addon| reaches.contains(&Reach::Addon(*addon))).collect()
}

fn phase_in_hand(ledger: &Ledger, campaigns: &[&dyn Campaign]) -> Option<Phase> {
    campaigns.iter().find_map(|campaign| campaign.phase(ledger))
}

/// For status while anything is being done.
pub fn notes(ledger: &Ledger, campaigns: &[&dyn Campaign]) -> Vec<String> {
    let mut notes = Vec::new();
    for campaign in campaigns {
        if let Some(phase) = campaign.phase(ledger) {
            notes.push(campaign.note(ledger, &phase));
        }
    }
    notes
}
