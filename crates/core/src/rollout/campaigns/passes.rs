//! Lets a campaign begin a pass, repeat one or stop. It only marks nodes as due, and the stages do the rest.

use kubeturn_api::{Task, names};

use super::campaign::{Ctx, Phase, Reach};
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, Progress};
use crate::rollout::ledger::{CampaignRecord, Place};
use crate::rollout::reason::Reason;
use crate::rollout::retry;
use crate::rollout::shared::read_only_jobs;

/// Makes everything due that the phase reaches.
pub fn begin_pass(ctx: &mut Ctx, phase: &Phase) {
    let mut places = Vec::new();
    for reach in phase.reaches {
        match reach {
            Reach::ControlPlane => places.extend(ctx.ledger().nodes.keys().cloned().map(Place::ControlPlane)),
            Reach::Workers => places.extend(ctx.seen.workers.on_linux().map(|node| Place::Worker(node.name.clone()))),
            Reach::Addon(addon) => places.push(Place::Addon(*addon)),
        }
    }
    begin_pass_over(ctx, places);
}

/// For a phase that has nothing to do in some of the places that it reaches.
pub fn begin_pass_over(ctx: &mut Ctx, places: impl IntoIterator<Item = Place>) {
    // What was rehearsed or asked was for the phase before.
    forget_phase(ctx);
    ctx.read_only_jobs().clear();
    ctx.forget_rehearsals();
    for place in places {
        ctx.mark_due(&place);
    }
}

/// Forgets the roll call, the tasks that are out and their failures. For when a campaign begins or ends.
pub fn forget_phase(ctx: &mut Ctx) {
    *ctx.own() = CampaignRecord::default();
    read_only_jobs::withdraw(ctx, Task::Campaign);
}

/// Sends nodes through the pass again, unless something keeps taking it back. There must be one.
pub fn repeat_pass(ctx: &mut Ctx, nodes: &[&Node], why: &str) -> Flow {
    let first = &nodes[0].name;
    let record = ctx.own();
    record.forget_roll_call();
    let gives_up = retry::REPAIR.gives_up_after(record.relapses);
    record.relapses += 1;
    if gives_up {
        let why = format!("{why}. Something keeps changing it; set the annotation {} to try again", names::RETRY);
        return stall(ctx, first, Reason::DriftPersists, &why);
    }
    for node in nodes {
        ctx.mark_due(&Place::ControlPlane(node.name.clone()));
    }
    Progress::working(Reason::Correcting, format!("{first}: {why}")).wait()
}

/// No node is put back, since each is on the applied revision.
pub fn stall(ctx: &mut Ctx, node: &str, reason: Reason, why: &str) -> Flow {
    ctx.fail_rollout(node, reason.clone(), why);
    Progress::stalled(reason, format!("{node}: {why}")).wait()
}
