//! kubeadm's certificates: their names, their renewal and what a node reports of them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Component, Duration, KeyVersion, is_default};

/// In a [`Certificate`].
pub const MOST_NAMES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CertificatesSpec {
    /// Renews a node's kubeadm certificates when the first of them has less than this left, for example `720h`.
    /// Without it nothing is renewed unasked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub renew_before: Option<Duration>,
    /// Kubelets serve certificates from the cluster's CA, which kubeturn approves, and the API server verifies them.
    /// Editing this starts a rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet_serving: bool,
    /// The cluster's CA, etcd's and the front proxy's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub authorities: AuthoritiesSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AuthoritiesSpec {
    /// A CA with less than this left gets a longer life with the same key, for example `8760h`. That restarts what
    /// reads it, one node at a time. Without it no CA is extended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extend_before: Option<Duration>,
    /// The CA of etcd's members and their clients.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: KeyVersion,
    /// The CA with which extension API servers check the API server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub front_proxy: KeyVersion,
    /// The cluster's CA. Replacing it is the only way to revoke a client certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubernetes: KeyVersion,
}

/// What an order asks for the CAs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AuthorityOrder {
    /// By name, those that the node is to issue again, each with how long it is to last.
    pub extend: BTreeMap<String, SignedDuration>,
    /// By name, as PEM. Each replaces the node's shorter-lived copies with the same subject and key.
    pub copies: BTreeMap<String, String>,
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
    /// `Leaf` is one of kubeadm's. The kubelet rotates its own, and nothing checks a `SelfSigned` one. The API server makes an `InMemory` one each time that it starts. A `Provided` one is a kubelet's `tlsCertFile`.
    pub kind: CertificateKind,
    /// When it became valid.
    pub not_before: Time,
    /// When it expires.
    pub not_after: Time,
    /// The issuer's name, as the certificate has it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 128))]
    pub issuer: String,
    /// For a CA, a hash of its subject and public key. All its copies have the same.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub key_id: String,
    /// For the API server's, the names and addresses that it is valid for.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_NAMES), inner(length(max = 253)))]
    pub names: Vec<String>,
    /// The name of the CA that issues it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub authority: Option<String>,
    /// Why kubeturn cannot issue this leaf or CA.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 300))]
    pub obstacle: Option<String>,
    /// Names that kubeadm requires and that it lacks. They are added when it is next issued.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 10), inner(length(max = 253)))]
    pub missing_names: Vec<String>,
}

impl Certificate {
    pub fn new(name: &str, kind: CertificateKind, not_before: Timestamp, not_after: Timestamp) -> Self {
        Self {
            name: name.into(),
            kind,
            not_before: Time(not_before),
            not_after: Time(not_after),
            issuer: String::new(),
            key_id: String::new(),
            names: Vec::new(),
            authority: None,
            obstacle: None,
            missing_names: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CertificateKind {
    Leaf,
    Authority,
    Kubelet,
    SelfSigned,
    InMemory,
    Provided,
}

/// The certificate that expires first, among those of all nodes.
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
