//! Builds one reconcile's snapshot.

use std::collections::BTreeMap;
use std::sync::Arc;

use kubeturn_api::{Component, ObjectRef};
use kubeturn_core::drain::{Pod, Refusal};
use kubeturn_core::rollout::campaigns::Campaign;
use kubeturn_core::rollout::{self, Config, KubeadmConfig, Ledger, Node, Read, Snapshot, Workers};
use kubeturn_core::surroundings::admission;
use serde_json::json;

use super::{Controller, Reconcile, addons};
use crate::{Api, Cluster, Faults, Misread, specs};

/// The kinds of object that a reconcile reads afresh.
pub(crate) const KINDS: [&str; 8] =
    ["ledger", "ConfigMaps", "addons", "ClusterConfig", "Nodes", "Jobs", "NodeStates", "pods"];

/// The cluster as one reconcile finds it.
pub(crate) struct Reading<'a> {
    pub cluster: &'a Cluster,
    /// One kind comes from this past state of the API.
    pub stale: Option<(&'a str, &'a Api)>,
    pub misread: Option<Misread>,
    pub faults: &'a Faults,
}

impl Controller {
    /// The error is a failed read that leaves nothing to decide on.
    pub(crate) fn reconcile(&mut self, reading: &Reading, campaigns: &[&dyn Campaign]) -> Result<Reconcile, Misread> {
        if let Some(misread) = reading.misread.filter(|misread| misread.blinds_for().is_some()) {
            return Err(misread);
        }
        // The ledger is read first, so it is never newer than the objects that its attempts fence.
        let (for_ledger, config_maps) =
            (reading.api(&["ledger", "ConfigMaps", "addons"]), reading.api(&["ConfigMaps"]));
        let (ledger, resource) = (&for_ledger.ledger, reading.api(&["ClusterConfig"]).resource.clone());
        let planes = reading.api(&["Nodes"]).nodes.values().filter(|node| node.is_control_plane);
        let nodes: Vec<_> = planes.map(|node| self.probe(reading, node)).collect();

        let mut node_states = reading.api(&["NodeStates"]).node_states.clone();
        let claimed = ledger.claim.as_ref().map(|claim| &claim.node);
        node_states.retain(|name, _| nodes.iter().any(|node| node.name == *name) || Some(name) == claimed);
        let mut pods_to_evict = BTreeMap::new();
        for name in ledger.draining_nodes() {
            pods_to_evict.insert(name.clone(), reading.pods_to_evict(name));
        }
        let mut seen = Snapshot {
            now: reading.cluster.time(),
            config: resource.as_ref().map(|resource| Config {
                unavailable: reading.first_unavailable(&resource.config.spec.rollout.wait_for),
                ..resource.config.clone()
            }),
            ledger: Ledger::clone(ledger),
            kubeadm: Ok(KubeadmConfig::clone(&config_maps.kubeadm)),
            nodes,
            reports: node_states
                .iter()
                .filter_map(|(name, state)| Some((name.clone(), state.report.clone()?)))
                .collect(),
            jobs: reading.api(&["Jobs"]).list_jobs(false).collect(),
            pods_to_evict,
            own_node: self.own_node.clone(),
            workers: self.workers(reading, &config_maps.kubelet),
            addons: BTreeMap::new(),
            admission: None,
            floating_address: reading.faults.floating_address.clone(),
            certificates: reading.cluster.api.certificates(ledger),
            failed_reads: BTreeMap::new(),
        };
        if rollout::needs_dry_run(&seen) {
            seen.admission = reading.admission();
        }
        seen.addons = addons::read(reading, &seen, resource.as_ref().map(|resource| &resource.settings));
        if let Some(read) = reading.failed_read() {
            leave_out(&mut seen, read);
        }
        Ok(Reconcile {
            decision: rollout::decide_with(&seen, campaigns),
            seen,
            ledger_version: for_ledger.ledger_version,
            kubeadm_version: config_maps.kubeadm_version,
            kubelet_version: config_maps.kubelet_version,
            resource,
            node_states,
        })
    }

