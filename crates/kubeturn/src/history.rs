//! The resource that takes a cluster back to an earlier revision.

use kube::ResourceExt;
use kubeturn_api::{Approval, ClusterConfig, ClusterConfigStatus, names};
use serde_json::{Value, json};

use kubeturn_core::rollout::Reason;
use kubeturn_core::{files, items, text};

/// The sections that say how and when. They are no part of a revision, so going back to one leaves them as they are.
/// So do the fields that ask for a rotation or an upgrade, which only an edit of the spec may begin or abandon.
const PACE: [&str; 7] =
    ["rollout", "drift", "certificates", "serviceAccountKey", "controlPlaneEndpoint", "kubernetesVersion", "upgrade"];
/// The one field of those that is part of a revision.
const SERVING: &str = "kubeletServing";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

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
    let is_serving = is_serving(&stored);
    let mut spec = if let Value::Object(sections) = stored { sections } else { serde_json::Map::new() };
    for section in PACE {
        spec.remove(section);
        spec.extend(now.get(section).map(|kept| (section.into(), kept.clone())));
    }
    set_serving(&mut spec, is_serving);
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

/// The last revision that reached the whole cluster, other than the spec's own.
pub fn previous(status: &ClusterConfigStatus) -> Option<String> {
    let applied = status.history.iter().filter(|entry| Reason::from(entry.outcome.as_str()) == Reason::Applied);
    let mut applied = status.applied_revision.iter().chain(applied.map(|entry| &entry.revision));
    applied.find(|revision| Some(*revision) != status.target_revision.as_ref()).cloned()
}

/// The sections of a spec that make its revision.
pub fn settings(mut spec: Value) -> Value {
    let is_serving = is_serving(&spec);
    if let Value::Object(sections) = &mut spec {
        sections.retain(|name, _| !PACE.contains(&name.as_str()) && name != "acceptRisks");
        set_serving(sections, is_serving);
    }
    spec
}

fn is_serving(spec: &Value) -> bool {
    spec["certificates"][SERVING] == true
}

fn set_serving(sections: &mut serde_json::Map<String, Value>, is_on: bool) {
    if is_on {
        sections.entry("certificates").or_insert(json!({}))[SERVING] = true.into();
    } else if let Some(Value::Object(certificates)) = sections.get_mut("certificates") {
        certificates.remove(SERVING);
        if certificates.is_empty() {
            sections.remove("certificates");
        }
    }
}

pub fn has_references(spec: &Value) -> bool {
    serde_json::from_value(spec.clone()).is_ok_and(|spec| files::references(&spec).next().is_some())
}

#[derive(Clone, Debug)]
pub struct Rollback {
    /// A JSON patch of the resource. `None` if its settings would stay as they are.
    pub patch: Option<Value>,
    pub warnings: Vec<String>,
}

/// Unlike a printed spec, nobody reads this before it is applied. So it never decrypts Secrets or rotates their key.
pub fn rollback(revision: &str, mut stored: Value, present: &ClusterConfig) -> Rollback {
    let (now, mut warnings) = (json!(present.spec), Vec::new());
    if let Some(sections) = stored.as_object_mut()
        && sections.get("secretsEncryption") != now.get("secretsEncryption")
    {
        sections.remove("secretsEncryption");
        sections.extend(now.get("secretsEncryption").map(|kept| ("secretsEncryption".into(), kept.clone())));
        warnings.push("secretsEncryption stays as it is now; to change it, edit the spec".into());
    }
    if has_references(&stored) {
        warnings.push("the ConfigMaps and Secrets that it refers to keep their present content".into());
    }
    let outcomes = present.status.iter().flat_map(|status| &status.history).filter(|entry| entry.revision == revision);
    let outcomes: Vec<_> = outcomes.map(|entry| Reason::from(entry.outcome.as_str())).collect();
    if let Some(last) = outcomes.first().filter(|_| !outcomes.contains(&Reason::Applied)) {
        warnings.push(format!("revision {revision} last ended as {last}"));
    }
    let WayBack { resource, notes } = way_back(revision, stored, present);
    if settings(resource["spec"].clone()) == settings(now) {
        return Rollback { patch: None, warnings };
    }
    warnings.extend(notes);
    warnings.extend(owner(present).map(|tool| {
        format!(
            "{tool} manages this resource, and will undo the rollback at its next sync. Revert the change in Git too"
        )
    }));
    Rollback { patch: Some(patch_to(&resource, present)), warnings }
}

fn patch_to(resource: &Value, present: &ClusterConfig) -> Value {
    let mut annotations = resource["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    // The next `kubectl apply` removes only the fields that this annotation has.
    if let Some(Ok(Value::Object(mut last))) = present.annotations().get(LAST_APPLIED).map(|json| json.parse()) {
        let mut spec = resource["spec"].clone();
        if let Value::Object(sections) = &mut spec {
            // kubectl must not come to own a section that someone else has set.
            let applied = last.get("spec").cloned().unwrap_or_default();
            sections.retain(|name, _| !PACE.contains(&name.as_str()));
            sections.extend(PACE.into_iter().filter_map(|name| Some((name.into(), applied.get(name)?.clone()))));
            set_serving(sections, is_serving(&resource["spec"]));
        }
        last.insert("spec".into(), spec);
        annotations.insert(LAST_APPLIED.into(), Value::from(last).to_string().into());
    }
    let mut operations = vec![
        // Fails if someone has edited the spec since it was read.
        json!({"op": "test", "path": "/metadata/generation", "value": present.metadata.generation}),
        json!({"op": "add", "path": "/spec", "value": resource["spec"]}),
    ];
    for (name, value) in annotations {
        let path = format!("/metadata/annotations/{}", name.replace('/', "~1"));
        operations.push(json!({"op": "add", "path": path, "value": value}));
    }
    operations.into()
}

/// By the marks that each leaves on what it applies.
fn owner(config: &ClusterConfig) -> Option<&'static str> {
    let managers = config.managed_fields().iter().filter_map(|entry| entry.manager.as_ref());
    let mut marks = config.labels().keys().chain(config.annotations().keys()).chain(managers);
    marks.find_map(|mark| match mark.as_str() {
        "kustomize.toolkit.fluxcd.io/name" | "helm.toolkit.fluxcd.io/name" | "kustomize-controller" => Some("Flux"),
        "argocd.argoproj.io/tracking-id" | "argocd.argoproj.io/instance" | "argocd-controller" => Some("Argo CD"),
        _ => None,
    })
}
