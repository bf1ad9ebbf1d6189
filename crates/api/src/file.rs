//! Files that a spec puts on nodes.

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

/// Why `secretKeyRef` is refused in `kubelet.files`.
pub const NO_SECRET_FOR_WORKERS: &str =
    "cannot come from a Secret, since the kubelet's files go to every worker and no Secret may reach one";

/// A file for the kubelet. Give exactly one of `content`, `configMapKeyRef` and `url`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeletFile {
    /// Its name in the folder of its type.
    #[schemars(length(max = 128), regex(pattern = NAME_PATTERN))]
    pub name: String,
    /// A `File` goes to `/etc/kubeturn/kubelet-files` and a `Program` to `/opt/kubeturn/kubelet-programs`. Pods name a
    /// `SeccompProfile` as `kubeturn/NAME`. The default is `Program` with a `url`, and otherwise `File`.
    #[serde(default, rename = "type", skip_serializing_if = "is_default")]
    pub kind: Option<KubeletFileType>,
    /// A flag to set to the file's path, or to its folder if the flag's name ends in `-dir`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 128), regex(pattern = FLAG_PATTERN))]
    pub flag: Option<String>,
    /// The file's text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub content: Option<String>,
    /// A key of a ConfigMap in kubeturn's namespace, which holds text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config_map_key_ref: Option<KeyRef>,
    /// Always refused, since no Secret may reach a worker.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_key_ref: Option<KeyRef>,
    /// Where each node downloads a program. It needs `sha256`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 512))]
    pub url: Option<String>,
    /// The SHA-256 of what `url` serves, in hex.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 128))]
    pub sha256: Option<String>,
}

impl KubeletFile {
    pub fn kind(&self) -> KubeletFileType {
        self.kind.unwrap_or(if self.url.is_some() { KubeletFileType::Program } else { KubeletFileType::File })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KubeletFileType {
    File,
    Program,
    SeccompProfile,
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
