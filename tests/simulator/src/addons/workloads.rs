//! What Kubernetes does with the addons: the DaemonSet, the Deployment, and the kubelets that run their pods.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::view::{Pod, PodState};
use kubeturn_core::rollout::Node;
use serde_json::{Value, json};

use super::{AddonObjects, AddonPod, mark};
use crate::cluster::START;
use crate::specs::{BAD_ADDRESS, UNUSABLE_ADDRESS};
use crate::{Cluster, Event};

type Nodes = BTreeMap<String, Arc<Node>>;

fn is_up(nodes: &Nodes, pod: &Pod) -> bool {
    nodes.get(&pod.node).is_some_and(|node| node.is_ready())
}

impl Cluster {
    pub(crate) fn run_addons(&mut self) {
        let (now, api) = (self.time(), &mut self.api);
        for objects in api.addons.values_mut().filter(|objects| objects.has_work(&api.nodes)) {
            let objects = Rc::make_mut(objects);
            api.version += 1;
            objects.end_pods(&api.nodes);
            let started = objects.start_pods(&api.nodes, now);
            self.trace.extend(started.into_iter().map(|event| (self.now, event)));
            objects.run_trials(&api.nodes, now);
            match objects.addon {
                Addon::KubeProxy => objects.run_daemon_set(&api.nodes),
                Addon::CoreDns => objects.run_deployment(&api.nodes, now),
            }
            objects.write_status(api.version);
        }
    }
}

impl AddonObjects {
    pub(super) fn start_everywhere(&mut self, nodes: &Nodes) {
        for node in nodes.values().cycle().take(self.wanted_pods(nodes)) {
            self.add_pod(node);
        }
        for own in &mut self.pods {
            (own.pod.state, own.pod.ready_since) = (PodState::Running, Some(START));
        }
        self.write_status(0);
    }

    /// False once every pod is of the present template and has started, and nothing is being tried.
    pub(crate) fn has_work(&self, nodes: &Nodes) -> bool {
        let template = self.template_mark();
        let is_settled = |own: &AddonPod| {
            let has_node = nodes.get(&own.pod.node).is_some_and(|node| node.uid == own.node_uid);
            has_node && own.pod.mark == template && own.pod.state != PodState::Waiting && !own.pod.is_leaving
        };
        !self.pods.iter().all(is_settled)
            || self.pods.len() != self.wanted_pods(nodes)
            || self.workload["status"]["observedGeneration"] != self.workload["metadata"]["generation"]
            || self.canary.is_some()
            || self.probes.pods.iter().any(|pod| pod.state == PodState::Waiting && is_up(nodes, pod))
            || !self.casualties.is_empty()
    }

    fn wanted_pods(&self, nodes: &Nodes) -> usize {
        match self.addon {
            Addon::KubeProxy => nodes.values().filter(|node| node.is_linux()).count(),
            Addon::CoreDns => number(&self.workload["spec"]["replicas"]),
        }
    }

    fn template_mark(&self) -> Option<u64> {
        mark(&self.workload["spec"]["template"]["metadata"])
    }

    pub(crate) fn pod_spec(&self) -> &Value {
        &self.workload["spec"]["template"]["spec"]
    }

    fn add_pod(&mut self, node: &Node) {
        let metadata = self.workload["spec"]["template"]["metadata"].clone();
        let pod = self.make_pod(&metadata, &node.name);
        self.pods.push(AddonPod {
            pod,
            file: self.file().into(),
            spec: self.pod_spec().clone(),
            node_uid: node.uid.clone(),
        });
    }

    pub(crate) fn is_bad(&self) -> bool {
        self.file().contains(BAD_ADDRESS) || self.pod_spec().to_string().contains(BAD_ADDRESS)
    }

    /// A pod that was deleted goes once its kubelet has stopped it, and any pod goes with its Node.
    fn end_pods(&mut self, nodes: &Nodes) {
        let is_bad = self.is_bad();
        for own in self.pods.extract_if(.., |own| own.pod.is_leaving && is_up(nodes, &own.pod)) {
            if is_bad && own.pod.state == PodState::Running {
                self.casualties.insert(own.node_uid);
            }
        }
        let has_node = |uid: &String| nodes.values().any(|node| node.uid == *uid && node.is_linux());
        self.pods.retain(|own| has_node(&own.node_uid));
        self.casualties.retain(|uid| is_bad && has_node(uid));
        self.canary.take_if(|own| own.pod.is_leaving);
    }

    /// A pod reads the file once, as it starts.
    fn start_pods(&mut self, nodes: &Nodes, now: Timestamp) -> Vec<Event> {
        let (file, mut events) = (self.file().to_owned(), Vec::new());
        for own in self.pods.iter_mut().filter(|own| own.pod.state == PodState::Waiting && is_up(nodes, &own.pod)) {
            own.file.clone_from(&file);
            let crashes = own.has(BAD_ADDRESS) || own.has(UNUSABLE_ADDRESS);
            start(&mut own.pod, crashes, now);
            events.push(Event::PodStarted { addon: self.addon, node: own.pod.node.clone(), crashes });
        }
        events
    }

