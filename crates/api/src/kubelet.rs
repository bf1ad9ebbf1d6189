//! The kubelet's section, and what a node confirms of it.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Arg, FLAG_PATTERN, KubeletFile, is_default};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeletSpec {
    /// `KubeletConfiguration` fields. Maps merge into the node's own, and lists replace.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub config: Map<String, Value>,
    /// Flags, in order. A flag wins over its field in `config`, and over the node's own flag of that name.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    pub extra_args: Vec<Arg>,
    /// Flags to take out of the node's own files, such as `/etc/default/kubelet`. In an override, also flags
    /// to drop from the `extraArgs` before it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), inner(length(max = 128), regex(pattern = FLAG_PATTERN)))]
    pub remove_args: Vec<String>,
    /// Credential providers, seccomp profiles and other files. An override replaces the one of the same name.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub files: Vec<KubeletFile>,
}

impl KubeletSpec {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}

pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A field that kubeturn has written to a shared object. From `kubelet-config`, a join or an upgrade copies it into a
/// node's `config.yaml`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PublishedField {
    pub path: Vec<String>,
    /// `None` if the field was not there.
    pub original: Option<Value>,
    /// Every value that a node may still hold.
    pub values: Vec<Value>,
}

/// What a node's journal says that its kubelet runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Confirmed {
    /// The Node that it was confirmed for.
    #[schemars(length(max = 64))]
    pub node_uid: String,
    /// The revision that brought it.
    #[schemars(length(max = 64))]
    pub revision: String,
    /// A hash of this node's settings for the kubelet and the host.
    #[schemars(length(max = 64))]
    pub kubelet: String,
    /// The machine that the Node stood for. Another one can join under a Node that was never deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub machine: String,
    /// The last pass of a rotation that it has taken.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rotation: u64,
}
