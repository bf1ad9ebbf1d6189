//! The sections for kube-proxy and CoreDNS.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::kubelet::any_object;
use crate::{Patch, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KubeProxySpec {
    /// `KubeProxyConfiguration` fields. Maps merge into its ConfigMap, and lists replace.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "any_object")]
    pub config: Map<String, Value>,
    /// Changes to the DaemonSet, applied in order. They may change only `spec.template`, and not the image.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50))]
    pub patches: Vec<Patch>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CoreDnsSpec {
    /// The servers that outside names are forwarded to, each an IP address with an optional port.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 15))]
    pub upstreams: Vec<String>,
    /// Zones with servers of their own.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50))]
    pub stub_zones: Vec<StubZone>,
    /// Names that CoreDNS answers itself.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200))]
    pub hosts: Vec<Host>,
    /// Replaces the whole Corefile. The three fields above then edit this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub corefile: Option<String>,
    /// How many pods the Deployment has.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 1000))]
    pub replicas: Option<u32>,
    /// Merges into the container's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// Changes to the Deployment, applied in order. They may change only `spec.template`, and not CoreDNS's image or
    /// resources.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50))]
    pub patches: Vec<Patch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StubZone {
    /// For example `corp.example`.
    pub zone: String,
    /// Each an IP address with an optional port.
    #[schemars(length(min = 1, max = 15))]
    pub servers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    /// An IPv4 or IPv6 address.
    pub ip: String,
    /// The names that resolve to it.
    #[schemars(length(min = 1, max = 50))]
    pub names: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// As in a container.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requests: BTreeMap<String, IntOrString>,
    /// As in a container.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: BTreeMap<String, IntOrString>,
}
