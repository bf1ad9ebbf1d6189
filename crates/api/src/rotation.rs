//! The spec and status of a rotation: the replacement of a CA, the service-account key or the API endpoint.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyVersion {
    /// A higher number than ever before replaces the key. The one that kubeadm made has version 0.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 2_147_483_647))]
    pub key_version: u32,
}

/// What can be rotated. Several are rotated one after another, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Subject {
    EtcdCa,
    FrontProxyCa,
    ServiceAccountKey,
    ClusterCa,
    Endpoint,
}

impl Subject {
    /// The field of the spec that asks for it.
    pub fn field(self) -> &'static str {
        match self {
            Self::EtcdCa => "certificates.authorities.etcd.keyVersion",
            Self::FrontProxyCa => "certificates.authorities.frontProxy.keyVersion",
            Self::ServiceAccountKey => "serviceAccountKey.keyVersion",
            Self::ClusterCa => "certificates.authorities.kubernetes.keyVersion",
            Self::Endpoint => "controlPlaneEndpoint",
        }
    }

    /// Its name in a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            Self::EtcdCa => "etcd CA",
            Self::FrontProxyCa => "front-proxy CA",
            Self::ServiceAccountKey => "service-account key",
            Self::ClusterCa => "cluster CA",
            Self::Endpoint => "API endpoint",
        }
    }
}

/// What a revision asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RotationSettings {
    /// Those above 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub versions: BTreeMap<Subject, u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub endpoint: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RotationStatus {
    /// The rotation in hand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub current: Option<CurrentRotation>,
    /// By field, the highest version that each key has had. Only a higher one replaces it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_versions: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CurrentRotation {
    /// The field of the spec that asked for it.
    pub field: String,
    /// Such as `phase 3 of 7: trust both keys`.
    pub phase: String,
    /// The field has been taken back, so the cluster returns to what it had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_abandoned: bool,
    /// While it waits: the value for the annotation `kubeturn.dev/approve`, which `kubeturn approve` sets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<String>,
    /// What kubeturn knows that the next phase would break.
    #[serde(default, skip_serializing_if = "is_default")]
    pub would_break: Vec<String>,
}
