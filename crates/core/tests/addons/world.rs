//! Both addons on three workers, with their controllers, for the real decisions to act on.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{Component, EtcdView, Outcome, Report, names};
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::dns::Answer;
use kubeturn_core::addons::objects::{Kind, Request};
use kubeturn_core::addons::view::{Pod, PodState, View};
use kubeturn_core::rollout::{Config, Effect, KubeadmConfig, Ledger, Node, Progress, Snapshot, Workers, decide};
use kubeturn_core::{text, yaml};
use serde_json::{Value, json};

/// A file with this in it passes a rehearsal, and then crashes.
pub const BAD: &str = "192.0.2.66";

pub struct World {
    pub seen: Snapshot,
    pub progress: Progress,
    /// The nodes whose kube-proxy was restarted.
    pub restarted: BTreeSet<String>,
    pub writes: usize,
    /// No query is answered.
    pub drops_packets: bool,
    pods_made: u32,
}

fn view(addon: Addon, file: &str, mut spec: Value) -> View {
    spec["template"] =
        json!({"metadata": {"labels": {}}, "spec": {"containers": [{"name": addon.name(), "resources": {}}]}});
    let metadata = json!({"name": addon.name(), "managedFields": [{"manager": "kubeadm"}]});
    View {
        config_map: json!({"metadata": metadata, "data": {addon.file(): file}}),
        workload: json!({"metadata": metadata, "spec": spec}),
        ..View::default()
    }
}

