//! What a node answers to an order.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Certificate, Component, Confirmed, Diff, Difference, Findings, Installer, KeyReport, MESSAGE_LIMIT, MOST_CHANGES,
    MOST_DIFFS, RotationReport, Summons, is_default, one_line,
};

/// Of what a component that failed has written.
pub const MOST_OUTPUT_LINES: usize = 20;
/// In characters.
pub const OUTPUT_LINE_LIMIT: usize = 400;
pub const MOST_WARNINGS: usize = 10;
pub const MOST_SETTINGS: usize = 1000;

/// An agent's answer to one order. The controller treats it as untrusted input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The order that this answers.
    pub attempt: u64,
    /// How the order ended, or `Working`.
    pub outcome: Outcome,
    /// The step in hand, or the cause of a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MESSAGE_LIMIT))]
    pub message: String,
    /// Up to when it speaks for the node, by the node's clock. A kubelet that starts later is inspected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time: Option<Time>,
    /// The components that restarted, or that would.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<Component>", length(max = 5))]
    pub restarts: BTreeSet<Component>,
    /// What a rehearsal found that the order would change.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_CHANGES))]
    pub changes: Vec<Difference>,
    /// How its files and patched fields would change.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_DIFFS))]
    pub diffs: Vec<Diff>,
    /// What a rehearsal found that may be a mistake, and that stops nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_WARNINGS), inner(length(max = MESSAGE_LIMIT)))]
    pub warnings: Vec<String>,
    /// The last lines that a failed component wrote.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_OUTPUT_LINES), inner(length(max = OUTPUT_LINE_LIMIT)))]
    pub output: Vec<String>,
    /// For `kubeturn inspect`: the value of each setting on the node, without credentials.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = MOST_SETTINGS))]
    pub settings: BTreeMap<String, String>,
    /// The change would disturb the pods on the node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disturbs_pods: bool,
    /// What the rehearsal of the static pods depends on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<RehearsalInputs>,
    /// Why the node cannot run the stand-in that its change should have.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MESSAGE_LIMIT))]
    pub no_stand_in: Option<String>,
    /// What the node ran when the order ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub confirmed: Option<Confirmed>,
    /// etcd as the node saw it; absent if etcd is external or did not answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: Option<EtcdView>,
    /// The node's certificates when the order ended. A worker's are moved to `status.certificates`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub certificates: Vec<Certificate>,
    /// The certificates of a control-plane node's CAs, by name, as PEM.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = 3))]
    pub authorities: BTreeMap<String, String>,
    /// The installer whose files the node has. It is looked for whenever the certificates are listed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub installer: Option<Installer>,
    /// From an inspection that compared the node with its revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub findings: Option<Findings>,
    /// The node's encryption keys, by name or sealed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: Option<Box<KeyReport>>,
    /// Where the node stands in the rotation in hand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rotation: Option<Box<RotationReport>>,
    /// The node has taken a change that the ledger does not know, as after a restore of etcd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_ahead: bool,
    /// The pods that the node needs now to prove its change.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 2))]
    pub summons: Vec<Summons>,
}

impl Report {
    pub fn new(attempt: u64, outcome: Outcome, message: &str) -> Self {
        Self {
            attempt,
            outcome,
            message: one_line(message),
            time: None,
            restarts: BTreeSet::new(),
            changes: Vec::new(),
            diffs: Vec::new(),
            warnings: Vec::new(),
            output: Vec::new(),
            settings: BTreeMap::new(),
            disturbs_pods: false,
            inputs: None,
            no_stand_in: None,
            confirmed: None,
            etcd: None,
            certificates: Vec::new(),
            authorities: BTreeMap::new(),
            installer: None,
            findings: None,
            keys: None,
            rotation: None,
            is_ahead: false,
            summons: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RehearsalInputs {
    /// Of the manifests and of the files that their pods see, without what only names the node.
    #[schemars(length(max = 64))]
    pub hash: String,
    /// If not, the node has left the rehearsal to another with the same hash.
    pub is_rehearsed: bool,
}

// The variants have plain comments because a schema cannot describe the values of an enum one by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Working,
    Succeeded,
    // These six wrote nothing. Only the last two are tried again unasked.
    Refused,
    RehearsalFailed,
    RehearsalInconclusive,
    HostUnfit,
    Deferred,
    NeedsDrain,
    // Undone for a cause outside the change, such as a power cut.
    Interrupted,
    // Undone because the change failed.
    RolledBack,
    // The node is not healthy on its old configuration either. It reports again if it recovers.
    RestoreFailed,
}

impl Outcome {
    /// Whether the node has finished with the order for good.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Working | Self::RestoreFailed)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EtcdView {
    /// Every member, learners included.
    #[schemars(length(max = 15))]
    pub members: Vec<EtcdMember>,
    /// Active alarms, such as `NOSPACE`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 15), inner(length(max = 32)))]
    pub alarms: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EtcdMember {
    /// kubeadm names a member after its node.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The host in its first peer URL.
    #[schemars(length(max = 253))]
    pub address: String,
    /// It votes, answers and knows a leader.
    pub healthy: bool,
    /// It leads the cluster.
    pub leader: bool,
}
