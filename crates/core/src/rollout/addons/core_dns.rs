//! CoreDNS restarts through its Deployment, which adds a pod before it takes one away. Every new pod is queried.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::change::Next;
use super::{Change, Step};
use crate::addons::view::{Pod, PodState, View};
use crate::addons::{Addon, objects};
use crate::rollout::Pass;

/// A new pod may fail queries for this long. The Deployment waits longer before it ends an old one in its place.
const KEEPS_FAILING: SignedDuration = SignedDuration::from_secs(8);
const MIN_READY_SECONDS: u32 = 12;

/// The Deployment's spec for the time of the change, as a patch.
pub(super) fn spec(view: &View, change: &Change) -> Value {
    let target = change.target();
    let pod = &view.workload["spec"]["template"]["spec"];
    let mut spec = json!({
        "minReadySeconds": MIN_READY_SECONDS,
        "template": {"spec": {"containers": objects::containers(view, target)}},
    });
    if change.before.get("replicas") != change.after.get("replicas") {
        spec["replicas"] = json!(target.get("replicas"));
    }
    // Pods that must keep apart may leave no room for one more.
    if pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].is_null() {
        spec["strategy"] = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}});
    }
    spec
}

impl Pass<'_> {
    pub(super) fn await_core_dns(&self, view: &View, change: &mut Change) -> Next {
        let (now, mark) = (self.seen.now, change.template_mark(Addon::CoreDns));
        let is_up = |pod: &&Pod| self.seen.any_node(&pod.node).is_none_or(crate::rollout::Node::is_ready);
        let (new, old): (Vec<_>, Vec<_>) =
            view.pods.iter().filter(is_up).partition(|pod| pod.mark == mark && !pod.is_leaving);
        let (restarts, mut answering, mut trouble) = (mark != change.old_mark, 0, String::new());
        let mut failing = None;
        for pod in new {
            let complaint =
                pod.address.and_then(|address| change.checks.iter().find_map(|c| c.complaint(&view.answers, address)));
            match (pod.ready_since, complaint) {
                _ if pod.state == PodState::Crashed && restarts && change.undo.is_none() => {
                    return Next::Failed(format!("the pod {} exited: {}", pod.name, pod.last_words()));
                }
                (Some(_), None) => answering += 1,
                (Some(_), Some(why)) => failing = Some(format!("the pod {} {why}", pod.name)),
                (None, _) if !pod.words.is_empty() => trouble = format!("; {}: {}", pod.name, pod.last_words()),
                (None, _) => {}
            }
        }
        change.failing_since = failing.as_ref().map(|_| change.failing_since.unwrap_or(now));
        if let Some((why, since)) = failing.zip(change.failing_since) {
            if now >= since + KEEPS_FAILING && change.undo.is_none() {
                return Next::Failed(why);
            }
            trouble = format!("; {why}");
        }
        let replicas = view.workload["spec"]["replicas"].as_i64().unwrap_or(1);
        let state = format!("{answering} of {replicas} new pods answer{trouble}");
        if answering == replicas
            && old.iter().all(|pod| matches!(pod.state, PodState::Rejected | PodState::Succeeded))
            && view.is_observed()
        {
            Next::Go(Step::Closing)
        } else if now >= change.since + change.policy.node_timeout {
            Next::Failed(format!("{state}, and time ran out"))
        } else {
            Next::Stay(state)
        }
    }
}
