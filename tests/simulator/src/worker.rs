//! A worker machine and the agent's unit on it, which changes only the kubelet.

use std::collections::BTreeMap;
use std::rc::Rc;

use kubeturn_api::{Certificate, CertificateKind, Component, Confirmed, Findings, Order, Outcome, Report, Task};
use kubeturn_core::drift;
use serde_json::{Map, Value};

use crate::Versions;
use crate::authority::{self, YEAR};
use crate::cluster::time;
use crate::host::RESTART_TAKES;
use crate::relay::Mailbox;
use crate::rotation::{self, Material};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerFlaw {
    /// It undoes a change to this `maxPods`.
    FailsAt(u32),
    /// Its Node is Ready, but no Job runs there.
    Mute,
    /// It answers every order to change with this.
    Answers(Outcome),
    /// It has no room for the agent until it is drained.
    Full,
}

#[derive(Clone)]
pub struct Worker {
    pub flaw: Option<WorkerFlaw>,
    /// How often its kubelet's files were changed, and how often it was inspected.
    pub writes: u32,
    pub inspections: u32,
    /// When its copy of the CA and its kubelet's certificate expire, in seconds on the simulation's clock.
    pub ca_ends: i64,
    pub kubelet_ends: i64,
    pub material: Material,
    pub versions: Versions,
    /// The fields that its kubelet has on top of kubeadm's, outside a change.
    pub(crate) kubelet: Map<String, Value>,
    pub(crate) zone: String,
    pub(crate) labels: BTreeMap<String, String>,
    /// Stands for its machine ID.
    pub(crate) machine: u32,
    pub(crate) is_up: bool,
    /// It has joined or been changed by other means since the cluster last settled, so status may not know yet.
    pub(crate) has_surprised: bool,
    pub(crate) confirmed: Option<Confirmed>,
    pub(crate) mailbox: Mailbox,
    open: Option<Change>,
}

#[derive(Clone)]
struct Change {
    order: Rc<Order>,
    /// Why it is being undone.
    undo: Option<Outcome>,
    due: i64,
}

impl Worker {
    pub(crate) fn new(zone: &str) -> Self {
        Self {
            flaw: None,
            writes: 0,
            inspections: 0,
            ca_ends: 10 * YEAR,
            kubelet_ends: YEAR,
            material: Material::default(),
            versions: Versions::default(),
            kubelet: Map::new(),
            zone: zone.into(),
            labels: BTreeMap::new(),
            machine: 1,
            is_up: true,
            has_surprised: false,
            confirmed: None,
            mailbox: Mailbox::default(),
            open: None,
        }
    }

    pub fn kubelet(&self) -> &Map<String, Value> {
        &self.kubelet
    }

    pub fn is_in_mid_change(&self) -> bool {
        self.open.is_some()
    }

    pub(crate) fn order_in_hand(&self) -> Option<&Order> {
        self.open.as_ref().map(|change| &*change.order)
    }

    pub(crate) fn fails_with(&self, kubelet: &Map<String, Value>) -> bool {
        matches!(self.flaw, Some(WorkerFlaw::FailsAt(bad)) if kubelet.get("maxPods") == Some(&bad.into()))
    }

    /// The unit was killed or the power cut: whoever finds the open change undoes it.
    pub(crate) fn interrupt(&mut self, now: i64) {
        if let Some(change) = &mut self.open {
            change.undo.get_or_insert(Outcome::Interrupted);
            change.due = change.due.max(now + RESTART_TAKES);
        }
    }

    pub(crate) fn run_read_only(&mut self, order: &Order) -> Report {
        let wanted = &order.settings.kubelet.config;
        let answer = self.report(order, Outcome::Succeeded, "");
        if order.task == Task::Inspect && order.compare.is_none() {
            return answer;
        }
        if order.task == Task::Inspect {
            self.inspections += 1;
            let drift = drift::in_config("kubelet.config", wanted, &self.kubelet);
            return Report { findings: Some(Findings { drift, ..Findings::default() }), ..answer };
        }
        if self.open.is_some() {
            return self.report(order, Outcome::Deferred, "an earlier change is still running");
        }
        if let Some((outcome, why)) = refusal(order) {
            return self.report(order, outcome, why);
        }
        let restarts = (*wanted != self.kubelet).then_some(Component::Kubelet).into_iter().collect();
        Report { restarts, disturbs_pods: self.disturbs_pods(order), ..answer }
    }

