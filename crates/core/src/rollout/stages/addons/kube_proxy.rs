//! kube-proxy restarts on one node and then in batches. It has no probes and its old rules outlive it, so each new
//! process must program a Service that was made after the old one had gone.

use std::net::SocketAddr;

use kubeturn_api::Component;

use super::{Next, Stage, request};
use crate::addons::kube_proxy::health_port;
use crate::addons::objects::{self, Kind, Request};
use crate::addons::view::{PodState, View};
use crate::rollout::cluster::Node;
use crate::rollout::ledger::{AddonChange, AddonStep};
use crate::rollout::shared::first_few;

/// Each node in hand costs a request in every reconcile.
const LARGEST_BATCH: usize = 50;

pub(super) fn restart(ctx: &mut Stage, view: &View, change: &mut AddonChange) -> Next {
    let probing = if change.step == AddonStep::Probing { Some(change.attempt) } else { None };
    delete_probes(ctx, view, probing);
    let next = if change.batch.is_empty() { next_batch(ctx, view, change) } else { restart_batch(ctx, view, change) };
    match next {
        Next::Stay(doing) if ctx.seen.now >= change.deadline() => Next::Failed(format!("time ran out while {doing}")),
        next => next,
    }
}

/// Workers first, and the controller's own node last. A node that is down is left to the DaemonSet.
fn next_batch(ctx: &mut Stage, view: &View, change: &mut AddonChange) -> Next {
    let seen = ctx.seen;
    if !view.is_observed() {
        return Next::Stay("waiting for the controller manager to see the DaemonSet".into());
    }
    let stale = view.pods.iter().filter(|pod| change.must_restart(pod.mark) && !pod.is_leaving);
    let mut nodes: Vec<_> = stale.filter_map(|pod| seen.any_node(&pod.node)).filter(|node| node.is_ready()).collect();
    nodes.sort_by_key(|node| {
        (seen.own_node.as_ref() == Some(&node.name), node.is_control_plane, &node.zone, &node.name)
    });
    let Some(first) = nodes.first() else { return Next::Go(AddonStep::Closing) };

    let is_canary = !change.is_proven && change.undo.is_none();
    let size = if is_canary || first.is_control_plane {
        1
    } else {
        change.policy.max_unavailable.of(seen.workers.nodes.len()).min(LARGEST_BATCH)
    };
    let alike = nodes.iter().filter(|node| node.is_control_plane == first.is_control_plane && node.zone == first.zone);
    change.batch = alike.take(size).map(|node| node.name.clone()).collect();
    change.attempt = ctx.next_attempt();
    Next::Go(AddonStep::Restarting)
}

fn restart_batch(ctx: &mut Stage, view: &View, change: &mut AddonChange) -> Next {
    let seen = ctx.seen;
    if change.batch.iter().any(|name| seen.any_node(name).is_none()) {
        // A node that has left the cluster says nothing about the change.
        change.batch.retain(|name| seen.any_node(name).is_some());
        change.attempt = ctx.next_attempt();
        return Next::Go(AddonStep::Restarting);
    }
    if let Some(down) = change.batch.iter().find(|name| !seen.any_node(name).is_some_and(Node::is_ready)) {
        return Next::Failed(format!("{down} is no longer Ready"));
    }
    let (mut waiting, mut trouble) = (Vec::new(), String::new());
    for node in &change.batch {
        let on_node = view.pods.iter().filter(|pod| pod.node == *node);
        let (stale, new): (Vec<_>, Vec<_>) = on_node.partition(|pod| change.must_restart(pod.mark));
        for pod in stale.iter().filter(|pod| !pod.is_leaving) {
            request(ctx, Request::Delete(Kind::Pod, pod.name.clone(), Some(pod.uid.clone())));
        }
        match new.first() {
            Some(pod) if pod.state == PodState::Crashed => {
                return Next::Failed(format!("on {node} it exited: {}", pod.last_words()));
            }
            Some(pod) if pod.state == PodState::Running && stale.is_empty() => continue,
            Some(pod) if !pod.words.is_empty() => trouble = format!(": {}", pod.words),
            _ => {}
        }
        waiting.push(node);
    }
    if !waiting.is_empty() {
        Next::Stay(format!("restarting on {}{trouble}", first_few(waiting)))
    } else if change.step == AddonStep::Probing {
        probe(ctx, view, change)
    } else {
        Next::Go(AddonStep::Probing)
    }
}

