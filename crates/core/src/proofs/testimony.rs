//! Reads a witness's pod, as the API shows it.
//!
//! A witness ends with a message that lists what failed. So its report has passed through the kubelet and the API before
//! its node sees it.

use std::collections::BTreeMap;

use kubeturn_api::{Witness, names};
use serde_json::Value;

use super::{Proof, Verdict};
use crate::{items, text};

/// Why each proof failed, by its name.
pub type Failures = BTreeMap<String, String>;

/// What the node knows beyond the pod.
#[derive(Clone, Copy)]
pub struct Circumstances {
    /// Waiting has not made room for a witness, and the change is not what took it away.
    pub may_lack_room: bool,
}

/// The witness that a proof needs.
pub fn needed_for(proof: Proof, is_scheduled: bool) -> Witness {
    match proof {
        Proof::Confirmation => Witness::Agent,
        _ if is_scheduled => Witness::Scheduled,
        _ => Witness::Pod,
    }
}

/// Whether it will say no more.
pub fn has_ended(pod: &Value) -> bool {
    pod["status"]["phase"] == "Failed" || pod["status"]["containerStatuses"][0]["state"]["terminated"].is_object()
}

/// Whether the kubelet has turned it away because the node is full or under pressure.
pub fn lacks_room(pod: &Value) -> bool {
    matches!(text(&pod["status"]["reason"]), "OutOfpods" | "Evicted")
}

/// `pod` is null while there is none.
pub fn judge(proof: Proof, pod: &Value, circumstances: Circumstances) -> Verdict {
    if pod.is_null() {
        return Verdict::Untried(
            "no pod was made for it, which takes kubeturn's controller and the controller manager".into(),
        );
    }
    if proof == Proof::Logs {
        return match pod["metadata"]["annotations"][names::LOGS].as_str() {
            Some("") => Verdict::Passed,
            Some(why) => Verdict::Failed(why.into()),
            None => Verdict::Untried("the controller found no log to read".into()),
        };
    }
    let status = &pod["status"];
    if pod["spec"]["nodeName"].is_null() {
        let refusal = items(&status["conditions"]).iter().find_map(|condition| condition["message"].as_str());
        let why = refusal.unwrap_or("no scheduler has looked at it").into();
        return if proof == Proof::Scheduling { Verdict::Waiting(why) } else { Verdict::Untried(why) };
    }
    if proof == Proof::Scheduling {
        return Verdict::Passed;
    }
    let state = &status["containerStatuses"][0]["state"];
    if lacks_room(pod) && circumstances.may_lack_room {
        return Verdict::Passed;
    }
    if status["reason"].is_string() {
        return Verdict::Failed(format!("the kubelet turned it away: {}", text(&status["message"])));
    }
    if state["terminated"].is_object() {
        return after_exit(proof, &state["terminated"]);
    }
    if state["running"].is_object() {
        return if proof == Proof::Pods { Verdict::Passed } else { Verdict::Waiting("its pod does not finish".into()) };
    }
    if matches!(proof, Proof::Dns | Proof::ApiAccess) {
        return Verdict::Waiting("its pod has not started".into());
    }
    match (state["waiting"]["reason"].as_str(), state["waiting"]["message"].as_str()) {
        (Some(reason), Some(message)) => Verdict::Failed(format!("{reason}: {message}")),
        (Some(reason), None) => Verdict::Failed(format!("it stays in {reason}")),
        (None, _) => Verdict::Waiting("the kubelet has not taken up its pod".into()),
    }
}

fn after_exit(proof: Proof, exit: &Value) -> Verdict {
    let message = text(&exit["message"]);
    match serde_json::from_str::<Failures>(message) {
        Ok(failures) => failures.get(proof.name()).map_or(Verdict::Passed, |why| Verdict::Failed(why.clone())),
        Err(_) => {
            Verdict::Failed(format!("it ended with {}, code {}: {message}", text(&exit["reason"]), exit["exitCode"]))
        }
    }
}