    /// Returns the task, if this step began to restart the kubelet.
    pub(crate) fn step(&mut self, now: i64) -> Option<Task> {
        if self.open.is_none() {
            let order = self.mailbox.waiting_order(now)?;
            return self.begin(order, now);
        }
        let change = self.open.take_if(|change| change.due <= now)?;
        self.advance(change, now);
        None
    }

    fn begin(&mut self, order: Rc<Order>, now: i64) -> Option<Task> {
        if let Some((outcome, why)) = refusal(&order).or_else(|| self.objection(&order)) {
            self.record(&order, outcome, why);
            return None;
        }
        if !self.would_change(&order) {
            self.commit(&order);
            return None;
        }
        let task = order.task;
        self.writes += 1;
        self.record(&order, Outcome::Working, "restarting");
        self.open = Some(Change { order, undo: None, due: now + RESTART_TAKES });
        Some(task)
    }

    fn objection(&self, order: &Order) -> Option<(Outcome, &'static str)> {
        if let Some(WorkerFlaw::Answers(outcome)) = self.flaw {
            return Some((outcome, "so says the kubelet"));
        }
        let is_barred = self.would_change(order) && order.restarts.is_empty();
        let needs_drain = order.spare_pods && (self.disturbs_pods(order) || is_barred);
        needs_drain.then_some((Outcome::NeedsDrain, "the node has to be drained first"))
    }

    fn would_change(&self, order: &Order) -> bool {
        order.settings.kubelet.config != self.kubelet
            || !self.versions.restarts(order).is_empty()
            || authority::after(order, self.ca_ends, 0) != self.ca_ends
            || self.material.after(order).is_ok_and(|next| self.material.restarts(&next).contains(&Component::Kubelet))
    }

    fn disturbs_pods(&self, order: &Order) -> bool {
        order.settings.kubelet.config.get("cpuManagerPolicy") != self.kubelet.get("cpuManagerPolicy")
            || !self.versions.restarts(order).is_empty()
    }

    fn advance(&mut self, change: Change, now: i64) {
        let order = &change.order;
        match change.undo {
            Some(Outcome::RolledBack) => self.record(order, Outcome::RolledBack, "kubelet exited: bad value."),
            Some(outcome) => self.record(order, outcome, "the host unit was stopped in mid-change"),
            None if self.fails_with(&order.settings.kubelet.config) => {
                self.record(order, Outcome::Working, "undoing");
                self.open = Some(Change { undo: Some(Outcome::RolledBack), due: now + RESTART_TAKES, ..change });
            }
            None => self.commit(order),
        }
    }

    fn commit(&mut self, order: &Order) {
        self.kubelet.clone_from(&order.settings.kubelet.config);
        self.ca_ends = authority::after(order, self.ca_ends, 0);
        self.versions = self.versions.after(order);
        if let Ok(next) = self.material.after(order) {
            self.material = next;
        }
        self.confirmed = Some(Confirmed {
            rotation: rotation::pass(order).or(self.confirmed.as_ref().map(|said| said.rotation)).unwrap_or(0),
            node_uid: order.node_uid.clone(),
            revision: order.revision.clone(),
            kubelet: order.worker.clone().unwrap_or_default(),
            machine: order.machine.clone(),
        });
        self.record(order, Outcome::Succeeded, "verified");
    }

    fn record(&mut self, order: &Order, outcome: Outcome, message: &str) {
        self.mailbox.journal = Some(self.report(order, outcome, message));
    }

    fn report(&self, order: &Order, outcome: Outcome, message: &str) -> Report {
        let ends = self.kubelet_ends;
        let own = Certificate::new("kubelet.conf", CertificateKind::Kubelet, time(ends - YEAR), time(ends));
        let certificates = if outcome.is_final() { vec![authority::listed(self.ca_ends), own] } else { Vec::new() };
        Report { confirmed: self.confirmed.clone(), certificates, ..Report::new(order.attempt, outcome, message) }
    }
}

/// One misspelling stands for everything that a worker's guards refuse.
fn refusal(order: &Order) -> Option<(Outcome, &'static str)> {
    let is_misspelt = order.settings.kubelet.config.contains_key("maxPod");
    is_misspelt.then_some((Outcome::Refused, "kubelet.config.maxPod is not a field"))
}
