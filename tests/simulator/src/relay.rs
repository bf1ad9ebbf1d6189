//! An agent Job's pod: it checks that its order stands, hands it to the machine and relays the answer.

use std::collections::BTreeSet;
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeturn_api::{Component, Order, Outcome, Report};
use kubeturn_core::rollout::JobState;

use crate::api::Job;
use crate::cluster::TICK;
use crate::{Cluster, Event, WorkerFlaw, rotation};

/// As in the agent: an order that the relay has stopped renewing is dropped.
const ORDER_LIFE: i64 = 30;

/// The files through which a pod and the unit on its machine talk.
#[derive(Clone, Default)]
pub(crate) struct Mailbox {
    /// With the time of its last renewal.
    pub inbox: Option<(Rc<Order>, i64)>,
    pub journal: Option<Report>,
}

impl Mailbox {
    /// The order that the unit has yet to take.
    pub(crate) fn waiting_order(&mut self, now: i64) -> Option<Rc<Order>> {
        let taken = self.journal.as_ref().map_or(0, |report| report.attempt);
        self.inbox.take_if(|(order, renewed)| order.attempt <= taken || now >= *renewed + ORDER_LIFE);
        self.inbox.as_ref().map(|(order, _)| Rc::clone(order))
    }

    /// Returns what the unit has to say about the order so far.
    fn hand_over(&mut self, order: &Rc<Order>, now: i64) -> Option<Report> {
        self.inbox = Some((Rc::clone(order), now));
        self.journal.clone().filter(|report| report.attempt == order.attempt)
    }
}

impl Cluster {
    pub(crate) fn run_jobs(&mut self) {
        self.record_batch();
        let mut jobs = std::mem::take(&mut self.api.jobs);
        let before = jobs.len();
        jobs.retain(|_, job| job.state != JobState::Deleting);
        let mut has_news = jobs.len() < before;
        for job in jobs.values_mut().filter(|job| job.state == JobState::Active) {
            job.wait -= TICK;
            if job.wait <= 0 && self.can_run_pods(&job.order.node) {
                self.run_pod(job);
                has_news |= job.state == JobState::Ended;
            }
        }
        self.api.jobs = jobs;
        if has_news {
            self.api.next_version();
        }
    }

    fn record_batch(&mut self) {
        let orders = self.api.jobs.values().filter(|job| job.state == JobState::Active).map(|job| &job.order);
        let batch: BTreeSet<_> = orders
            .filter(|order| order.worker.is_some() && order.task.writes())
            .filter(|order| self.api.ledger.wants(&order.node, order.attempt))
            .map(|order| order.node.clone())
            .collect();
        if !batch.is_empty() && self.batches.last() != Some(&batch) {
            self.batches.push(batch);
        }
    }

    fn can_run_pods(&self, node: &str) -> bool {
        let is_up = match self.workers.get(node) {
            Some(worker) => worker.is_up && worker.flaw != Some(WorkerFlaw::Mute),
            None => self.hosts.iter().any(|host| host.name == node && host.is_up),
        };
        is_up && self.api.nodes.contains_key(node)
    }

    fn run_pod(&mut self, job: &mut Job) {
        let order = &job.order;
        let is_full = self.workers.get(&order.node).is_some_and(|worker| worker.flaw == Some(WorkerFlaw::Full));
        let now = Time(self.time());
        if is_full && order.spare_pods {
            (job.state, job.trouble) = (JobState::Ended, Some("OutOfpods".into()));
        } else if !self.api.ledger.wants(&order.node, order.attempt) {
            job.state = JobState::Ended;
        } else if let Some(report) = self.ask_machine(order)
            && self
                .api
                .deliver(&order.node, &Report { time: report.outcome.is_final().then_some(now), ..report.clone() })
            && report.outcome.is_final()
        {
            job.state = JobState::Ended;
            self.note(Event::Reported(order.node.clone(), report.outcome));
        }
    }

    /// An order that writes goes to the unit. The pod does any other itself.
    fn ask_machine(&mut self, order: &Rc<Order>) -> Option<Report> {
        if let Some(worker) = self.workers.get_mut(&order.node) {
            return if order.task.writes() {
                worker.mailbox.hand_over(order, self.now)
            } else {
                Some(worker.run_read_only(order))
            };
        }
        let index = self.hosts.iter().position(|host| host.name == order.node)?;
        let taken = self.hosts[index].mailbox.journal.as_ref().map_or(0, |report| report.attempt);
        if order.is_behind(taken) {
            return Some(Report {
                is_ahead: true,
                ..Report::new(order.attempt, Outcome::Deferred, "it has taken a later change")
            });
        }
        if order.task.writes() {
            return self.hosts[index].mailbox.hand_over(order, self.now);
        }
        if let Some((subject, stance)) = rotation::shared_by(order) {
            self.share(subject, stance, index);
        }
        self.run_upgrade_task(order);
        let host = &self.hosts[index];
        let etcd = host.is_healthy(Component::Etcd).then(|| self.etcd());
        let servers: Vec<_> = self.hosts.iter().filter(|host| host.is_up).map(|host| host.name.clone()).collect();
        Some(host.run_read_only(order, etcd.as_ref(), &mut self.secrets, &servers))
    }
}
