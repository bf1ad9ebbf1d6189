//! The control-plane stage's record: the rollout, what each node runs, and the claim on the one in hand.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kubeturn_api::{AcceptedRisk, Component, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::failure::{Delay, Failure};
use super::history::Origin;
use super::jobs::Rehearsed;
use crate::kubeadm::Entries;
use crate::overrides::Matched;
use crate::revision::Revision;
use crate::rollout::cluster::Config;
use crate::rollout::policy::{DrainRules, Policy};

/// Its fields are stored at the top of the ledger, so this borrows them from there.
pub struct ControlPlaneRecord<'a> {
    pub touched: &'a mut bool,
    pub applied: &'a mut Revision,
    pub originals: &'a mut Vec<Entries>,
    pub earlier: &'a mut Vec<Entries>,
    pub publishing: &'a mut Option<Publication>,
    pub rollout: &'a mut Rollout,
    pub nodes: &'a mut BTreeMap<String, NodeRecord>,
    pub claim: &'a mut Option<Claim>,
    pub verified: &'a mut Option<Verified>,
    pub ahead: &'a mut Option<Ahead>,
}

/// One try at one revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub revision: Revision,
    pub accept_risks: Vec<AcceptedRisk>,
    /// The annotation's value when it began.
    pub retry: Option<String>,
    /// The node of the controller that began it or made the last claim. Two live controllers must agree on which
    /// node is next, or they would overwrite each other's status without end.
    pub controller_node: Option<String>,
    pub rehearsed: BTreeMap<String, Rehearsed>,
    /// The hashes of the inputs with which some node's static pods have passed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passed_inputs: BTreeSet<String>,
    /// Orders in a row that came to nothing.
    #[serde(rename = "setbacks")]
    pub failed_attempts: u32,
    pub delay: Option<Delay>,
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Origin::is_unknown")]
    pub origin: Origin,
    /// The first few that its rehearsals gave.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub warnings: BTreeSet<String>,
    /// Those of the spec when a drain was last blocked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked_under: Option<DrainRules>,
}

impl Rollout {
    pub(super) fn new(revision: Revision, config: &Config, controller_node: Option<String>) -> Self {
        Self {
            revision,
            accept_risks: config.spec.accept_risks.clone(),
            retry: config.retry.clone(),
            controller_node,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeRecord {
    pub uid: String,
    /// `None` after a claim was given up without a report, or the cluster did not see the node healthy.
    pub revision: Option<String>,
    /// What has restarted since the applied revision, and so what an undo restarts.
    pub restarted: BTreeSet<Component>,
    /// The change needed a drain, and so does its undo.
    #[serde(default)]
    pub disturbed: bool,
    #[serde(default)]
    pub overrides: Matched,
    /// It is to take its revision again, because it has drifted or a campaign has begun a pass.
    #[serde(default, rename = "isDue", skip_serializing_if = "std::ops::Not::not")]
    pub is_due: bool,
    /// The attempt of the last claim on it that has ended.
    #[serde(default, rename = "lastChange", skip_serializing_if = "Option::is_none")]
    pub last_change: Option<u64>,
}

/// A node has taken a change that the ledger does not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ahead {
    pub node: String,
    pub message: String,
    /// The annotation's value when that was found.
    pub retry: Option<String>,
}

/// The right to disturb a control-plane node. There is at most one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub node: String,
    pub uid: String,
    /// To recognise its etcd member once the Node is gone.
    pub addresses: Vec<String>,
    pub attempt: u64,
    pub task: Task,
    pub restarts: BTreeSet<Component>,
    pub down_before: BTreeSet<Component>,
    pub drains: bool,
    #[serde(default)]
    pub disturbs_pods: bool,
    #[serde(default)]
    pub overrides: Matched,
    /// Frozen, since the resource may be deleted while the node is in hand.
    pub policy: Policy,
    /// The annotation's value when the claim was made.
    pub release_claim: Option<String>,
    pub step: ClaimStep,
    /// When the step began.
    pub since: Timestamp,
}

impl Claim {
    pub(super) fn needs_pods(&self) -> bool {
        self.drains && matches!(self.step, ClaimStep::Checking | ClaimStep::Draining)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClaimStep {
    /// Evictions as a dry run.
    Checking,
    /// Cordon, then evict.
    Draining,
    /// The node carries out its order.
    Applying,
    /// The node has finished; the cluster has yet to see it healthy.
    Settling,
    /// Uncordon.
    Releasing,
}

/// What the last node has seen pass its probes for `minReady`. The kubelet first probes a new container after 10 to
/// 20 s, and until then this stands in for the mirror pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    /// The Node's.
    pub uid: String,
    pub components: BTreeSet<Component>,
    pub until: Timestamp,
}

/// What is about to be written to `kubeadm-config`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Publication {
    pub attempt: u64,
    pub edits: Vec<Entries>,
}
