use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::component::FLAG_PATTERN;
use crate::{AcceptedRisk, Arg, ClusterConfigStatus, Component, ComponentSpec, EnvVar, Patch, RolloutSpec, is_default};

/// What should differ from the cluster as it was found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "kubeturn.dev",
    version = "v1alpha1",
    kind = "ClusterConfig",
    status = "ClusterConfigStatus",
    category = "kubeturn",
    doc = "The configuration of a running kubeadm cluster. Whoever can write it is root on every node.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Updated","type":"string","jsonPath":".status.nodes.summary"}"#,
    printcolumn = r#"{"name":"Revision","type":"string","priority":1,"jsonPath":".status.targetRevision"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterConfigSpec {
    /// Changes to kube-apiserver.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_server: ComponentSpec,
    /// Changes to kube-controller-manager.
    #[serde(default, skip_serializing_if = "is_default")]
    pub controller_manager: ComponentSpec,
    /// Changes to kube-scheduler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduler: ComponentSpec,
    /// Changes to etcd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: Etcd,
    /// Each entry waives one guard for one field. A refusal prints the entry to paste.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    pub accept_risks: Vec<AcceptedRisk>,
    /// How changes are rolled out. Editing this never starts a rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: RolloutSpec,
}

impl ClusterConfigSpec {
    /// One component's section, in the shape that all four share.
    pub fn component(&self, component: Component) -> ComponentSpec {
        match component {
            Component::ApiServer => self.api_server.clone(),
            Component::ControllerManager => self.controller_manager.clone(),
            Component::Scheduler => self.scheduler.clone(),
            Component::Etcd => {
                let LocalEtcd { extra_args, remove_args, extra_envs, patches } = self.etcd.local.clone();
                ComponentSpec { extra_args, remove_args, extra_envs, patches, extra_volumes: Vec::new() }
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Etcd {
    /// The members that kubeadm runs on the control-plane nodes. Refused where etcd is external.
    #[serde(default, skip_serializing_if = "is_default")]
    pub local: LocalEtcd,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalEtcd {
    /// Flags to set, in order. A name may repeat. The entries for a name replace every earlier value of that flag.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200))]
    pub extra_args: Vec<Arg>,
    /// Flags that someone else set: each returns to kubeadm's default, or goes if kubeadm has none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200), inner(length(max = 128), regex(pattern = FLAG_PATTERN)))]
    pub remove_args: Vec<String>,
    /// Environment variables to set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    pub extra_envs: Vec<EnvVar>,
    /// Any other change to the static pod, applied in order after the fields above. kubeadm does not store patches.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50))]
    pub patches: Vec<Patch>,
}
