//! Moves from one phase to the next.

use kubeturn_api::{CampaignTask, RotationPhase, RotationState, RotationTask, Subject, one_line};

use super::{approval, generate, phases};
use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::campaigns::{passes, tasks};
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::Rotation;
use crate::rollout::reason::Reason;
use crate::rotation::authority_name;

/// Goes on once every control-plane node and the API's objects have the phase.
pub fn keep_up(ctx: &mut Ctx) -> Flow {
    let seen = ctx.seen;
    let Some(current) = &mut ctx.rotation().current else { return GO_ON };
    current.states.retain(|uid, _| seen.control_plane().any(|node| node.uid == *uid));
    let rotation = current.clone();
    let (known, unknown): (Vec<_>, Vec<_>) =
        seen.control_plane().partition(|node| rotation.states.contains_key(&node.uid));
    tasks::ask_what_runs(ctx, &unknown)?;
    let states: Vec<_> = known.iter().map(|node| (*node, &rotation.states[&node.uid])).collect();
    if rotation.phase == RotationPhase::Generate {
        return generate::ask(ctx, &rotation, &states);
    }

    confirm_nodes(ctx, &states)?;
    share(ctx, &rotation, &known)?;
    approval::look_again_if_due(ctx, &rotation)
}

/// It always ends the reconcile, since another rotation may be waiting.
pub fn advance(ctx: &mut Ctx) -> Flow {
    let Some(rotation) = ctx.ledger().rotation.current.clone() else { return GO_ON };
    approval::await_person(ctx, &rotation)?;
    note_end_of_phase(ctx, &rotation);
    if let Some(next) = phases::after(rotation.subject, rotation.phase) {
        return phases::enter(ctx, next).wait();
    }
    ctx.rotation().current = None;
    passes::forget_phase(ctx);
    Progress::working(Reason::Planning, format!("the rotation of the {} has ended", rotation.subject.noun())).wait()
}

/// Goes on if the roll call shows the phase on every node. `kubeadm upgrade` takes some of it back.
fn confirm_nodes(ctx: &mut Ctx, states: &[(&Node, &RotationState)]) -> Flow {
    let behind: Vec<_> = states.iter().filter(|(_, state)| state.lacks.is_some()).map(|(node, _)| *node).collect();
    if let Some(why) = states.iter().find_map(|(_, state)| state.lacks.as_ref()) {
        return passes::repeat_pass(ctx, &behind, why);
    }
    // A wait can last long enough for several upgrades.
    ctx.own().relapses = 0;
    GO_ON
}

fn share(ctx: &mut Ctx, rotation: &Rotation, nodes: &[&Node]) -> Flow {
    if ctx.ledger().campaign.is_shared {
        return GO_ON;
    }
    // Every pod has had the old CA all along.
    let since = rotation.since.filter(|_| !rotation.is_abandoned || rotation.subject != Subject::ClusterCa);
    let task = CampaignTask::Rotation(RotationTask::Share { since });
    tasks::ask_one_of(ctx, nodes, &task, &Progress::working(Reason::Publishing, "updating the cluster's objects"))
}

pub fn take_shared(ctx: &mut Ctx, concerns: &[String]) {
    let now = ctx.seen.now;
    ctx.own().is_shared = true;
    if let Some(rotation) = &mut ctx.rotation().current {
        rotation.shared_at = Some(now);
        rotation.concerns = concerns.iter().map(|concern| one_line(concern)).collect();
    }
}

fn note_end_of_phase(ctx: &mut Ctx, ended: &Rotation) {
    let now = ctx.seen.now;
    let record = ctx.rotation();
    let Some(rotation) = &mut record.current else { return };
    match (ended.subject, ended.phase) {
        (Subject::ClusterCa, RotationPhase::Trust) | (Subject::ServiceAccountKey, RotationPhase::Sign) => {
            rotation.since = Some(now);
        }
        (_, RotationPhase::Hold) => pass_point_of_no_return(ctx, ended),
        _ => {}
    }
}

fn pass_point_of_no_return(ctx: &mut Ctx, rotation: &Rotation) {
    let record = ctx.rotation();
    if rotation.is_abandoned {
        return;
    }
    if rotation.subject == Subject::Endpoint {
        record.endpoints.insert(rotation.old.id.clone());
    } else {
        record.versions.insert(rotation.subject, rotation.new.version);
    }
    if let Some(name) = authority_name(rotation.subject) {
        ctx.forget_extension(name);
    }
}
