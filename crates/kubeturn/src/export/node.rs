//! One node, as the API shows it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use kubeturn_api::Component;
use kubeturn_core::document::tree::Tree;
use kubeturn_core::manifest::Manifest;
use serde_json::Value;

pub(super) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub addresses: Vec<IpAddr>,
    /// Its pods in kube-system, as the kubelet or the API shows them.
    pub pods: Vec<Value>,
    /// Or why it cannot be read.
    pub kubelet: Result<Kubelet, String>,
}

#[derive(Clone, Debug)]
pub struct Kubelet {
    /// From `/configz`.
    pub config: Tree,
    pub command_line: Result<Vec<String>, String>,
}

impl Node {
    pub fn is_linux(&self) -> bool {
        self.labels.get("kubernetes.io/os").is_none_or(|os| os == "linux")
    }

    pub fn is_control_plane(&self) -> bool {
        self.labels.contains_key(CONTROL_PLANE) || self.pod(Component::ApiServer).is_some()
    }

    pub(super) fn pod(&self, component: Component) -> Option<Manifest> {
        let name = format!("{component}-{}", self.name);
        Manifest::new(component, self.pods.iter().find(|pod| pod["metadata"]["name"] == *name)?.clone()).ok()
    }

    /// Whether a value names this node's address, which no other node could bind.
    pub(super) fn is_named_in(&self, value: &Value) -> bool {
        let value = value.to_string();
        let is_whole = |rest: &str| !rest.starts_with(|c: char| c.is_ascii_hexdigit());
        self.addresses.iter().any(|address| value.split(&address.to_string()).skip(1).any(is_whole))
    }
}
