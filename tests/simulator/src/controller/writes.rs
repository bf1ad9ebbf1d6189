//! Turns a decision into requests.

use std::rc::Rc;

use kubeturn_api::NodeStateStatus;
use kubeturn_core::rollout::{ConfigMap, Effect, JobState, KubeadmConfig, Progress, Reason};
use kubeturn_core::status;

use super::Reconcile;
use crate::Cluster;
use crate::api::{Job, Write};

impl Reconcile {
    /// Whether its effects go side by side, each whatever becomes of the others.
    pub(crate) fn has_several_effects(&self) -> bool {
        matches!(self.decision.effect, Some(Effect::Several(_)))
    }

    /// The writes of each effect.
    pub(crate) fn effect_writes(&self, mut job_delay: impl FnMut() -> i64) -> Vec<Vec<Write>> {
        let effects = match &self.decision.effect {
            Some(Effect::Several(effects)) => effects,
            single => single.as_slice(),
        };
        effects.iter().map(|effect| self.writes(effect, &mut job_delay)).collect()
    }

    fn writes(&self, effect: &Effect, job_delay: &mut dyn FnMut() -> i64) -> Vec<Write> {
        let seen = |name: &str| self.seen.any_node(name).cloned().into_iter();
        match effect.clone() {
            Effect::SaveLedger(ledger) => vec![Write::Ledger(ledger.into(), self.ledger_version)],
            Effect::Cordon { node, attempt } => seen(&node).map(|seen| Write::Cordon { seen, attempt }).collect(),
            Effect::Release { node, attempt } => seen(&node).map(|seen| Write::Release { seen, attempt }).collect(),
            Effect::Avoid { node, is_on } => vec![Write::Avoid { node, is_on }],
            Effect::Evict(pods) => pods.into_iter().map(Write::Evict).collect(),
            Effect::StartJobs(orders) => {
                let job =
                    |order| Job { order: Rc::new(order), state: JobState::Active, trouble: None, wait: job_delay() };
                orders.into_iter().map(job).map(Write::CreateJob).collect()
            }
            Effect::DeleteJob(name) => vec![Write::DeleteJob(name)],
            Effect::Publish { to: ConfigMap::Kubeadm, config, attempt } => {
                vec![Write::Publish(KubeadmConfig { config, published: attempt }, self.kubeadm_version)]
            }
            Effect::Publish { to: ConfigMap::Kubelet, config, attempt } => {
                vec![Write::PublishKubelet(KubeadmConfig { config, published: attempt }, self.kubelet_version)]
            }
            Effect::Addon(request) => vec![Write::Addon(Rc::new(request))],
            Effect::Approve { request, .. } => vec![Write::Approve(request)],
            Effect::WriteClusterInfo { kubeconfig, .. } => vec![Write::ClusterInfo(kubeconfig)],
            Effect::Several(effects) => effects.iter().flat_map(|effect| self.writes(effect, job_delay)).collect(),
        }
    }

    /// Nothing is written that has not changed.
    pub(crate) fn status_writes(&self, effect_succeeded: bool) -> Vec<Write> {
        let (seen, error) = (&self.seen, if effect_succeeded { None } else { Some("the API did not answer") });
        let shown = self.resource.as_ref().and_then(|resource| resource.status.as_ref()?.conditions.first());
        let progress = &self.decision.progress_after(error, shown, seen.now);
        let ledger = match &self.decision.effect {
            Some(Effect::SaveLedger(saved)) if effect_succeeded => saved,
            _ => &seen.ledger,
        };
        let planes = seen.nodes.iter().map(|node| (node, status::node(node, ledger, progress)));
        let changed = planes.chain(status::workers(seen, ledger)).filter(|(node, new)| !self.shows(&node.name, new));
        let is_claimed = |name: &String| ledger.claim.as_ref().is_some_and(|claim| claim.node == *name);
        let orphans = seen.workers.states.keys().filter(|name| seen.any_node(name).is_none() && !is_claimed(name));
        let edits: Vec<_> = changed
            .map(|(node, new)| (node.name.clone(), Some(new)))
            .chain(orphans.map(|name| (name.clone(), None)))
            .collect();

        let status = self.resource.as_ref().and_then(|resource| {
            let previous = resource.status.as_ref().map_or(&[][..], |status| &status.conditions);
            let status = if self.has_read_all() {
                status::cluster(seen, ledger, progress, resource.generation, previous)
            } else {
                let previous = resource.status.as_deref().cloned().unwrap_or_default();
                status::with_progress(previous, progress, resource.generation, seen.now)
            };
            (resource.status.as_deref() != Some(&status)).then(|| Write::Status(Rc::new(status), resource.version))
        });
        (!edits.is_empty()).then_some(Write::NodeStates(edits)).into_iter().chain(status).collect()
    }

    fn shows(&self, node: &str, new: &NodeStateStatus) -> bool {
        let states = if self.seen.node(node).is_some() { &self.node_states } else { &*self.seen.workers.states };
        states.get(node).is_some_and(|old| old.controllers_part(self.seen.node(node).is_none()) == *new)
    }
}

/// What a controller that may not read the cluster writes: it replaces the conditions and keeps the rest of status.
pub(crate) fn blindness(cluster: &Cluster) -> Option<Write> {
    let resource = cluster.api.resource.as_ref()?;
    let progress = Progress::working(Reason::Retrying, "cannot list the nodes: nodes is forbidden");
    let previous = resource.status.as_deref().cloned().unwrap_or_default();
    let status = status::with_progress(previous, &progress, resource.generation, cluster.time());
    (resource.status.as_deref() != Some(&status)).then(|| Write::Status(Rc::new(status), resource.version))
}
