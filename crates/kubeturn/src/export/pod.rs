//! Turns a pod as Kubernetes shows it back into its manifest, and says as a patch how that differs from another.

use serde_json::{Map, Value, json};

use kubeturn_core::manifest::{Manifest, merge_key};
use kubeturn_core::{items, text};

/// Labels and annotations that no person put into a manifest.
const SYSTEM_PREFIXES: [&str; 4] =
    ["kubernetes.io/config.", "kubeadm.kubernetes.io/", "kubeturn.dev/", "topology.kubernetes.io/"];

/// Without what the kubelet and the API server add. A default stays where `expected` spells the field out.
pub(super) fn as_written(shown: &Manifest, expected: &Manifest) -> Manifest {
    let mut pod = json!({"metadata": {}, "spec": shown.pod["spec"]});
    for kind in ["labels", "annotations"] {
        let mut own = shown.pod["metadata"][kind].as_object().cloned().unwrap_or_default();
        own.retain(|key, _| !SYSTEM_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
        if !own.is_empty() {
            pod["metadata"][kind] = own.into();
        }
    }
    if let Some(tolerations) = pod.pointer_mut("/spec/tolerations").and_then(Value::as_array_mut) {
        tolerations.retain(|toleration| *toleration != json!({"effect": "NoExecute", "operator": "Exists"}));
    }
    strip("spec", &mut pod["spec"], &expected.pod["spec"]);
    Manifest { component: shown.component, pod }
}

/// `name` is the field or list that holds `value`.
fn strip(name: &str, value: &mut Value, expected: &Value) {
    if let Value::Array(list) = value {
        for item in list {
            let twin = merge_key(name).and_then(|id| items(expected).iter().find(|other| other[id] == item[id]));
            strip(name, item, twin.unwrap_or(&Value::Null));
        }
        return;
    }
    let whole = value.clone();
    let Value::Object(fields) = value else { return };
    fields.retain(|key, value| !expected[key].is_null() || !is_default(name, key, value, &whole));
    for (key, value) in fields.iter_mut() {
        strip(key, value, &expected[key]);
    }
    // A limit without a request brings a request of the same size.
    if let (true, Some(Value::Object(requests))) = (name == "resources", fields.get_mut("requests")) {
        requests.retain(|key, size| !expected["requests"][key].is_null() || whole["limits"][key] != *size);
    }
    let may_be_empty = |key: &str| !["resources", "requests", "tolerations"].contains(&key);
    fields.retain(|key, value| may_be_empty(key) || (*value != json!({}) && *value != json!([])));
}

fn is_default(parent: &str, key: &str, value: &Value, siblings: &Value) -> bool {
    let default = match (parent, key) {
        ("spec", "nodeName") => return true,
        ("spec", "dnsPolicy") => json!("ClusterFirst"),
        ("spec", "enableServiceLinks") => json!(true),
        ("spec", "preemptionPolicy") => json!("PreemptLowerPriority"),
        ("spec", "restartPolicy") => json!("Always"),
        ("spec", "schedulerName") => json!("default-scheduler"),
        ("spec", "terminationGracePeriodSeconds") => json!(30),
        (_, "terminationMessagePath") => json!("/dev/termination-log"),
        (_, "terminationMessagePolicy") => json!("File"),
        (_, "imagePullPolicy") => {
            let image = text(&siblings["image"]).rsplit('/').next().unwrap_or_default();
            json!(if image.ends_with(":latest") || !image.contains(':') { "Always" } else { "IfNotPresent" })
        }
        (_, "successThreshold" | "timeoutSeconds") => json!(1),
        (_, "periodSeconds") => json!(10),
        (_, "failureThreshold") => json!(3),
        ("httpGet", "scheme") => json!("HTTP"),
        ("httpGet", "path") => json!("/"),
        ("ports", "protocol") => json!("TCP"),
        ("ports", "hostPort") => siblings["containerPort"].clone(),
        ("hostPath", "type") | ("grpc", "service") => json!(""),
        ("fieldRef", "apiVersion") => json!("v1"),
        ("resourceFieldRef", "divisor") => json!("0"),
        _ => return false,
    };
    *value == default
}

/// The strategic patch that turns `from` into `to`, which are values of the field `name`.
pub(super) fn patch(name: &str, from: &Value, to: &Value) -> Option<Value> {
    match (from, to, merge_key(name)) {
        _ if from == to => None,
        (Value::Object(old), Value::Object(new), _) => {
            let changed = |key: &String| Some((key.clone(), patch(key, &from[key], &to[key])?));
            let fields: Map<_, _> = old.keys().chain(new.keys()).filter_map(changed).collect();
            (!fields.is_empty()).then(|| fields.into())
        }
        (Value::Array(old), Value::Array(new), Some(id)) => {
            let twin = |list: &[Value], item: &Value| list.iter().find(|other| other[id] == item[id]).cloned();
            let changed = new.iter().filter_map(|item| {
                let mut change = patch("", &twin(old, item).unwrap_or_default(), item)?;
                change[id] = item[id].clone();
                Some(change)
            });
            let gone = old.iter().filter(|item| twin(new, item).is_none());
            let elements: Vec<_> = changed.chain(gone.map(|item| json!({id: item[id], "$patch": "delete"}))).collect();
            (!elements.is_empty()).then(|| elements.into())
        }
        _ => Some(to.clone()),
    }
}

pub(super) fn has_null(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_null),
        other => other.is_null() || items(other).iter().any(has_null),
    }
}
