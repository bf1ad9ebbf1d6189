//! The objects and patches with which addons are tried and changed.

use std::net::SocketAddr;

use kubeturn_api::names;
use serde_json::{Value, json};

use super::Addon;
use super::template::Template;
use super::view::View;
use crate::document::tree::Tree;
use crate::{items, text, yaml};

const TERMINATION_LOG: &str = "/dev/termination-log";
const CANDIDATE: &str = "kubeturn.dev/candidate";
/// A readiness gate that nothing opens, so that no Service sends a canary anything.
pub const NEVER_READY: &str = "kubeturn.dev/never-ready";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    // In kube-system.
    ConfigMap,
    Workload(Addon),
    Pod,
    // In kubeturn's namespace.
    ProbePod,
    ProbeService,
    ProbeSlice,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Create(Kind, Value),
    /// A merge patch, which names the resourceVersion that it is for.
    Patch(Kind, String, Value),
    /// By name, and by UID if one is given.
    Delete(Kind, String, Option<String>),
}

/// The content of the ConfigMap's file for a document.
pub fn file(addon: Addon, view: &View, document: &Tree) -> String {
    match addon {
        Addon::KubeProxy => {
            let config = Value::from(document.clone());
            yaml::rewrite(view.text(addon).unwrap_or_default(), &config).unwrap_or_else(|_| config.to_string())
        }
        Addon::CoreDns => document.get("corefile").map(text).unwrap_or_default().into(),
    }
}

pub fn patch(kind: Kind, object: &Value, attempt: u64, mut patch: Value) -> Request {
    let version = &object["metadata"]["resourceVersion"];
    patch["metadata"] = json!({"resourceVersion": version, "annotations": {names::PUBLISHED: attempt.to_string()}});
    Request::Patch(kind, text(&object["metadata"]["name"]).into(), patch)
}

/// The template with what a document says of it, which is CoreDNS's resources.
pub fn sized(addon: Addon, mut template: Template, document: &Tree) -> Template {
    if addon == Addon::CoreDns {
        let resources = document.get("resources").cloned().unwrap_or(json!({}));
        template.set(&["spec", "containers", addon.name(), "resources"], resources);
    }
    template
}

/// The merge patch that turns the workload's pod template into `wanted`, with the label `mark`.
pub fn template_patch(view: &View, wanted: &Template, mark: Option<u64>) -> Value {
    let mut wanted = wanted.to_value();
    wanted["metadata"]["labels"][names::CHANGE] = json!(mark.map(|mark| mark.to_string()));
    merge_patch(&view.workload["spec"]["template"], &wanted)
}

fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (from, to) else { return to.clone() };
    let changed = old.keys().chain(new.keys()).filter(|key| from[key] != to[key]);
    changed.map(|key| (key.clone(), merge_patch(&from[key], &to[key]))).collect::<Tree>().into()
}