    fn probe(&mut self, reading: &Reading, node: &Node) -> Node {
        if reading.answers_probe(node) {
            self.unanswered_since.remove(&node.name);
        } else {
            self.unanswered_since.entry(node.name.clone()).or_insert(reading.cluster.time());
        }
        Node { unanswered_since: self.unanswered_since.get(&node.name).copied(), ..node.clone() }
    }

    fn workers(&self, reading: &Reading, config: &KubeadmConfig) -> Workers {
        Workers {
            nodes: Arc::clone(&self.watches.nodes),
            states: Arc::clone(&self.watches.states),
            jobs: self.watches.jobs.clone(),
            kubelet_starts: reading.cluster.api.kubelet_starts.clone(),
            config: Some(config.clone()),
        }
    }
}

/// Makes the snapshot what it would be had this read failed. One that the reconcile does not make cannot fail.
fn leave_out(seen: &mut Snapshot, read: Read) {
    let was_made = match &read {
        Read::References => seen.config.is_some(),
        Read::Workers => {
            seen.workers = Workers { config: seen.workers.config.take(), ..Workers::default() };
            true
        }
        Read::Addon(addon) => seen.addons.remove(addon).is_some(),
        Read::Pods(node) => seen.pods_to_evict.remove(node).is_some(),
        Read::FloatingAddress => seen.floating_address.take().is_some(),
    };
    if was_made {
        seen.failed_reads.insert(read, "cannot read it: it is forbidden".into());
    }
}

impl Reading<'_> {
    fn failed_read(&self) -> Option<Read> {
        match self.misread {
            Some(Misread::NoWorkers) => Some(Read::Workers),
            Some(Misread::NoAddon(addon)) => Some(Read::Addon(addon)),
            _ => self.faults.lasting_failed_read.clone(),
        }
    }

    /// The past state if one of these kinds is stale, and otherwise the present one.
    pub(super) fn api(&self, kinds: &[&str]) -> &Api {
        self.stale.filter(|(kind, _)| kinds.contains(kind)).map_or(&self.cluster.api, |(_, past)| past)
    }

    /// The controller asks each API server itself, so that answer is never stale.
    fn answers_probe(&self, node: &Node) -> bool {
        self.cluster.hosts.iter().enumerate().any(|(index, host)| {
            host.name == node.name
                && host.is_healthy(Component::ApiServer)
                && self.misread != Some(Misread::SlowServer(index))
                && !self.faults.unreachable_servers.contains(&index)
        })
    }

    /// Lists a node's pods and tries their evictions as a dry run.
    fn pods_to_evict(&self, node: &str) -> Vec<Pod> {
        let api = self.api(&["pods"]);
        let pod = api.pods.get(node);
        let refusal = if self.faults.evictions_hang {
            Some(Refusal::Failed("the API gave no answer".into()))
        } else {
            api.refuses_eviction(node).then(|| Refusal::NotYet("the disruption budget web needs 2 healthy pods".into()))
        };
        pod.map(|pod| Pod { refusal, ..pod.clone() }).into_iter().collect()
    }

    fn admission(&self) -> Option<admission::Refusal> {
        let is_cordoned = |name: &String| self.cluster.api.nodes[name].unschedulable;
        if self.faults.webhook_pinned_to.as_ref().is_some_and(is_cordoned) {
            return Some(admission::Refusal::Undecided("failed calling webhook policy.example.com".into()));
        }
        self.faults.policy_denies.then(|| admission::Refusal::Denied("no-privileged-pods denied the request".into()))
    }

    fn first_unavailable(&self, objects: &[ObjectRef]) -> Option<String> {
        objects.iter().find_map(|object| {
            let why = match self.cluster.api.awaited_pods {
                Some(available) if object.name == specs::AWAITED => rollout::unavailability(&json!({
                    "apiVersion": "apps/v1",
                    "kind": "Deployment",
                    "spec": {"replicas": 2},
                    "status": {"availableReplicas": available},
                }))?,
                _ => "does not exist".into(),
            };
            Some(format!("{object} {why}"))
        })
    }
}
