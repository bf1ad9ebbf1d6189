//! kube-proxy restarts on one node and then in batches. It has no probes and its old rules outlive it, so each new
//! process must program a Service that was made after the old one had gone.

use std::net::SocketAddr;

use super::change::Next;
use super::{Change, Step};
use crate::addons::kube_proxy::health_port;
use crate::addons::objects::{self, Kind, Request};
use crate::addons::view::{Pod, PodState, View};
use crate::rollout::workers::some;
use crate::rollout::{Node, Pass};

/// Each node in hand costs a request on every pass.
const LARGEST_BATCH: usize = 50;

impl Change {
    fn is_stale(&self, pod: &Pod) -> bool {
        (pod.mark == Some(self.mark)) == self.undo.is_some()
    }
}

impl Pass<'_> {
    pub(super) fn restart_kube_proxy(&mut self, view: &View, change: &mut Change) -> Next {
        self.sweep_probes(view, (change.step == Step::Probing).then_some(change.attempt));
        let next =
            if change.batch.is_empty() { self.next_batch(view, change) } else { self.restart_batch(view, change) };
        match next {
            Next::Stay(doing) if self.seen.now >= change.since + change.policy.node_timeout => {
                Next::Failed(format!("time ran out while {doing}"))
            }
            next => next,
        }
    }

    fn restart_batch(&mut self, view: &View, change: &mut Change) -> Next {
        let seen = self.seen;
        if change.batch.iter().any(|name| seen.any_node(name).is_none()) {
            // A node that has left the cluster says nothing about the change.
            change.batch.retain(|name| seen.any_node(name).is_some());
            change.attempt = self.ledger.next_attempt(seen.now);
            return Next::Go(Step::Restarting);
        }
        let is_up = |name: &String| seen.any_node(name).is_some_and(Node::is_ready);
        if let Some(down) = change.batch.iter().find(|name| !is_up(name)) {
            return Next::Failed(format!("{down} is no longer Ready"));
        }
        let (mut waiting, mut trouble) = (Vec::new(), String::new());
        for node in &change.batch {
            let (stale, new): (Vec<_>, Vec<_>) =
                view.pods.iter().filter(|pod| pod.node == *node).partition(|pod| change.is_stale(pod));
            for pod in stale.iter().filter(|pod| !pod.is_leaving) {
                self.request(Request::Delete(Kind::Pod, pod.name.clone(), Some(pod.uid.clone())));
            }
            match new.first() {
                Some(pod) if pod.state == PodState::Crashed => {
                    return Next::Failed(format!("on {node} it exited: {}", pod.last_words()));
                }
                Some(pod) if pod.state == PodState::Running && stale.is_empty() => {}
                pod => {
                    waiting.push(node);
                    trouble = pod.filter(|pod| !pod.words.is_empty()).map_or(trouble, |pod| format!(": {}", pod.words));
                }
            }
        }
        match change.step {
            _ if !waiting.is_empty() => Next::Stay(format!("restarting on {}{trouble}", some(waiting))),
            Step::Probing => self.probe(view, change),
            _ => Next::Go(Step::Probing),
        }
    }

    /// Workers first, and the controller's own node last. A node that is down is left to the DaemonSet.
    fn next_batch(&mut self, view: &View, change: &mut Change) -> Next {
        let seen = self.seen;
        if !view.is_observed() {
            return Next::Stay("waiting for the controller manager to see the DaemonSet".into());
        }
        let stale = view
            .pods
            .iter()
            .filter(|pod| change.is_stale(pod) && !pod.is_leaving)
            .filter_map(|pod| seen.any_node(&pod.node));
        let mut nodes: Vec<_> = stale.filter(|node| node.is_ready()).collect();
        nodes.sort_by_key(|node| {
            (seen.own_node.as_ref() == Some(&node.name), node.is_control_plane, &node.zone, &node.name)
        });
        let Some(first) = nodes.first() else { return Next::Go(Step::Closing) };
        let size = match change.policy.max_unavailable.of(seen.workers.nodes.len()).min(LARGEST_BATCH) {
            _ if first.is_control_plane || !(change.is_proven || change.undo.is_some()) => 1,
            size => size,
        };
        let alike =
            nodes.iter().filter(|node| node.is_control_plane == first.is_control_plane && node.zone == first.zone);
        change.batch = alike.take(size).map(|node| node.name.clone()).collect();
        change.attempt = self.ledger.next_attempt(seen.now);
        Next::Go(Step::Restarting)
    }

    fn probe(&mut self, view: &View, change: &mut Change) -> Next {
        let (name, attempt) = (objects::probe_name(change.attempt), change.attempt);
        let doing = Next::Stay(format!("trying a new Service on {}", some(&change.batch)));
        if !view.probes.slices.contains(&name) {
            let healthy = self
                .seen
                .control_plane()
                .filter(|node| !self.seen.down(node).contains(&kubeturn_api::Component::ApiServer));
            let servers: Vec<SocketAddr> = healthy.filter_map(|node| node.endpoint.as_ref()?.parse().ok()).collect();
            if !servers.is_empty() {
                self.request(Request::Create(Kind::ProbeSlice, objects::probe_slice(attempt, &servers)));
            }
            return doing;
        }
        let Some((_, address)) = view.probes.services.iter().find(|(known, _)| *known == name) else {
            self.request(Request::Create(Kind::ProbeService, objects::probe_service(attempt)));
            return doing;
        };
        let (mut passed, mut untried) = (0, 0);
        for (index, node) in change.batch.iter().enumerate() {
            let pod = view.probes.pods.iter().find(|pod| pod.mark == Some(attempt) && pod.node == *node);
            match pod.map(|pod| (pod.state, pod)) {
                None => {
                    let pod = objects::probe_pod(attempt, index, node, address, health_port(change.target()));
                    self.request(Request::Create(Kind::ProbePod, pod));
                }
                Some((PodState::Succeeded, _)) => passed += 1,
                // A full node has no room for the probe. If it was the canary, the next node is one too.
                Some((PodState::Rejected, _)) => untried += 1,
                Some((PodState::Crashed, pod)) => {
                    return Next::Failed(format!("on {node} {}", pod.last_words().trim_start_matches("error: ")));
                }
                Some(_) => {}
            }
        }
        // Only a Service made after the first sync shows that it keeps up with changes.
        if passed > 0 && !change.is_proven && change.undo.is_none() && !std::mem::replace(&mut change.has_synced, true)
        {
            change.attempt = self.ledger.next_attempt(self.seen.now);
            return Next::Go(Step::Probing);
        }
        let has_lasted = change.is_proven || self.seen.now >= change.since + change.policy.min_ready;
        if passed + untried < change.batch.len() || !has_lasted {
            return doing;
        }
        change.is_proven |= passed > 0;
        change.batch.clear();
        Next::Go(Step::Restarting)
    }

    /// Deletes the probes of every attempt but one, and returns whether there are any.
    pub(super) fn sweep_probes(&mut self, view: &View, wanted: Option<u64>) -> bool {
        let (probes, name) = (&view.probes, wanted.map(objects::probe_name));
        let pods = probes
            .pods
            .iter()
            .filter(|pod| pod.mark != wanted && !pod.is_leaving)
            .map(|pod| (Kind::ProbePod, &pod.name));
        let services = probes.services.iter().map(|(name, _)| (Kind::ProbeService, name));
        let others = services.chain(probes.slices.iter().map(|name| (Kind::ProbeSlice, name)));
        let left: Vec<_> = pods.chain(others.filter(|(_, known)| Some(*known) != name.as_ref())).collect();
        for (kind, name) in &left {
            self.request(Request::Delete(*kind, (*name).clone(), None));
        }
        !left.is_empty()
    }
}
