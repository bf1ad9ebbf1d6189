//! kubeadm's certificates: their names, their renewal and what a node reports of them.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Component, Duration, is_default};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertificatesSpec {
    /// Renews a node's kubeadm certificates when the first of them has less than this left, for example `720h`.
    /// Without it nothing is renewed unasked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub renew_before: Option<Duration>,
}

/// A certificate whose names the spec can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ServingCertificate {
    ApiServer,
    EtcdServer,
    EtcdPeer,
}

impl ServingCertificate {
    pub const ALL: [Self; 3] = [Self::ApiServer, Self::EtcdServer, Self::EtcdPeer];

    pub fn component(self) -> Component {
        if self == Self::ApiServer { Component::ApiServer } else { Component::Etcd }
    }

    /// The list of its names in its component's section, in the spec and in kubeadm's configuration alike.
    pub fn list(self) -> &'static str {
        match self {
            Self::ApiServer => "certSANs",
            Self::EtcdServer => "serverCertSANs",
            Self::EtcdPeer => "peerCertSANs",
        }
    }
}

/// Names to add to a certificate, and names to take away.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NameChanges {
    #[serde(default, skip_serializing_if = "is_default")]
    pub add: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub remove: BTreeSet<String>,
}

/// One certificate on a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    /// As `kubeadm certs check-expiration` names it.
    #[schemars(length(max = 64))]
    pub name: String,
    /// `Leaf` is one of kubeadm's. The kubelet rotates its own, and nothing checks a `SelfSigned` one. The API server makes an `InMemory` one each time that it starts.
    pub kind: CertificateKind,
    /// When it became valid.
    pub not_before: Time,
    /// When it expires.
    pub not_after: Time,
    /// The name of the CA that issues it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub authority: Option<String>,
    /// Why kubeturn cannot issue this leaf.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 300))]
    pub obstacle: Option<String>,
    /// Names that kubeadm requires and that it lacks. They are added when it is next issued.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 10), inner(length(max = 253)))]
    pub missing_names: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CertificateKind {
    Leaf,
    Authority,
    Kubelet,
    SelfSigned,
    InMemory,
}

/// The certificate that expires first, among those of all control-plane nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EarliestExpiry {
    /// When.
    pub not_after: Time,
    /// Which certificate.
    pub name: String,
    /// On which node.
    pub node: String,
}
