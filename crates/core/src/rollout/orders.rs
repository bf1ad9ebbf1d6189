//! Turns the ledger's claim and errands into Jobs. A Job's name follows from its attempt, so it is never doubled.

use std::collections::BTreeSet;

use kubeturn_api::{Component, DrainMode, KubeadmConfigs, ORDER_FORMAT, Order, Settings, Task};
use serde_json::Value;

use super::{Claim, Effect, JobState, Pass, Policy};
use crate::document::published;
use crate::kubeadm;
use crate::overrides::Matched;
use crate::revision::Revision;

pub fn job_name(task: Task, attempt: u64) -> String {
    format!("kubeturn-{}-{attempt}", crate::text(&serde_json::json!(task))).to_lowercase()
}

impl Pass<'_> {
    pub(super) fn run_errands(&self, policy: &Policy) -> Option<Effect> {
        let errands = self.ledger.errands.iter();
        self.keep_running(
            errands
                .filter_map(|(node, e)| {
                    let compare = e.stamp.as_ref().map(|_| self.seen.workers.stored().cloned().unwrap_or_default());
                    let is_due = self.ledger.nodes.get(node).is_some_and(|record| record.is_due);
                    // A node that has yet to take a pass has not drifted from it.
                    let has_keys = e.task != Task::Inspect || (compare.is_some() && !is_due);
                    let keys = self.ledger.encryption.order(&e.uid, e.chore.clone()).filter(|_| has_keys);
                    self.complete(
                        Order { compare, keys, ..self.blank_order(node, &e.uid, e.attempt, e.task, policy) },
                        e.overrides,
                    )
                })
                .collect(),
        )
    }

    pub(super) fn run_claim(&self, claim: &Claim) -> Option<Effect> {
        let order = self.blank_order(&claim.node, &claim.uid, claim.attempt, claim.task, &claim.policy);
        let spare_pods = claim.task == Task::Apply && !claim.disturbs_pods;
        let keys = self.ledger.encryption.order(&claim.uid, None).filter(|_| claim.task == Task::Apply);
        let order = Order { restarts: claim.restarts.clone(), spare_pods, keys, ..order };
        self.keep_running(vec![self.complete(order, claim.overrides)?])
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

    fn complete(&self, mut order: Order, overrides: Matched) -> Option<Order> {
        let stored = self.seen.kubeadm.as_ref().ok()?.config.clone();
        let revision = match order.task {
            Task::Rehearse | Task::Apply => &self.ledger.rollout.revision,
            Task::Undo => &self.ledger.applied,
            Task::Inspect if order.compare.is_some() => &self.ledger.applied,
            Task::Inspect | Task::Renew | Task::Campaign => &Revision::default(),
        };
        order.accept_risks.extend(overrides.implied_risks(&revision.settings));
        let joining_kubelet = self.seen.workers.stored().filter(|_| order.task == Task::Rehearse).and_then(|stored| {
            let wanted = published::wanted(&order.published, stored, &revision.settings.kubelet.config);
            (wanted != *stored).then_some(wanted)
        });
        let (settings, found) =
            (overrides.resolve(&revision.settings), kubeadm::apply(&stored, &self.ledger.originals));
        let shared =
            kubeadm::apply(&found, &kubeadm::publishable(&revision.settings, &self.ledger.rollout.accept_risks));
        let is_new = self.ledger.nodes.get(&order.node).is_none_or(|record| record.uid != order.node_uid);
        let earlier = kubeadm::apply(&found, &self.ledger.earlier);
        let kubeadm = KubeadmConfigs {
            shared: (shared != kubeadm::apply(&found, &kubeadm::edits(&settings))).then_some(shared),
            earlier: (is_new && earlier != stored && earlier != found).then_some(earlier),
            found,
            stored,
        };
        Some(Order { joining_kubelet, revision: revision.id.clone(), settings, kubeadm, ..order })
    }

    /// What the orders of all nodes have in common.
    pub(super) fn blank_order(&self, node: &str, uid: &str, attempt: u64, task: Task, policy: &Policy) -> Order {
        let peers = self.seen.control_plane().filter(|peer| peer.name != node);
        Order {
            format: ORDER_FORMAT,
            attempt,
            node: node.into(),
            node_uid: uid.into(),
            task,
            revision: String::new(),
            settings: Settings::default(),
            accept_risks: self.ledger.rollout.accept_risks.clone(),
            kubeadm: KubeadmConfigs::default(),
            restarts: BTreeSet::new(),
            peers: peers.filter_map(|peer| peer.endpoint.clone()).collect(),
            node_timeout: policy.node_timeout,
            min_ready: policy.min_ready,
            agent_job: Value::Null,
            namespace: String::new(),
            worker: None,
            spare_pods: false,
            keeps_pods: matches!(task, Task::Rehearse | Task::Apply) && self.keeps_pods(node, policy),
            joining_kubelet: None,
            compare: None,
            is_preview: false,
            stand_in: policy.stand_in,
            machine: self.seen.any_node(node).map(|node| node.machine.clone()).unwrap_or_default(),
            published: self.ledger.workers.published.clone(),
            keys: None,
        }
    }

    /// Whether the node's kubelet may be changed with all of its pods there.
    fn keeps_pods(&self, name: &str, policy: &Policy) -> bool {
        let revisions = [&self.ledger.rollout.revision, &self.ledger.applied, &self.ledger.workers.applied];
        let mode = if self.seen.node(name).is_some() { policy.drain_mode } else { policy.worker_drain };
        revisions.iter().any(|revision| revision.settings.concerns(Component::Kubelet))
            && (mode == DrainMode::Never || !self.seen.has_room_for_pods_of(name))
    }

    /// To end a sentence with.
    pub(super) fn job_trouble(&self, attempt: u64) -> String {
        let trouble =
            self.seen.job(attempt).and_then(|job| Some(format!("; Job {}: {}", job.name, job.trouble.as_ref()?)));
        trouble.unwrap_or_default()
    }
}
