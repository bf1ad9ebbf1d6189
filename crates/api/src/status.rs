//! The status of a `ClusterConfig`.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Difference, EarliestExpiry, EncryptionStatus, Plan, RotationStatus, UpgradeStatus, is_default};

/// How far the cluster is from the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterConfigStatus {
    /// The generation of the spec that the conditions describe; -1 until the controller has seen one.
    pub observed_generation: i64,
    /// The values of the annotations `retry`, `renew-certificates`, `paused` and `approve` that the conditions describe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub observed_annotations: BTreeMap<String, String>,
    /// `Ready` is always there. `Reconciling`, `Stalled`, `Drifted` and `CertificateWarning` are there while true.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// What is worth knowing beside the state. None of it keeps the cluster from being Ready.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remarks: Vec<Remark>,
    /// The revision that the spec asks for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_revision: Option<String>,
    /// The last revision that reached every node. A rollback returns to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied_revision: Option<String>,
    /// Control-plane nodes and Linux workers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: Option<NodeCounts>,
    /// The node and step in hand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub current: Option<CurrentStep>,
    /// What the target revision would do, while it waits for approval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plan: Option<Plan>,
    /// How Secrets are stored, once the spec has had `secretsEncryption`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets_encryption: Option<EncryptionStatus>,
    /// The replacement of CAs, the service-account key and the endpoint, once the spec has asked for one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rotation: Option<RotationStatus>,
    /// The upgrade of Kubernetes that is in hand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upgrade: Option<UpgradeStatus>,
    /// The certificate that expires first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earliest_expiry: Option<EarliestExpiry>,
    /// The first few things that the spec names and that have been changed by other means.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift: Vec<Difference>,
    /// The first few edits that the spec does not name, and that would be lost at the next kubeadm upgrade.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_at_upgrade: Vec<Difference>,
    /// How the last few rollouts ended, newest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Vec<HistoryEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeCounts {
    /// How many nodes there are.
    pub total: u32,
    /// How many nodes run the target revision.
    pub updated: u32,
    /// Both numbers, as `2/3`.
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CurrentStep {
    /// The node that is claimed or waited for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<String>,
    /// What is being done or waited for.
    pub step: String,
    /// When the step is given up or tried again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deadline: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HistoryEntry {
    /// The revision that was rolled out.
    pub revision: String,
    /// `Applied`, `Renewed` for a renewal of certificates, or the reason why the rollout stalled.
    pub outcome: String,
    /// When the outcome was known.
    pub time: Time,
    /// The first few settings in which the revision differed from the one applied before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed: Vec<String>,
    /// The client that wrote the spec, such as `kubectl-edit` or `argocd-controller`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub author: String,
    /// Why the rollout stalled, or which nodes were renewed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Remark {
    /// `Paused`, `Warning` from a rehearsal, `UnusedOverride`, `LostAtUpgrade`, `NotInspected`, `NotLinux`, `Installer`, `PrepareNewNodes`, `PendingRequest` or `OldCaCopies`.
    #[schemars(with = "String")]
    pub reason: RemarkReason,
    /// What there is to know, and what to do about it.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemarkReason {
    Paused,
    Warning,
    UnusedOverride,
    LostAtUpgrade,
    NotInspected,
    NotLinux,
    Installer,
    PrepareNewNodes,
    PendingRequest,
    OldCaCopies,
    /// One that another version gives.
    #[serde(untagged)]
    Other(String),
}

impl fmt::Display for RemarkReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(name) => f.write_str(name),
            own => fmt::Debug::fmt(own, f),
        }
    }
}
