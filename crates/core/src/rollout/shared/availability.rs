//! Whether an object in `rollout.waitFor` is available.

use serde_json::Value;

use crate::{items, text};

/// Completes a sentence about the object. `None` if it is available.
pub fn unavailability(object: &Value) -> Option<String> {
    let (status, generation) = (&object["status"], object["metadata"]["generation"].as_i64());
    let count = |value: &Value| value.as_i64().unwrap_or(0);
    let is_stale = |observed: &Value| observed.as_i64().zip(generation).is_some_and(|(seen, current)| seen < current);
    // A Deployment calls itself available with a quarter of its pods missing, which the next drain would add to.
    let (available, wanted) = match (text(&object["apiVersion"]), text(&object["kind"])) {
        ("apps/v1", "DaemonSet") => (count(&status["numberAvailable"]), count(&status["desiredNumberScheduled"])),
        ("apps/v1", _) => (count(&status["availableReplicas"]), count(&object["spec"]["replicas"])),
        _ => {
            let condition = |kind: &str| items(&status["conditions"]).iter().find(|c| c["type"] == kind);
            let Some(condition) = condition("Available").or(condition("Ready")) else {
                return Some("has no Available or Ready condition".into());
            };
            if condition["status"] != "True" {
                let why = condition["message"].as_str().map(|why| format!(": {why}")).unwrap_or_default();
                return Some(format!("is not {}{why}", text(&condition["type"])));
            }
            let is_stale = is_stale(&status["observedGeneration"]) || is_stale(&condition["observedGeneration"]);
            return is_stale.then(|| "has changed since its status was written".into());
        }
    };
    if available < wanted {
        return Some(format!("has {available} of {wanted} pods available"));
    }
    is_stale(&count(&status["observedGeneration"]).into()).then(|| "has changed since its status was written".into())
}
