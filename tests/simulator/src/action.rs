//! What people and accidents do to a cluster.

use std::rc::Rc;

use kubeturn_api::{ClusterConfigSpec, Duration, Keyring, RotationSettings};
use kubeturn_core::rollout::Config;
use serde_json::json;

use crate::{Cluster, Event, Host, Worker, specs};

/// Control-plane hosts are given by index.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    DeleteResource,
    Retry,
    RenewCertificates,
    ReleaseClaim,
    /// Sets or removes the annotation.
    Pause(bool),
    /// Sets the annotation to this revision.
    Approve(String),
    Cordon(usize),
    PowerOff(usize),
    PowerOn(usize),
    KillUnit(usize),
    /// On any node, by its name.
    RestartKubelet(String),
    /// The Node is marked as not Ready, until its kubelet's next word.
    Flap(String),
    /// The host and its etcd member keep running.
    DeleteNode(usize),
    /// The kubelet makes a new Node, if it has none.
    Register(usize),
    /// The host, its Node and its etcd member go for good. Later hosts move down by one.
    Remove(usize),
    /// `kubeadm reset` and `kubeadm join`, under a Node that stays.
    Rejoin(usize),
    /// A new host, prepared with a bundle that has this keyring.
    Join(Keyring),
    DeleteJobs,
    DeleteLedger,
    RestoreLedger(Rc<kubeturn_core::rollout::Ledger>),
    /// A host that has come and gone stored a Secret with this key.
    StrayWrite(String),
    /// Someone uploads an old `kubeadm-config`.
    ResetKubeadmConfig,
    SpendBudget(bool),
    EtcdAlarm(bool),
    Elect(usize),
    /// No DNS query is answered.
    DropPackets(bool),
    /// The Deployment that [`specs::awaited`] names exists, and this many of its two pods are available.
    Deploy(u32),
    Worker(String, WorkerAction),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkerAction {
    /// A new machine with a new Node, in place of any of that name.
    Join,
    /// A new machine under a Node that stays.
    ReplaceMachine,
    PowerOff,
    PowerOn,
    KillUnit,
    DeleteNode,
    /// The kubelet makes a new Node, if it has none.
    Register,
    Label(&'static str, &'static str),
    /// Someone sets `maxPods` on the machine.
    EditMaxPods(u32),
    /// The disruption budget of this worker's pod alone.
    SpendBudget(bool),
}

impl Cluster {
    pub fn apply(&mut self, mut spec: ClusterConfigSpec) {
        self.note(Event::Applied(json!(spec).to_string()));
        // Longer than the rest that shows that a cluster has settled.
        spec.drift.interval.get_or_insert(Duration("12h".into()));
        self.largest_budget = self.largest_budget.max(specs::budget(&spec, self.workers.len()));
        self.rotates |= specs::settings(&spec).rotation != RotationSettings::default();
        self.api.resource.get_or_insert_default();
        self.api.edit_resource(|resource| {
            resource.generation += i64::from(resource.generation == 0 || resource.config.spec != spec);
            resource.settings = specs::settings(&spec);
            resource.config.spec = spec;
            resource.config.sources.pki = kubeturn_core::kubeadm::pki(&specs::kubeadm_as_found());
        });
    }

