//! The kubelets: each registers a Node, keeps it up to date and runs one workload pod.

use std::collections::BTreeSet;
use std::sync::Arc;

use kubeturn_api::Component;
use kubeturn_core::drain::{Life, Pod};
use kubeturn_core::rollout::Node;

use crate::{Api, Cluster};

impl Cluster {
    pub(crate) fn register_host(&mut self, index: usize) {
        let (name, endpoint) = (self.hosts[index].name.clone(), Some(format!("192.0.2.{}:6443", index + 1)));
        let taints = ["node-role.kubernetes.io/control-plane=".into()].into();
        register(&mut self.api, Node { name, is_control_plane: true, endpoint, taints, ..Node::default() });
    }

    pub(crate) fn register_worker(&mut self, name: &str) {
        register(&mut self.api, Node { name: name.into(), ..Node::default() });
    }

    pub(crate) fn start_kubelet(&mut self, node: &str) {
        let time = self.time();
        self.api.kubelet_starts.entry(node.into()).or_default().push(time);
        self.api.next_version();
    }

    pub(crate) fn run_kubelets(&mut self) {
        let time = self.time();
        for host in &self.hosts {
            let Some(node) = self.api.nodes.get(&host.name) else { continue };
            let healthy: BTreeSet<_> = Component::ALL.into_iter().filter(|c| host.is_healthy(*c)).collect();
            let (healthy, starting) = (&healthy - &host.unprobed, &healthy & &host.unprobed);
            let is_labelled = node.zone == host.zone
                && node.versions.contains(&host.versions.images.to_string())
                && node.kubelet_version == host.versions.kubelet_text()
                && node.boot == host.boots.to_string()
                && node.static_pods == host.static_pods();
            if node.is_ready() != host.is_up || node.healthy != healthy || node.starting != starting || !is_labelled {
                self.api.edit_node(&host.name, |node| {
                    node.ready_since = host.is_up.then(|| node.ready_since.unwrap_or(time));
                    (node.healthy, node.versions) = (healthy, [host.versions.images.to_string()].into());
                    node.kubelet_version = host.versions.kubelet_text();
                    (node.starting, node.boot) = (starting, host.boots.to_string());
                    node.failing = Component::ALL.into_iter().filter(|c| !host.is_healthy(*c)).collect();
                    node.zone.clone_from(&host.zone);
                    node.static_pods = host.static_pods();
                });
            }
            run_workload(&mut self.api, &host.name, host.is_up);
        }
        for (name, worker) in &self.workers {
            let Some(node) = self.api.nodes.get(name) else { continue };
            let machine = worker.machine.to_string();
            if node.is_ready() != worker.is_up
                || node.labels != (&worker.labels).into()
                || node.machine != machine
                || node.kubelet_version != worker.versions.kubelet_text()
            {
                self.api.edit_node(name, |node| {
                    node.ready_since = worker.is_up.then(|| node.ready_since.unwrap_or(time));
                    (node.zone, node.labels, node.machine) = (worker.zone.clone(), (&worker.labels).into(), machine);
                    node.kubelet_version = worker.versions.kubelet_text();
                });
            }
            run_workload(&mut self.api, name, worker.is_up);
        }
    }
}

fn register(api: &mut Api, node: Node) {
    let version = api.next_version().to_string();
    let node = Node { uid: version.clone(), resource_version: version, ..node };
    api.nodes.entry(node.name.clone()).or_insert(Arc::new(node));
}

/// An evicted pod ends, and a node that is not cordoned gets a new one.
fn run_workload(api: &mut Api, node: &str, is_up: bool) {
    match api.pods.get(node) {
        Some(pod) if pod.life == Life::Terminating && is_up => drop(api.pods.remove(node)),
        None if !api.nodes[node].unschedulable => {
            let (name, uid) = (format!("web-{node}"), api.next_version().to_string());
            api.pods.insert(node.into(), Pod { namespace: "shop".into(), name, uid, ..Pod::default() });
        }
        _ => {}
    }
}
