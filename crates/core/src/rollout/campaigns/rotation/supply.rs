//! Gets the private key that is to sign to the control-plane nodes that lack it.

use kubeturn_api::{CampaignTask, RotationPhase, RotationState, RotationTask, SealedKey, Subject};

use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::campaigns::{passes, tasks};
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::Rotation;
use crate::rollout::reason::Reason;

pub fn take_state(rotation: &mut Rotation, uid: &str, state: &RotationState) {
    rotation.sealed.retain(|key| key.recipient != state.public_key || !state.holds.contains(&key.name));
    rotation.states.insert(uid.into(), state.clone());
}

pub fn take_sealed(ctx: &mut Ctx, sealed: &[SealedKey]) {
    if let Some(rotation) = &mut ctx.rotation().current {
        rotation.sealed.extend(sealed.iter().cloned());
    }
}

/// Whether the node has the key, or can open a copy.
fn can_get(rotation: &Rotation, node: &Node) -> bool {
    let (Some(state), (goal, _)) = (rotation.states.get(&node.uid), rotation.goal_and_other()) else { return false };
    state.holds.contains(&goal.id)
        || rotation.sealed.iter().any(|copy| copy.name == goal.id && copy.recipient == state.public_key)
}

/// Goes on once every pending node that is up can get it.
pub fn give_key(ctx: &mut Ctx, pending: &[&Node]) -> Flow {
    let has_key =
        |rotation: &Rotation| rotation.subject != Subject::Endpoint && rotation.phase > RotationPhase::Generate;
    let Some(rotation) = ctx.ledger().rotation.current.clone().filter(has_key) else { return GO_ON };
    let lacking: Vec<_> = pending.iter().filter(|node| node.is_ready() && !can_get(&rotation, node)).collect();
    let Some(first) = lacking.first() else { return GO_ON };

    let up: Vec<_> = ctx.seen.control_plane().filter(|node| node.is_ready()).collect();
    let unknown: Vec<_> = up.iter().copied().filter(|node| !rotation.states.contains_key(&node.uid)).collect();
    tasks::ask_what_runs(ctx, &unknown)?;
    let sources: Vec<_> = up.into_iter().filter(|node| can_get(&rotation, node)).collect();
    if sources.is_empty() {
        tasks::await_ready_nodes(ctx)?;
        return stall_without_key(ctx, &rotation, &first.name);
    }
    let states = lacking.iter().filter_map(|node| rotation.states.get(&node.uid));
    let task = RotationTask::Seal(states.map(|state| state.public_key.clone()).collect());
    let progress = Progress::working(Reason::Sealing, "sealing the key for the nodes that lack it");
    tasks::ask_one_of(ctx, &sources, &CampaignTask::Rotation(task), &progress)
}

fn stall_without_key(ctx: &mut Ctx, rotation: &Rotation, node: &str) -> Flow {
    // So that a retry asks again.
    if let Some(current) = &mut ctx.rotation().current {
        current.states.clear();
    }
    let (field, noun) = (rotation.subject.field(), rotation.subject.noun());
    let why = if rotation.is_abandoned {
        format!("no control-plane node has the private key of the old {noun}. Set {field} again")
    } else {
        format!("no control-plane node has the private key of the new {noun}. Take {field} back")
    };
    passes::stall(ctx, node, Reason::KeyMissing, &why)
}
