//! Everything but the controller: the API, the machines and etcd.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{Component, EtcdMember, EtcdView, Order, Stance, Subject};
use serde_json::{Value, json};

use crate::api::Write;
use crate::{Action, Api, Event, Host, Material, Secrets, Worker, trace};

pub(crate) const TICK: i64 = 5;
pub(crate) const START: Timestamp = Timestamp::constant(1_700_000_000, 0);

#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "each is another thing that has happened to it")]
pub struct Cluster {
    pub api: Api,
    /// The control plane.
    pub hosts: Vec<Host>,
    pub workers: BTreeMap<String, Worker>,
    pub secrets: Secrets,
    /// Some spec has asked for a rotation.
    pub(crate) rotates: bool,
    /// The keys and the endpoint that someone outside uses. They move only when that person approves.
    pub(crate) person: BTreeMap<Subject, String>,
    /// That person approves each rotation as soon as it waits.
    pub approves: bool,
    /// What a worker gets if it joins now.
    pub(crate) for_new_workers: Material,
    /// The workers that had an order to change at the same time, each time that this set changed.
    pub batches: Vec<BTreeSet<String>>,
    /// Someone has gone past kubeturn, as by joining with other keys, so for a time a server may not read a Secret.
    pub(crate) has_had_stray: bool,
    /// Seconds since the start.
    pub now: i64,
    pub(crate) trace: Vec<(i64, Event)>,
    /// The UIDs of Nodes that a person cordoned.
    pub(crate) cordoned_by_hand: BTreeSet<String>,
    /// The most workers that any spec so far has allowed to be unavailable.
    pub(crate) largest_budget: usize,
    pub(crate) leader: String,
    pub(crate) has_alarm: bool,
    pub(crate) drops_packets: bool,
    /// CoreDNS resolves only the cluster's own names.
    pub is_offline: bool,
}

impl Cluster {
    pub(crate) fn new(size: usize) -> Self {
        let mut cluster = Self {
            api: Api::new(),
            hosts: (0..size).map(|index| Host::new(format!("cp{index}"))).collect(),
            workers: BTreeMap::new(),
            secrets: Secrets::default(),
            rotates: false,
            person: Material::default().of.into_iter().map(|(subject, holding)| (subject, holding.used)).collect(),
            approves: false,
            for_new_workers: Material::default(),
            batches: Vec::new(),
            has_had_stray: false,
            now: 0,
            trace: Vec::new(),
            cordoned_by_hand: BTreeSet::new(),
            largest_budget: 0,
            leader: format!("cp{}", size - 1),
            has_alarm: false,
            drops_packets: false,
            is_offline: false,
        };
        (0..size).for_each(|index| cluster.register_host(index));
        cluster.api.install_addons();
        cluster
    }

    /// For a cluster that has not begun to run. The workers are `w0` and up, and take turns in the zones `a` and `b`.
    pub fn add_workers(&mut self, count: usize) {
        for index in 0..count {
            let name = format!("w{index}");
            self.workers.insert(name.clone(), Worker::new(["a", "b"][index % 2]));
            self.register_worker(&name);
        }
        self.api.install_addons();
    }

    /// # Panics
    ///
    /// If there is no such worker.
    pub fn worker(&mut self, name: &str) -> &mut Worker {
        self.workers.get_mut(name).expect("no such worker")
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.trace.iter().map(|(_, event)| event)
    }

    /// Those of every Job so far.
    pub fn orders(&self) -> impl Iterator<Item = &Order> {
        self.events().filter_map(|event| if let Event::JobCreated(order) = event { Some(&**order) } else { None })
    }

    /// Everything that has happened, a line for each event.
    pub fn story(&self) -> String {
        trace::tell(&self.trace)
    }

    /// Puts a remark in the trace, for something that a test does to a machine or an object directly.
    pub fn say(&mut self, remark: &str) {
        self.note(Event::Said(remark.into()));
    }

    /// All that a rollout sets, apart from keys, whose names depend on how often one was generated.
    pub fn configuration(&self) -> Value {
        json!({
            "hosts": self.hosts.iter().map(|host| &host.runs).collect::<Vec<_>>(),
            "workers": self.workers.values().map(|worker| &worker.kubelet).collect::<Vec<_>>(),
            "kubeadm-config": self.api.kubeadm.config,
            "kubelet-config": self.api.kubelet.config,
            "addons": self.api.addon_settings(),
        })
    }

