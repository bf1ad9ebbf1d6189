//! The resource that takes a cluster back to an earlier revision.

use kubeturn_api::{Approval, ClusterConfig, names};
use serde_json::{Value, json};

use kubeturn_core::{items, text};

/// The sections that say how and when. They are no part of a revision, so going back to one leaves them as they are.
const PACE: [&str; 3] = ["rollout", "drift", "certificates"];

#[derive(Clone, Debug)]
pub struct WayBack {
    pub resource: Value,
    /// One line each: what to know before applying it.
    pub notes: Vec<String>,
}

/// `stored` is the spec behind `revision`. It stays untyped, so that a field of a later version is printed too.
pub fn way_back(revision: &str, stored: Value, present: &ClusterConfig) -> WayBack {
    let (now, mut notes) = (json!(present.spec), Vec::new());
    // The old settings may need their own waivers, and this cluster those that were added since.
    let mut risks = items(&now["acceptRisks"]).to_vec();
    for risk in items(&stored["acceptRisks"]) {
        if !risks.contains(risk) {
            let (guard, field) = (text(&risk["guard"]), text(&risk["field"]));
            notes.push(format!("acceptRisks waives {guard} for {field} again, as it did with this revision"));
            risks.push(risk.clone());
        }
    }
    if let Some(old) = stored.get("secretsEncryption").filter(|old| **old != now["secretsEncryption"]) {
        let effect =
            if old["enabled"] == true { "may encrypt Secrets with a new key" } else { "decrypts every Secret" };
        notes.push(format!("secretsEncryption goes back too, which {effect}"));
    }
    let mut spec = if let Value::Object(sections) = stored { sections } else { serde_json::Map::new() };
    for section in PACE {
        spec.remove(section);
        spec.extend(now.get(section).map(|kept| (section.into(), kept.clone())));
    }
    spec.extend((!risks.is_empty()).then(|| ("acceptRisks".into(), risks.into())));
    let mut resource = json!({
        "apiVersion": "kubeturn.dev/v1alpha1",
        "kind": "ClusterConfig",
        "metadata": {"name": names::CLUSTER},
        "spec": spec,
    });

    // An approval that is left from the revision's first rollout was for another plan. It is emptied and not left out,
    // since `kubectl apply` would keep a field that another client set.
    let target = present.status.as_ref().and_then(|status| status.target_revision.as_deref());
    let rollout = &present.spec.rollout;
    if rollout.approval == Approval::Manual && target != Some(revision) {
        if rollout.approved_revision == revision {
            resource["spec"]["rollout"]["approvedRevision"] = "".into();
        }
        let annotated = present.metadata.annotations.as_ref().and_then(|all| all.get(names::APPROVE));
        if annotated.is_some_and(|approved| approved == revision) {
            resource["metadata"]["annotations"][names::APPROVE] = "".into();
        }
    }
    WayBack { resource, notes }
}