    /// The canary, and the pods that try a Service.
    fn run_trials(&mut self, nodes: &Nodes, now: Timestamp) {
        if let Some(canary) = self.canary.as_mut().filter(|own| own.pod.state == PodState::Waiting) {
            let crashes = canary.has(UNUSABLE_ADDRESS);
            start(&mut canary.pod, crashes, now);
            // kube-proxy's canary only validates its file.
            if self.addon == Addon::KubeProxy && !crashes {
                canary.pod.state = PodState::Succeeded;
            }
        }
        for probe in self.probes.pods.iter_mut().filter(|pod| pod.state == PodState::Waiting && is_up(nodes, pod)) {
            if self.pods.iter().any(|own| own.pod.node == probe.node && own.pod.state == PodState::Running) {
                probe.state = PodState::Succeeded;
            } else {
                (probe.state, probe.words) = (PodState::Crashed, "error: the Service does not answer".into());
            }
        }
    }

    /// One pod on each Linux node. Unless it is told to wait for deletions, it replaces old ones one at a time.
    fn run_daemon_set(&mut self, nodes: &Nodes) {
        for node in nodes.values().filter(|node| node.is_linux()) {
            if self.pods.iter().all(|own| own.pod.node != node.name) {
                self.add_pod(node);
            }
        }
        if self.workload["spec"]["updateStrategy"]["type"] == "OnDelete" {
            return;
        }
        let template = self.template_mark();
        let mut pods: Vec<_> = self.pods.iter_mut().map(|own| &mut own.pod).filter(|pod| is_up(nodes, pod)).collect();
        let all_run = pods.iter().all(|pod| pod.state == PodState::Running && !pod.is_leaving);
        if let Some(old) =
            pods.iter_mut().find(|pod| pod.mark != template && (all_run || pod.state != PodState::Running))
        {
            old.is_leaving = true;
        }
    }

    /// It may add one pod too many, and ends an old one only while enough others are available.
    fn run_deployment(&mut self, nodes: &Nodes, now: Timestamp) {
        let (template, wanted) = (self.template_mark(), self.wanted_pods(nodes));
        let new = self.pods.iter().filter(|own| own.pod.mark == template).count();
        if new > wanted {
            let last = self.pods.iter().rposition(|own| own.pod.mark == template);
            self.pods.remove(last.unwrap_or(0));
        } else if new < wanted && self.pods.len() <= wanted {
            let load = |node: &&Arc<Node>| self.pods.iter().filter(|own| own.pod.node == node.name).count();
            let has_room = |node: &Node| {
                let mut there = self.pods.iter().filter(|own| own.pod.node == node.name);
                there.all(|own| !keeps_apart(&own.spec) && !keeps_apart(self.pod_spec()))
            };
            let fit = nodes.values().filter(|node| node.is_ready() && node.is_linux() && has_room(node));
            if let Some(node) = fit.min_by_key(load) {
                self.add_pod(node);
            }
        }

        let spec = &self.workload["spec"];
        let least = wanted.saturating_sub(number(&spec["strategy"]["rollingUpdate"]["maxUnavailable"]));
        let min_ready = SignedDuration::from_secs(spec["minReadySeconds"].as_i64().unwrap_or(0));
        let is_available = |pod: &Pod| {
            !pod.is_leaving && is_up(nodes, pod) && pod.ready_since.is_some_and(|since| now >= since + min_ready)
        };
        let can_spare_one = self.pods.iter().filter(|own| is_available(&own.pod)).count() > least;
        let mut old =
            self.pods.iter_mut().map(|own| &mut own.pod).filter(|pod| pod.mark != template && !pod.is_leaving);
        if let Some(pod) = old.find(|pod| can_spare_one || pod.state != PodState::Running) {
            pod.is_leaving = true;
        }
    }

    fn write_status(&mut self, version: u64) {
        let template = self.template_mark();
        let mut status = json!({"observedGeneration": self.workload["metadata"]["generation"]});
        if self.addon == Addon::KubeProxy {
            status["currentNumberScheduled"] = self.pods.len().into();
            status["updatedNumberScheduled"] = self.pods.iter().filter(|own| own.pod.mark == template).count().into();
        }
        let count = self.pods.len();
        if self.addon == Addon::KubeProxy {
            let ready = self.pods.iter().filter(|own| own.pod.ready_since.is_some()).count();
            (status["desiredNumberScheduled"], status["numberAvailable"]) = (count.into(), ready.into());
        } else {
            for field in ["replicas", "updatedReplicas", "availableReplicas"] {
                status[field] = self.workload["spec"]["replicas"].clone();
            }
        }
        if self.workload["status"] != status {
            self.workload["status"] = status;
            self.workload["metadata"]["resourceVersion"] = version.to_string().into();
        }
    }
}

impl AddonPod {
    fn has(&self, address: &str) -> bool {
        self.file.contains(address) || self.spec.to_string().contains(address)
    }
}

fn keeps_apart(spec: &Value) -> bool {
    spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].is_array()
}

fn start(pod: &mut Pod, crashes: bool, now: Timestamp) {
    if crashes {
        (pod.state, pod.words) = (PodState::Crashed, "cannot use the address".into());
    } else {
        (pod.state, pod.ready_since) = (PodState::Running, Some(now));
    }
}

fn number(value: &Value) -> usize {
    value.as_u64().and_then(|number| number.try_into().ok()).unwrap_or(0)
}
