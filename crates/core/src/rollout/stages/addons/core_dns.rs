//! CoreDNS restarts through its Deployment, which adds a pod before it takes one away. Every new pod is queried.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{Next, Stage, request};
use crate::addons::objects::{Kind, Request};
use crate::addons::template::Template;
use crate::addons::view::{Pod, PodState, View};
use crate::rollout::cluster::Node;
use crate::rollout::ledger::{AddonChange, AddonStep};

/// A new pod may fail queries for this long. The Deployment waits longer before it ends an old one in its place.
const KEEPS_FAILING: SignedDuration = SignedDuration::from_secs(8);
const MIN_READY_SECONDS: u32 = 12;

/// The Deployment's spec for the time of the change, as a patch, without its pod template.
pub(super) fn spec(view: &View, change: &AddonChange) -> Value {
    let target = change.target();
    let mut spec = json!({"minReadySeconds": MIN_READY_SECONDS});
    if change.before.get("replicas") != change.after.get("replicas") {
        spec["replicas"] = json!(target.get("replicas"));
    }
    // Pods that must keep apart may leave no room for one more, whether they are the old ones or the new.
    let templates = [change.template.undone_in(view.template()), change.template.made_in(view.template())];
    if !templates.iter().any(Template::keeps_pods_apart) {
        spec["strategy"] = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}});
    }
    spec
}

/// Waits until the pods with the label `mark` have taken the place of the others, and all of them answer.
pub(super) fn await_pods(ctx: &mut Stage, view: &View, change: &mut AddonChange, mark: Option<u64>) -> Next {
    let seen = ctx.seen;
    let is_up = |pod: &&Pod| seen.any_node(&pod.node).is_none_or(Node::is_ready);
    let (new, old): (Vec<_>, Vec<_>) =
        view.pods.iter().filter(is_up).partition(|pod| pod.mark == mark && !pod.is_leaving);
    // An undo is seen through, whatever its pods do.
    let may_fail = change.undo.is_none();
    let (mut answering, mut trouble, mut failing) = (0, String::new(), None);
    for pod in new {
        if pod.state == PodState::Crashed && mark != change.old_mark && may_fail {
            return Next::Failed(format!("the pod {} exited: {}", pod.name, pod.last_words()));
        }
        if pod.is_kept_out(seen.now) {
            // The one that takes its place is tried at once.
            request(ctx, Request::Delete(Kind::Pod, pod.name.clone(), Some(pod.uid.clone())));
        }
        if pod.ready_since.is_none() {
            if !pod.words.is_empty() {
                trouble = format!("; {}: {}", pod.name, pod.last_words());
            }
        } else if let Some(why) = complaint(view, change, pod) {
            failing = Some(format!("the pod {} {why}", pod.name));
        } else {
            answering += 1;
        }
    }
    if let Some(why) = failing {
        let since = *change.failing_since.get_or_insert(seen.now);
        if seen.now >= since + KEEPS_FAILING && may_fail {
            return Next::Failed(why);
        }
        trouble = format!("; {why}");
    } else {
        change.failing_since = None;
    }

    let replicas = view.workload["spec"]["replicas"].as_i64().unwrap_or(1);
    let old_are_gone = old.iter().all(|pod| matches!(pod.state, PodState::Rejected | PodState::Succeeded));
    let state = format!("{answering} of {replicas} new pods answer{trouble}");
    if answering == replicas && old_are_gone && view.is_observed() {
        Next::Go(AddonStep::Closing)
    } else if seen.now >= change.deadline() {
        Next::Failed(format!("{state}, and time ran out"))
    } else {
        Next::Stay(state)
    }
}

/// The first query that the pod has got wrong.
fn complaint(view: &View, change: &AddonChange, pod: &Pod) -> Option<String> {
    let address = pod.address?;
    change.checks.iter().find_map(|check| check.complaint(&view.answers, address))
}
