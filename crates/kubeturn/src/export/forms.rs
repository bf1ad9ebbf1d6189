//! Finds kubeadm's documents inside the things that people keep them in.

use kubeturn_core::{items, text, yaml};
use serde_json::{Value, json};

const KUBEADM: &str = "kubeadm.k8s.io/v1beta4";
/// Of the ConfigMaps `kubeadm-config`, `kubelet-config` and `kube-proxy`.
const KEYS: [&str; 3] = ["ClusterConfiguration", "kubelet", "config.conf"];
/// Cluster API's resources, each with the path of its kubeadm section.
const CLUSTER_API: [(&str, &str); 4] = [
    ("KubeadmControlPlane", "/spec/kubeadmConfigSpec"),
    ("KubeadmControlPlaneTemplate", "/spec/template/spec/kubeadmConfigSpec"),
    ("KubeadmConfig", "/spec"),
    ("KubeadmConfigTemplate", "/spec/template/spec"),
];

#[derive(Default)]
pub(super) struct Unwrapped {
    pub documents: Vec<Value>,
    /// What else the wrapper has that configures a node.
    pub left_out: Vec<String>,
}

/// `None` if the document is no such wrapper.
pub(super) fn unwrap(document: &Value) -> Result<Option<Unwrapped>, String> {
    let kind = text(&document["kind"]);
    let unwrapped = if let Some((_, path)) = CLUSTER_API.into_iter().find(|(known, _)| *known == kind) {
        cluster_api(document.pointer(path).unwrap_or(&Value::Null), kind.starts_with("KubeadmControlPlane"))
    } else if kind == "ConfigMap" && KEYS.iter().any(|key| document["data"][key].is_string()) {
        let stored = KEYS.iter().filter_map(|key| Some((key, document["data"][key].as_str()?)));
        let parsed = stored.map(|(key, text)| yaml::parse(text).map_err(|error| format!("data.{key} is {error}")));
        Unwrapped { documents: parsed.collect::<Result<_, _>>()?, left_out: Vec::new() }
    } else if kind == "Cluster" && text(&document["apiVersion"]).starts_with("kind.x-k8s.io/") {
        kind_cluster(document)?
    } else {
        return Ok(None);
    };
    Ok(Some(unwrapped))
}

/// The items of what `kubectl get -o yaml` prints for several objects, or else the document itself.
pub(super) fn unlist(mut document: Value) -> Vec<Value> {
    if document["kind"] != "List" {
        return vec![document];
    }
    if let Value::Array(items) = document["items"].take() { items } else { Vec::new() }
}

fn cluster_api(section: &Value, is_control_plane: bool) -> Unwrapped {
    let mut unwrapped = Unwrapped::default();
    for (key, value) in section.as_object().into_iter().flatten() {
        let kind = match key.as_str() {
            "clusterConfiguration" => "ClusterConfiguration",
            "initConfiguration" => "InitConfiguration",
            "joinConfiguration" => "JoinConfiguration",
            _ => {
                unwrapped.left_out.push(key.clone());
                continue;
            }
        };
        let Value::Object(fields) = value else { continue };
        let mut document = Value::from(fields.clone());
        (document["apiVersion"], document["kind"]) = (KUBEADM.into(), kind.into());
        if is_control_plane && kind == "JoinConfiguration" && document["controlPlane"].is_null() {
            document["controlPlane"] = json!({});
        }
        // Its value is a template, which each machine fills in.
        if let Some(Value::Object(registration)) = document.get_mut("nodeRegistration") {
            unwrapped.left_out.extend(registration.remove("name").map(|_| format!("{key}.nodeRegistration.name")));
        }
        unwrapped.documents.push(document);
    }
    unwrapped
}

/// kind merges each patch into the document of its kind: first the cluster's, then the node's.
fn kind_cluster(cluster: &Value) -> Result<Unwrapped, String> {
    let mut unwrapped = Unwrapped::default();
    for (index, owner) in [cluster].into_iter().chain(items(&cluster["nodes"])).enumerate() {
        let place = if index == 0 { String::new() } else { format!("nodes[{}].", index - 1) };
        for key in ["featureGates", "runtimeConfig", "kubeadmConfigPatchesJSON6902", "extraMounts"] {
            unwrapped.left_out.extend(owner.get(key).map(|_| format!("{place}{key}")));
        }
        for patch in items(&owner["kubeadmConfigPatches"]) {
            let patch = yaml::parse(text(patch)).map_err(|error| format!("{place}kubeadmConfigPatches is {error}"))?;
            let Value::Object(fields) = &patch else { continue };
            let mut document = Value::from(fields.clone());
            if document["apiVersion"].is_null() {
                document["apiVersion"] = match text(&patch["kind"]) {
                    "KubeletConfiguration" => "kubelet.config.k8s.io/v1beta1",
                    "KubeProxyConfiguration" => "kubeproxy.config.k8s.io/v1alpha1",
                    _ => KUBEADM,
                }
                .into();
            }
            if patch["kind"] == "JoinConfiguration" && owner["role"] == "control-plane" {
                document["controlPlane"] = json!({});
            }
            let is_its_kind =
                |known: &&mut Value| known["kind"] == patch["kind"] && patch["kind"] != "JoinConfiguration";
            match unwrapped.documents.iter_mut().find(is_its_kind) {
                Some(known) => json_patch::merge(known, &document),
                None => unwrapped.documents.push(document),
            }
        }
    }
    Ok(unwrapped)
}
