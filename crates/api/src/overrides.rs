use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ApiServer, ClusterConfigSpec, ComponentSpec, Etcd, KubeletSpec, Settings, is_default};

/// Values for some nodes only. kubeadm's ConfigMaps do not carry them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// Names the entry in messages.
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z0-9]([-._A-Za-z0-9]*[A-Za-z0-9])?$"))]
    pub name: String,
    /// The nodes that it is for. An empty selector matches every node.
    pub node_selector: NodeSelector,
    /// Changes to their kubelets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet: KubeletSpec,
    /// Changes to kube-apiserver, on those that run it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_server: ApiServer,
    /// Changes to kube-controller-manager.
    #[serde(default, skip_serializing_if = "is_default")]
    pub controller_manager: ComponentSpec,
    /// Changes to kube-scheduler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduler: ComponentSpec,
    /// Changes to etcd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: Etcd,
}

impl Override {
    /// Its sections, as a spec of their own.
    pub fn layer(&self) -> ClusterConfigSpec {
        let Self { kubelet, api_server, controller_manager, scheduler, etcd, .. } = self.clone();
        ClusterConfigSpec { api_server, controller_manager, scheduler, etcd, kubelet, ..ClusterConfigSpec::default() }
    }
}

/// An override in a revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FrozenOverride {
    pub name: String,
    pub selector: NodeSelector,
    pub settings: Settings,
}

/// A label selector. A node must meet all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeSelector {
    /// Labels that a node must have, with these values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_labels: BTreeMap<String, String>,
    /// Further requirements.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    /// The label.
    pub key: String,
    /// `In` and `NotIn` need `values`; the others take none.
    pub operator: Operator,
    /// The label's values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl NodeSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let meets = |Requirement { key, operator, values }: &Requirement| match operator {
            Operator::In => labels.get(key).is_some_and(|value| values.contains(value)),
            Operator::NotIn => labels.get(key).is_none_or(|value| !values.contains(value)),
            Operator::Exists => labels.contains_key(key),
            Operator::DoesNotExist => !labels.contains_key(key),
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(meets)
    }
}
