//! The first phase of a key's rotation: one node makes the new key, and seals it to every control-plane node.

use kubeturn_api::{CampaignTask, NewKey, RotationPhase, RotationState, RotationTask, SealedKey};

use super::phases;
use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::campaigns::{passes, tasks};
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, Progress};
use crate::rollout::ledger::Rotation;
use crate::rollout::reason::Reason;

/// For when every node has answered the roll call.
pub fn ask(ctx: &mut Ctx, rotation: &Rotation, states: &[(&Node, &RotationState)]) -> Flow {
    let (subject, version) = (rotation.subject, rotation.new.version);
    let signers = || states.iter().map(|(node, state)| (node, state.trusted.first()));
    let first = signers().find_map(|(_, signer)| signer);

    // The nodes may be ahead of a ledger that was lost. A key beside the new one may also be the user's own, of which
    // they have no private half.
    let is_halfway = |state: &RotationState| {
        let place = state.trusted.iter().position(|trusted| trusted.version == version);
        place.is_some_and(|place| place > 0 || state.holds.len() > 1)
    };
    let mut makers: Vec<_> = states.iter().filter(|(_, state)| is_halfway(state)).map(|(node, _)| *node).collect();
    if let Some(first) = first.filter(|first| first.version >= version && makers.is_empty()) {
        let record = ctx.rotation();
        record.versions.insert(subject, first.version);
        record.current = None;
        passes::forget_phase(ctx);
        return Progress::working(Reason::Planning, format!("the {} has that version", subject.noun())).wait();
    }
    if makers.is_empty() {
        if let Some((node, why)) = states.iter().find_map(|(node, state)| Some((node, state.obstacle.as_ref()?))) {
            return passes::stall(ctx, &node.name, Reason::Refused, why);
        }
        if let Some((node, _)) = signers().find(|(_, signer)| *signer != first) {
            let why = format!("{}: it has another {} than {}", subject.field(), subject.noun(), states[0].0.name);
            return passes::stall(ctx, &node.name, Reason::Refused, &why);
        }
        makers = states.iter().map(|(node, _)| *node).collect();
    }
    let recipients = states.iter().map(|(_, state)| state.public_key.clone()).collect();
    let task = CampaignTask::Rotation(RotationTask::Generate { version, recipients });
    let progress = Progress::working(Reason::Generating, format!("making a key of version {version}"));
    tasks::ask_one_of(ctx, &makers, &task, &progress)
}

pub fn take_new_key(ctx: &mut Ctx, made: &NewKey, sealed: &[SealedKey]) {
    let current = ctx.rotation().current.as_mut();
    let Some(rotation) = current.filter(|rotation| rotation.phase == RotationPhase::Generate) else { return };
    rotation.new.clone_from(&made.new);
    rotation.old.clone_from(&made.old);
    rotation.cross.clone_from(&made.cross);
    rotation.was_used = made.was_there;
    rotation.sealed = sealed.to_vec();
    if let Some(next) = phases::after(rotation.subject, rotation.phase) {
        phases::enter(ctx, next);
    }
}
