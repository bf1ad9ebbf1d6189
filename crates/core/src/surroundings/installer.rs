//! Installers keep a configuration of their own, and write it over kubeadm's.

use std::collections::BTreeMap;
use std::path::Path;

use kubeturn_api::{Guard, Installer};
use serde_json::Value;

use crate::guards::Finding;
use crate::{encryption, kubeadm};

/// By the marks that it leaves on a Node.
pub fn of_node(labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>) -> Option<Installer> {
    if annotations.contains_key("cluster.x-k8s.io/machine") {
        Some(Installer::ClusterApi)
    } else if labels.contains_key("minikube.k8s.io/version") {
        Some(Installer::Minikube)
    } else {
        None
    }
}

/// `on_nodes` is what their Nodes or their agents show. Until an agent has run, Kubespray is known by its folder alone.
pub fn find(kubeadm: &Value, on_nodes: impl IntoIterator<Item = Installer>) -> Option<Installer> {
    let has_kubesprays_folder = kubeadm::pki(kubeadm) == Path::new("/etc/kubernetes/ssl");
    on_nodes.into_iter().next().or(has_kubesprays_folder.then_some(Installer::Kubespray))
}

fn habit(installer: Installer) -> &'static str {
    match installer {
        Installer::ClusterApi => "replaces the machines and rewrites kubeadm-config at each of its own rollouts",
        Installer::Kubespray => "rewrites kubeadm-config and the manifests at each of its upgrades",
        Installer::Minikube => "may rewrite kubeadm-config and the manifests at any start",
    }
}

pub fn warning(installer: Installer) -> String {
    format!("{installer} {}, so these settings last only until then; make them there too", habit(installer))
}

/// A lost flag is drift, which can be put back. A server that has lost its keys cannot read the cluster's Secrets.
pub fn encryption_guard(installer: Installer) -> Finding {
    let problem = format!(
        "is not safe here: {installer} {}, after which API servers could not read the Secrets. Have {installer} \
         encrypt them instead",
        habit(installer)
    );
    Finding { guard: Some(Guard::Installer), field: encryption::FIELD.into(), problem }
}
