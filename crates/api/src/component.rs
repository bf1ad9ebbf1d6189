//! The components of a node, and what a spec can set on each static pod.

use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{FLAG_PATTERN, File, KeyRef, is_default};

/// A static pod of the control plane, or the kubelet. Each static pod depends only on those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Component {
    #[serde(rename = "etcd")]
    Etcd,
    #[serde(rename = "kube-apiserver")]
    ApiServer,
    #[serde(rename = "kube-controller-manager")]
    ControllerManager,
    #[serde(rename = "kube-scheduler")]
    Scheduler,
    #[serde(rename = "kubelet")]
    Kubelet,
}

impl Component {
    /// The static pods.
    pub const ALL: [Self; 4] = [Self::Etcd, Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    /// The name of its pod, container, program and manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
        }
    }

    /// The path of its section, in the spec and in kubeadm's `ClusterConfiguration` alike.
    pub fn section(self) -> &'static str {
        match self {
            Self::Etcd => "etcd.local",
            Self::ApiServer => "apiServer",
            Self::ControllerManager => "controllerManager",
            Self::Scheduler => "scheduler",
            Self::Kubelet => "kubelet",
        }
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A flag's name as the components read it: no leading dashes, and `_` the same as `-`.
pub fn flag_name(written: &str) -> String {
    written.trim_start_matches('-').replace('_', "-")
}

/// Changes to one component. Whatever is not named here stays as it is on each node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentSpec {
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
    /// Variables that someone else set, to take out of the pod.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), inner(length(max = 128)))]
    pub remove_envs: Vec<String>,
    /// Host paths to mount.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50))]
    pub extra_volumes: Vec<HostPathMount>,
    /// Volumes that someone else added, by name: each goes with its mounts, or returns to kubeadm's default.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50), inner(length(max = 63)))]
    pub remove_volumes: Vec<String>,
    /// Files to put on each control-plane node for the component. A change of content restarts it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub files: Vec<File>,
    /// Any other change to the static pod, applied in order after the fields above. kubeadm does not store patches.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50))]
    pub patches: Vec<Patch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Arg {
    /// The flag's name. Leading dashes are optional.
    #[schemars(length(max = 128), regex(pattern = FLAG_PATTERN))]
    pub name: String,
    /// The flag's value. Quote numbers and booleans.
    #[schemars(length(max = 8192))]
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvVar {
    /// The variable's name.
    #[schemars(length(max = 128), regex(pattern = "^[A-Za-z_][A-Za-z0-9_.-]*$"))]
    pub name: String,
    /// The variable's value. Every node can read it in `kubeadm-config`, so take a secret from `valueFrom.secretKeyRef`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8192))]
    pub value: String,
    /// Takes the value from the pod or from a Secret instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value_from: Option<EnvSource>,
}

impl EnvVar {
    pub fn secret(&self) -> Option<&KeyRef> {
        self.value_from.as_ref()?.secret_key_ref.as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvSource {
    /// A field of the pod.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_ref: Option<FieldRef>,
    /// A resource request or limit of the container.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_field_ref: Option<ResourceFieldRef>,
    /// A key of a Secret in kubeturn's namespace. Its value goes into each node's manifest, and not into `kubeadm-config`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_key_ref: Option<KeyRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldRef {
    /// The version that the path is written for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_version: Option<String>,
    /// For example `status.hostIP`.
    pub field_path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceFieldRef {
    /// For example `limits.memory`.
    pub resource: String,
    /// The unit of the value, for example `1Mi`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub divisor: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostPathMount {
    /// The volume's name in the pod.
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The absolute path on the node.
    #[schemars(length(max = 1024), regex(pattern = "^/"))]
    pub host_path: String,
    /// The absolute path in the container.
    #[schemars(length(max = 1024), regex(pattern = "^/"))]
    pub mount_path: String,
    /// Mounts it read-only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// What must be at the host path, as in a `hostPath` volume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path_type: Option<PathType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PathType {
    DirectoryOrCreate,
    Directory,
    FileOrCreate,
    File,
    Socket,
    CharDevice,
    BlockDevice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Patch {
    /// As in `kubectl patch --type`. The default is `strategic`.
    #[serde(default, rename = "type", skip_serializing_if = "is_default")]
    pub kind: PatchType,
    /// Part of the pod or workload, or a list of operations for `json`. May also be a string of YAML or JSON.
    #[schemars(schema_with = "any_value")]
    pub patch: serde_json::Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PatchType {
    #[default]
    Strategic,
    Merge,
    Json,
}

fn any_value(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
