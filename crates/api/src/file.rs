//! Files that a spec puts on control-plane nodes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{FLAG_PATTERN, is_default};

/// One path element that is not hidden, so a name can neither leave its folder nor hit a draft.
const NAME_PATTERN: &str = "^[A-Za-z0-9_][A-Za-z0-9._-]*$";

/// A file that the component can read. Give exactly one of `content`, `configMapKeyRef` and `secretKeyRef`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct File {
    /// Its name in `/etc/kubernetes/kubeturn/COMPONENT`, or for etcd in `/etc/kubernetes/pki/etcd/kubeturn`.
    #[schemars(length(max = 128), regex(pattern = NAME_PATTERN))]
    pub name: String,
    /// A flag to set to the file's path.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 128), regex(pattern = FLAG_PATTERN))]
    pub flag: Option<String>,
    /// The file's text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub content: Option<String>,
    /// A key of a ConfigMap in kubeturn's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config_map_key_ref: Option<KeyRef>,
    /// A key of a Secret in kubeturn's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_key_ref: Option<KeyRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    /// The object's name.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The key in its data.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

/// A file in a revision, or a variable from a Secret. The content travels apart, in a Secret, under its digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FrozenFile {
    /// SHA-256, in hex. For content from a Secret, `salted-` and a hash that cannot be made without the cluster's salt.
    pub digest: String,
    /// It came from a Secret, so no message may quote it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret: bool,
}