    pub fn time(&self) -> Timestamp {
        time(self.now)
    }

    pub(crate) fn note(&mut self, event: impl Into<Option<Event>>) {
        self.trace.extend(event.into().map(|event| (self.now, event)));
    }

    /// Whether the API took it.
    pub(crate) fn write(&mut self, write: Write) -> bool {
        let written = self.api.write(write);
        let landed = written.is_ok();
        self.note(written.unwrap_or(Some(Event::Conflict)));
        landed
    }

    pub(crate) fn api_is_up(&self) -> bool {
        let count = |component| self.hosts.iter().filter(|host| host.is_healthy(component)).count();
        count(Component::Etcd) > self.hosts.len() / 2 && count(Component::ApiServer) > 0
    }

    pub(crate) fn step(&mut self) {
        self.now += TICK;
        self.run_units();
        self.keep_a_leader();
        if self.api_is_up() {
            let turn = usize::try_from(self.now / TICK).unwrap_or(0);
            for (index, host) in
                self.hosts.iter().enumerate().cycle().skip(turn % 7).take(2).filter(|(_, host)| host.is_up)
            {
                self.secrets.write(turn + index, host.keyring());
            }
            self.run_kubelets();
            self.run_addons();
            self.run_jobs();
            if self.approves {
                self.approve_rotation();
            }
        }
    }

    /// Follows the instructions first. Does nothing unless a rotation waits.
    pub fn approve_rotation(&mut self) {
        let waiting = self.api.status().and_then(|status| status.rotation.as_ref()?.current.as_ref()?.approval.clone());
        let Some((approval, rotation)) = waiting.zip(self.api.ledger.rotation.current.as_ref()) else { return };
        if self.api.resource.as_ref().is_some_and(|resource| resource.config.approve.as_ref() != Some(&approval)) {
            self.person.insert(rotation.subject, rotation.goal_and_other().0.id.clone());
            self.act(Action::Approve(approval));
        }
    }

    /// What a node's task does to `kubeadm-config` and `cluster-info`.
    pub(crate) fn share(&mut self, subject: Subject, stance: &Stance, by: usize) {
        self.for_new_workers.of.insert(subject, self.hosts[by].material.of[&subject].clone());
        let stored = &self.api.kubeadm.config;
        let wanted = kubeturn_core::rotation::published::kubeadm_config(subject, stance, stored, true);
        if subject == Subject::Endpoint && wanted != *stored {
            self.api.edit_kubeadm_config(|config| *config = wanted);
        }
    }

    fn run_units(&mut self) {
        for index in 0..self.hosts.len() {
            if self.hosts[index].is_up && self.hosts[index].has_work() {
                let etcd = self.etcd();
                let began = self.hosts[index].step(self.now, &etcd, &self.secrets);
                self.note(began.map(|task| Event::Restarting(self.hosts[index].name.clone(), task)));
            }
        }
        for (name, worker) in self.workers.iter_mut().filter(|(_, worker)| worker.is_up) {
            if let Some(task) = worker.step(self.now) {
                self.api.kubelet_starts.entry(name.clone()).or_default().push(time(self.now));
                self.trace.push((self.now, Event::Restarting(name.clone(), task)));
            }
        }
    }

    pub(crate) fn etcd(&self) -> EtcdView {
        let member = |host: &Host| EtcdMember {
            name: host.name.clone(),
            address: String::new(),
            healthy: host.is_healthy(Component::Etcd),
            leader: host.name == self.leader,
        };
        let alarms = self.has_alarm.then(|| "NOSPACE".into());
        EtcdView { members: self.hosts.iter().map(member).collect(), alarms: alarms.into_iter().collect() }
    }

    fn keep_a_leader(&mut self) {
        let healthy = self.hosts.iter().filter(|host| host.is_healthy(Component::Etcd));
        if let Some(leader) = healthy.max_by_key(|host| host.name == self.leader) {
            self.leader = leader.name.clone();
        }
    }
}

pub fn time(seconds: i64) -> Timestamp {
    START + SignedDuration::from_secs(seconds)
}
