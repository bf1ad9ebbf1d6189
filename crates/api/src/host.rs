//! What a spec says of every node's host: the container runtime's registries, and the modes of files.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerRuntimeSpec {
    /// Mirrors and CAs, by registry. Those that are not named stay as they are. An override replaces a host's entry.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub registries: Vec<Registry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Registry {
    /// As the names of images have it, such as `docker.io` or `registry.example:5000`. `_default` is every other one.
    #[schemars(length(max = 260))]
    pub host: String,
    /// The CAs that vouch for the registry itself, in PEM.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: Option<String>,
    /// Tried in order, before the registry itself.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8))]
    pub mirrors: Vec<Mirror>,
}

impl Registry {
    pub fn is_empty(&self) -> bool {
        self.ca.is_none() && self.mirrors.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mirror {
    /// Such as `https://mirror.example`, or `https://harbor.example/v2/docker-hub` for one project of it.
    #[schemars(length(max = 512))]
    pub url: String,
    /// The CAs that vouch for the mirror, in PEM. Without them, the host's own must.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HardeningSpec {
    /// `CIS` gives Kubernetes' files the modes and owners that the CIS benchmark asks for. `Unchanged` is the default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file_modes: Option<FileModes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FileModes {
    #[serde(rename = "CIS")]
    Cis,
    Unchanged,
}