    pub fn act(&mut self, action: Action) {
        let fresh = Some(self.api.next_version().to_string());
        match action {
            Action::DeleteResource => self.api.resource = None,
            Action::Retry => self.annotate(|config| config.retry = fresh),
            Action::RenewCertificates => self.annotate(|config| config.renew_certificates = fresh),
            Action::ReleaseClaim => self.annotate(|config| config.release_claim = fresh),
            Action::Pause(paused) => self.annotate(|config| config.paused = paused.then(|| "true".into())),
            Action::Approve(ref revision) => self.annotate(|config| config.approve = Some(revision.clone())),
            Action::Cordon(index) => self.api.edit_node(&self.hosts[index].name, |node| {
                if !std::mem::replace(&mut node.unschedulable, true) {
                    self.cordoned_by_hand.insert(node.uid.clone());
                }
            }),
            Action::PowerOff(index) => {
                self.hosts[index].interrupt(self.now);
                (self.hosts[index].is_up, self.hosts[index].mailbox.inbox) = (false, None);
            }
            Action::PowerOn(index) => {
                let host = &mut self.hosts[index];
                host.boots += u32::from(!std::mem::replace(&mut host.is_up, true));
            }
            Action::RestartKubelet(ref node) => self.start_kubelet(node),
            Action::Flap(ref node) => self.api.edit_node(node, |node| node.ready_since = None),
            Action::KillUnit(index) => self.hosts[index].interrupt(self.now),
            Action::DeleteNode(index) => drop(self.api.nodes.remove(&self.hosts[index].name)),
            Action::Register(index) => self.register_host(index),
            Action::Remove(index) => drop(self.api.nodes.remove(&self.hosts.remove(index).name)),
            Action::Rejoin(index) => {
                let host = &mut self.hosts[index];
                host.edited = host.runs.control_plane.keys().copied().collect();
                host.committed.clear();
            }
            Action::Join(ref keyring) => {
                let (mut host, peer) = (Host::new(format!("cp{}", self.hosts.len())), &self.hosts[0]);
                (host.runs, host.committed) = (peer.runs.clone(), peer.committed.clone());
                host.keys.keyring = keyring.clone();
                host.versions = peer.versions;
                // kubeadm copies a peer's files, and none of the keys that kubeturn keeps.
                host.material.of.clone_from(&peer.material.of);
                self.has_had_stray |= self.hosts.iter().any(|host| host.keyring() != keyring);
                self.hosts.push(host);
                self.register_host(self.hosts.len() - 1);
            }
            Action::RestoreLedger(ref ledger) => {
                (self.api.ledger, self.api.ledger_version) = (Rc::clone(ledger), self.api.next_version());
            }
            Action::DeleteLedger => {
                (self.api.ledger, self.api.ledger_version) = (Rc::default(), self.api.next_version());
            }
            Action::StrayWrite(ref key) => (self.secrets.stored[4], self.has_had_stray) = (Some(key.clone()), true),
            Action::ResetKubeadmConfig => {
                self.api.edit_kubeadm_config(|config| *config = specs::kubeadm_as_found());
                self.has_had_stray = true;
            }
            Action::DeleteJobs => self.api.jobs.clear(),
            Action::SpendBudget(spent) => self.api.budget_is_spent = spent,
            Action::EtcdAlarm(raised) => self.has_alarm = raised,
            Action::Elect(index) => self.leader.clone_from(&self.hosts[index].name),
            Action::DropPackets(drops) => self.drops_packets = drops,
            Action::Deploy(available) => self.api.awaited_pods = Some(available),
            Action::Worker(ref name, action) => self.befall_worker(name, action),
        }
        self.note(Event::Did(action));
    }

    pub fn act_on(&mut self, worker: &str, action: WorkerAction) {
        self.act(Action::Worker(worker.into(), action));
    }

    fn annotate(&mut self, edit: impl FnOnce(&mut Config)) {
        self.api.edit_resource(|resource| edit(&mut resource.config));
    }

    fn befall_worker(&mut self, name: &str, action: WorkerAction) {
        let now = self.now;
        match action {
            WorkerAction::Join => {
                self.api.nodes.remove(name);
                self.workers.insert(name.into(), Worker::new("a"));
                self.worker(name).material = self.for_new_workers.clone();
                self.register_worker(name);
            }
            WorkerAction::ReplaceMachine => {
                self.worker(name).machine += 1;
                self.worker(name).kubelet.clear();
            }
            WorkerAction::PowerOff => {
                let worker = self.worker(name);
                worker.interrupt(now);
                (worker.is_up, worker.mailbox.inbox) = (false, None);
            }
            WorkerAction::PowerOn => self.worker(name).is_up = true,
            WorkerAction::KillUnit => self.worker(name).interrupt(now),
            WorkerAction::DeleteNode => drop(self.api.nodes.remove(name)),
            WorkerAction::Register => self.register_worker(name),
            WorkerAction::Label(key, value) => drop(self.worker(name).labels.insert(key.into(), value.into())),
            WorkerAction::EditMaxPods(pods) => drop(self.worker(name).kubelet.insert("maxPods".into(), pods.into())),
            WorkerAction::SpendBudget(true) => drop(self.api.spent_budgets.insert(name.into())),
            WorkerAction::SpendBudget(false) => drop(self.api.spent_budgets.remove(name)),
        }
        self.worker(name).has_surprised |= matches!(
            action,
            WorkerAction::Join
                | WorkerAction::ReplaceMachine
                | WorkerAction::DeleteNode
                | WorkerAction::Label(..)
                | WorkerAction::EditMaxPods(_)
        );
    }
}
