//! Steers evicted pods away from the nodes that are drained next, so that a rollout moves each pod only once.

use kubeturn_api::Task;

use crate::drain::Pod;
use crate::rollout::cluster::Node;
use crate::rollout::decision::Effect;
use crate::rollout::ledger::ClaimStep;
use crate::rollout::snapshot::Snapshot;

/// It goes by the ledger as it is stored. No drain waits for these, since they only save time.
pub fn steer(seen: &Snapshot) -> Vec<Effect> {
    let mut effects = Vec::new();
    for node in &seen.nodes {
        let is_on = is_drained_soon(seen, node);
        if node.is_avoided != is_on {
            effects.push(Effect::Avoid { node: node.name.clone(), is_on });
        }
    }
    effects
}

fn is_drained_soon(seen: &Snapshot, node: &Node) -> bool {
    let ledger = &seen.ledger;
    let Some(claim) = ledger.claim.as_ref().filter(|claim| claim.task == Task::Apply) else { return false };
    // A node's rehearsal is dropped once it has been changed.
    let is_to_restart = ledger.rehearsed(node).is_some_and(|found| !found.restarts.is_empty());
    let has_pods = seen.pods_to_evict.get(&claim.node).is_some_and(|pods| pods.iter().any(Pod::must_leave));
    // The taint outlasts the drain, since a StatefulSet makes its new pod only after the old one has gone.
    let pods_move = (claim.step == ClaimStep::Draining && has_pods) || node.is_avoided;
    is_to_restart && pods_move && node.name != claim.node
}
