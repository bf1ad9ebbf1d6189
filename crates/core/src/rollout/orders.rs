//! Turns the ledger's claim and errands into Jobs. A Job's name follows from its attempt, so it is never doubled.

use std::collections::BTreeSet;

use kubeturn_api::{KubeadmConfigs, ORDER_FORMAT, Order, Task};
use serde_json::Value;

use super::{Claim, Effect, JobState, Pass, Policy};
use crate::kubeadm;
use crate::revision::Revision;

pub fn job_name(task: Task, attempt: u64) -> String {
    format!("kubeturn-{task:?}-{attempt}").to_lowercase()
}

impl Pass<'_> {
    pub(super) fn run_errands(&self, policy: &Policy) -> Option<Effect> {
        let errands = self.ledger.errands.iter();
        self.keep_running(errands.filter_map(|(node, e)| self.order(node, &e.uid, e.attempt, e.task, policy)).collect())
    }

    pub(super) fn run_claim(&self, claim: &Claim) -> Option<Effect> {
        let order = self.order(&claim.node, &claim.uid, claim.attempt, claim.task, &claim.policy)?;
        self.keep_running(vec![Order { restarts: claim.restarts.clone(), ..order }])
    }

    /// A Job that was deleted, or ended without a report, is made again. The new one reports from the journal.
    fn keep_running(&self, mut orders: Vec<Order>) -> Option<Effect> {
        let mut jobs = orders.iter().filter_map(|order| self.seen.job(order.attempt));
        if let Some(ended) = jobs.find(|job| job.state == JobState::Ended) {
            return Some(Effect::DeleteJob(ended.name.clone()));
        }
        orders.retain(|order| self.seen.job(order.attempt).is_none());
        (!orders.is_empty()).then_some(Effect::StartJobs(orders))
    }

    fn order(&self, node: &str, uid: &str, attempt: u64, task: Task, policy: &Policy) -> Option<Order> {
        let stored = self.seen.kubeadm.as_ref().ok()?.config.clone();
        let revision = match task {
            Task::Rehearse | Task::Apply => &self.ledger.rollout.revision,
            Task::Undo => &self.ledger.applied,
            Task::Inspect | Task::Renew => &Revision::default(),
        };
        let peers = self.seen.control_plane().filter(|peer| peer.name != node);
        Some(Order {
            format: ORDER_FORMAT,
            attempt,
            node: node.into(),
            node_uid: uid.into(),
            task,
            revision: revision.id.clone(),
            settings: revision.settings.clone(),
            accept_risks: self.ledger.rollout.accept_risks.clone(),
            kubeadm: KubeadmConfigs { found: kubeadm::apply(&stored, &self.ledger.originals), stored },
            restarts: BTreeSet::new(),
            peers: peers.filter_map(|peer| peer.endpoint.clone()).collect(),
            node_timeout: policy.node_timeout,
            min_ready: policy.min_ready,
            agent_job: Value::Null,
        })
    }

    /// To end a sentence with.
    pub(super) fn job_trouble(&self, attempt: u64) -> String {
        let trouble =
            self.seen.job(attempt).and_then(|job| Some(format!("; Job {}: {}", job.name, job.trouble.as_ref()?)));
        trouble.unwrap_or_default()
    }
}