impl World {
    pub fn new() -> Self {
        let node = |name: &str| Node { name: name.into(), ready_since: Some(Timestamp::UNIX_EPOCH), ..Node::default() };
        let rolling = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}});
        let views = [
            view(Addon::KubeProxy, "mode: iptables\n", json!({"updateStrategy": rolling})),
            view(
                Addon::CoreDns,
                ".:53 {\n    forward . /etc/resolv.conf\n}\n",
                json!({"replicas": 2, "strategy": rolling}),
            ),
        ];
        let endpoint = Some("192.0.2.1:6443".into());
        let seen = Snapshot {
            now: Timestamp::UNIX_EPOCH,
            config: None,
            ledger: Ledger::default(),
            kubeadm: Ok(KubeadmConfig { config: json!({}), published: 0 }),
            nodes: vec![Node { is_control_plane: true, healthy: Component::ALL.into(), endpoint, ..node("cp") }],
            reports: [].into(),
            jobs: Vec::new(),
            survey: None,
            own_node: None,
            workers: Workers {
                nodes: Arc::new(["w1", "w2", "w3"].map(|name| (name.into(), node(name).into())).into()),
                ..Workers::default()
            },
            addons: Addon::ALL.into_iter().zip(views).collect(),
        };
        let mut world = Self {
            seen,
            progress: Progress::ready(""),
            restarted: [].into(),
            writes: 0,
            drops_packets: false,
            pods_made: 0,
        };
        world.run_controllers();
        world
    }

    pub fn view(&mut self, addon: Addon) -> &mut View {
        self.seen.addons.get_mut(&addon).unwrap()
    }

    /// What kubeturn may change, without its label.
    pub fn objects(&self) -> Vec<Value> {
        let describe = |view: &View| {
            let mut spec = view.workload["spec"].clone();
            spec["template"]["metadata"].take();
            json!([view.config_map["data"], spec])
        };
        self.seen.addons.values().map(describe).collect()
    }

    pub fn apply(&mut self, spec: &str) {
        let spec = serde_json::from_value(yaml::parse(spec).unwrap()).unwrap();
        self.seen.config = Some(Config { spec, ..Config::default() });
    }

    pub fn settle(&mut self) -> String {
        (0..900).for_each(|_| self.tick());
        self.progress.reason.clone()
    }

    pub fn run_until(&mut self, message: &str) {
        let reached = (0..900).any(|_| {
            self.tick();
            self.progress.message.contains(message)
        });
        assert!(reached, "never saw {message}; last: {}", self.progress.message);
    }

    /// One pass and one second.
    pub fn tick(&mut self) {
        let stage = self.seen.ledger.addons.stages.get(&Addon::CoreDns).cloned().unwrap_or_default();
        let questions =
            stage.questions(&self.seen.addons[&Addon::CoreDns], &self.seen.ledger.rollout.revision.settings);
        let answer =
            if self.drops_packets { Answer::Silent } else { Answer::Addresses(vec![IpAddr::from([10, 96, 0, 1])]) };
        self.view(Addon::CoreDns).answers = questions.into_iter().map(|question| (question, answer.clone())).collect();
        let decision = decide(&self.seen);
        decision.effect.into_iter().for_each(|effect| self.perform(effect));
        self.progress = decision.progress;
        self.run_controllers();
        self.seen.now += SignedDuration::from_secs(1);
    }

    fn perform(&mut self, effect: Effect) {
        self.writes += 1;
        match effect {
            Effect::Several(all) => all.into_iter().for_each(|effect| self.perform(effect)),
            Effect::SaveLedger(ledger) => self.seen.ledger = *ledger,
            Effect::StartJobs(orders) => {
                let report = Report::new(orders[0].attempt, Outcome::Succeeded, "");
                self.seen.reports.insert("cp".into(), Report { etcd: Some(EtcdView::default()), ..report });
            }
            Effect::Addon(request) => self.send(request),
            other => panic!("no addon needs {other:?}"),
        }
    }

    fn pod(&mut self, node: &str, mark: Option<u64>, state: PodState) -> Pod {
        self.pods_made += 1;
        let ready_since = (state == PodState::Running).then_some(self.seen.now);
        let (name, address) = (format!("pod-{}", self.pods_made), Some(IpAddr::from(self.pods_made.to_be_bytes())));
        Pod { name, node: node.into(), mark, state, ready_since, address, ..Pod::default() }
    }

    fn send(&mut self, request: Request) {
        let addon = |name: &str| if name.ends_with("coredns") { Addon::CoreDns } else { Addon::KubeProxy };
        match request {
            Request::Patch(Kind::ConfigMap, name, patch) => {
                json_patch::merge(&mut self.view(addon(&name)).config_map, &patch);
            }
            Request::Patch(_, name, patch) => json_patch::merge(&mut self.view(addon(&name)).workload, &patch),
            Request::Create(kind, object) => {
                let name = text(&object["metadata"]["name"]).to_owned();
                let mark = text(&object["metadata"]["labels"][names::CHANGE]).parse().ok();
                let state = if addon(&name) == Addon::CoreDns { PodState::Running } else { PodState::Succeeded };
                let pod = Pod { name: name.clone(), ..self.pod(text(&object["spec"]["nodeName"]), mark, state) };
                let view = self.view(addon(&name));
                match kind {
                    Kind::Pod => view.canary = Some(pod),
                    Kind::ProbePod => view.probes.pods.push(pod),
                    Kind::ProbeService => view.probes.services.push((name, "10.96.0.9".into())),
                    _ => view.probes.slices.push(name),
                }
            }
            Request::Delete(kind, name, _) => {
                let view = self.view(addon(&name));
                view.canary.take_if(|pod| pod.name == name);
                view.probes.pods.retain(|pod| pod.name != name);
                view.probes.services.retain(|(known, _)| *known != name || kind != Kind::ProbeService);
                view.probes.slices.retain(|known| *known != name || kind != Kind::ProbeSlice);
                view.pods.retain(|pod| pod.name != name);
            }
        }
    }

    /// The DaemonSet and the Deployment replace one pod a tick.
    fn run_controllers(&mut self) {
        for addon in Addon::ALL {
            let view = self.view(addon);
            let (mark, is_bad) = (view.template_mark(), view.text(addon).unwrap().contains(BAD));
            let (stale, replicas) =
                (view.pods.iter().position(|pod| pod.mark != mark), view.workload["spec"]["replicas"].as_u64());
            if let Some(stale) = stale.filter(|_| view.workload["spec"]["updateStrategy"]["type"] != "OnDelete") {
                view.pods.remove(stale);
            }
            let nodes: Vec<_> = match replicas {
                Some(replicas) => (0..replicas).map(|number| format!("w{number}")).collect(),
                None => self.seen.workers.nodes.keys().cloned().chain(["cp".into()]).collect(),
            };
            self.view(addon).pods.retain(|pod| nodes.contains(&pod.node));
            for node in nodes {
                if self.view(addon).pods.iter().all(|pod| pod.node != node) {
                    let pod = self.pod(&node, mark, if is_bad { PodState::Crashed } else { PodState::Running });
                    self.view(addon).pods.push(pod);
                    self.restarted.extend((addon == Addon::KubeProxy && self.writes > 0).then_some(node));
                }
            }
        }
    }
}