/// Makes a Service in front of the API servers, and has a pod on each node of the batch connect to it.
fn probe(ctx: &mut Stage, view: &View, change: &mut AddonChange) -> Next {
    let (seen, attempt) = (ctx.seen, change.attempt);
    let name = objects::probe_name(attempt);
    let trying = Next::Stay(format!("trying a new Service on {}", first_few(&change.batch)));
    if !view.probes.slices.contains(&name) {
        let healthy = seen.control_plane().filter(|node| !seen.down(node).contains(&Component::ApiServer));
        let servers: Vec<SocketAddr> = healthy.filter_map(|node| node.endpoint.as_ref()?.parse().ok()).collect();
        if !servers.is_empty() {
            request(ctx, Request::Create(Kind::ProbeSlice, objects::probe_slice(attempt, &servers)));
        }
        return trying;
    }
    let Some((_, address)) = view.probes.services.iter().find(|(known, _)| *known == name) else {
        request(ctx, Request::Create(Kind::ProbeService, objects::probe_service(attempt)));
        return trying;
    };
    let (mut passed, mut untried) = (0, 0);
    for (index, node) in change.batch.iter().enumerate() {
        let Some(pod) = view.probes.pods.iter().find(|pod| pod.mark == Some(attempt) && pod.node == *node) else {
            let pod = objects::probe_pod(attempt, index, node, address, health_port(change.target()));
            request(ctx, Request::Create(Kind::ProbePod, pod));
            continue;
        };
        match pod.state {
            PodState::Succeeded => passed += 1,
            // A full node has no room for the probe. If it was the canary, the next node is one too.
            PodState::Rejected => untried += 1,
            PodState::Crashed => {
                return Next::Failed(format!("on {node} {}", pod.last_words().trim_start_matches("error: ")));
            }
            PodState::Waiting | PodState::Running => {}
        }
    }
    // Only a Service made after the first sync shows that it keeps up with changes.
    if passed > 0 && !change.is_proven && change.undo.is_none() && !change.has_synced {
        change.has_synced = true;
        change.attempt = ctx.next_attempt();
        return Next::Go(AddonStep::Probing);
    }
    let has_lasted = change.is_proven || seen.now >= change.since + change.policy.min_ready;
    if passed + untried < change.batch.len() || !has_lasted {
        return trying;
    }
    change.is_proven |= passed > 0;
    change.batch.clear();
    Next::Go(AddonStep::Restarting)
}

/// Deletes the probes of every attempt but the one to `keep`, and returns whether there are any.
pub(super) fn delete_probes(ctx: &mut Stage, view: &View, keep: Option<u64>) -> bool {
    let (probes, kept_name) = (&view.probes, keep.map(objects::probe_name));
    let pods = probes.pods.iter().filter(|pod| pod.mark != keep && !pod.is_leaving);
    let mut left: Vec<_> = pods.map(|pod| (Kind::ProbePod, &pod.name)).collect();
    let services = probes.services.iter().map(|(name, _)| (Kind::ProbeService, name));
    let slices = probes.slices.iter().map(|name| (Kind::ProbeSlice, name));
    left.extend(services.chain(slices).filter(|(_, name)| Some(*name) != kept_name.as_ref()));
    for &(kind, name) in &left {
        request(ctx, Request::Delete(kind, name.clone(), None));
    }
    !left.is_empty()
}