/// The `template`'s pod with the candidate in place of its file. Without a `node`, the scheduler places it.
pub fn canary(
    addon: Addon,
    view: &View,
    (document, template): (&Tree, Template),
    attempt: u64,
    node: Option<&str>,
) -> Value {
    let template = sized(addon, template, document);
    let mut container = template.spec()["containers"][addon.name()].clone();
    let mut spec = template.spec().clone();
    let candidate =
        json!({"path": addon.file(), "fieldRef": {"fieldPath": format!("metadata.annotations['{CANDIDATE}']")}});
    let volume = |volume: &Value| {
        if volume["configMap"]["name"] != addon.name() {
            return volume.clone();
        }
        let keys =
            view.config_map["data"].as_object().into_iter().flatten().map(|(key, _)| json!({"key": key, "path": key}));
        let mut others = volume["configMap"]["items"].as_array().cloned().unwrap_or_else(|| keys.collect());
        others.retain(|item| item["key"] != addon.file());
        let others = (!others.is_empty()).then(|| json!({"configMap": {"name": addon.name(), "items": others}}));
        let sources: Vec<_> = others.into_iter().chain([json!({"downwardAPI": {"items": [candidate]}})]).collect();
        json!({"name": volume["name"], "projected": {"sources": sources}})
    };
    spec["volumes"] = items(&spec["volumes"]).iter().map(volume).collect();
    (spec["restartPolicy"], spec["terminationGracePeriodSeconds"]) = ("Never".into(), 1.into());
    // It must not displace another pod, nor touch a node's network.
    (spec["priorityClassName"], spec["hostNetwork"]) = (Value::Null, false.into());
    spec["topologySpreadConstraints"] = Value::Null;
    if let Some(affinity) = spec["affinity"].as_object_mut() {
        affinity.remove("podAntiAffinity");
    }
    if let Some(node) = node {
        (spec["nodeName"], spec["nodeSelector"], spec["affinity"]) = (node.into(), Value::Null, Value::Null);
    }
    let mut labels = labels("canary", attempt);
    // Network policies choose CoreDNS by its labels. With kube-proxy's, the DaemonSet would take the canary for its own.
    if addon == Addon::CoreDns && !view.serves_unready_pods {
        for (key, value) in template.get(&["metadata", "labels"]).as_object().into_iter().flatten() {
            labels[key] = value.clone();
        }
        spec["readinessGates"] = json!([{"conditionType": NEVER_READY}]);
    }
    if addon == Addon::KubeProxy {
        // It reads and validates its configuration, and exits. The kubelet copies what it writes into the pod's status.
        let write = json!(format!("--write-config-to={TERMINATION_LOG}"));
        container["args"] = items(&container["args"]).iter().cloned().chain([write]).collect();
        container["securityContext"] = Value::Null;
        // One that is new may change the host, so it first runs on the node that takes the change first.
        let known = items(&view.workload["spec"]["template"]["spec"]["initContainers"]);
        spec["initContainers"] =
            items(&spec["initContainers"]).iter().filter(|it| known.contains(it)).cloned().collect();
    } else {
        // A Corefile without the health plugin would otherwise pass, and have its pods killed a minute later.
        container["startupProbe"] = container["livenessProbe"].take();
        for probe in ["startupProbe", "readinessProbe"] {
            if let Some(probe) = container[probe].as_object_mut() {
                probe.extend(
                    [("initialDelaySeconds", 0), ("periodSeconds", 1), ("failureThreshold", 20)]
                        .map(|(k, v)| (k.into(), v.into())),
                );
            }
        }
    }
    // So that it can be judged where logs cannot be read.
    container["terminationMessagePath"] = TERMINATION_LOG.into();
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    container["ports"] = items(&container["ports"])
        .iter()
        .map(|p| json!({"name": p["name"], "containerPort": p["containerPort"], "protocol": p["protocol"]}))
        .collect();
    spec["containers"] = json!([container]);
    let annotations = json!({CANDIDATE: file(addon, view, document)});
    json!({"metadata": {"name": addon.canary(), "labels": labels, "annotations": annotations}, "spec": spec})
}

fn labels(component: &str, attempt: u64) -> Value {
    json!({"app.kubernetes.io/name": "kubeturn", "app.kubernetes.io/component": component, names::CHANGE: attempt.to_string()})
}

pub fn probe_name(attempt: u64) -> String {
    format!("kubeturn-probe-{attempt}")
}

/// A Service that no earlier kube-proxy can have programmed. It leads to the API servers, which are always there.
pub fn probe_service(attempt: u64) -> Value {
    json!({"metadata": {"name": probe_name(attempt), "labels": labels("probe", attempt)}, "spec": {"ports": [{"port": 443}]}})
}

pub fn probe_slice(attempt: u64, servers: &[SocketAddr]) -> Value {
    let mut labels = labels("probe", attempt);
    labels["kubernetes.io/service-name"] = probe_name(attempt).into();
    let port = servers.first().map(SocketAddr::port);
    let endpoints = servers.iter().filter(|server| Some(server.port()) == port);
    json!({
        "metadata": {"name": probe_name(attempt), "labels": labels},
        "addressType": if servers.iter().any(SocketAddr::is_ipv6) { "IPv6" } else { "IPv4" },
        "ports": [{"name": "", "port": port}],
        "endpoints": endpoints.map(|server| json!({"addresses": [server.ip()]})).collect::<Vec<_>>(),
    })
}

/// The controller adds its own image.
pub fn probe_pod(attempt: u64, index: usize, node: &str, service: &str, health_port: Option<u16>) -> Value {
    let mut args = vec!["probe".to_owned(), format!("--service={service}"), "--node=$(NODE)".into()];
    args.extend(health_port.map(|port| format!("--health-port={port}")));
    let container = json!({
        "name": "probe",
        "args": args,
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}],
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    json!({
        "metadata": {"name": format!("{}-{index}", probe_name(attempt)), "labels": labels("probe", attempt)},
        "spec": {
            "nodeName": node,
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"runAsUser": 65532, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
        },
    })
}
