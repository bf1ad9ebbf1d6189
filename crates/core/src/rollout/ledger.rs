//! The controller's whole memory: the claim, the rollout and what kubeadm's configuration was before.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kubeturn_api::{AcceptedRisk, CampaignTask, Certificate, Component, Difference, EtcdView, Report, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::campaign::Campaign;
use super::{Addons, Config, Drift, Encryption, Fleet, Node, Policy};
use crate::kubeadm::Entries;
use crate::overrides::Matched;
use crate::revision::Revision;

pub const LEDGER_FORMAT: u32 = 2;
const HISTORY_LENGTH: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub format: u32,
    /// The last attempt number given out.
    pub attempt: u64,
    /// Some node has been claimed for a revision. Until then every node runs the empty revision.
    pub touched: bool,
    /// The last revision that reached every control-plane node.
    pub applied: Revision,
    /// What `kubeadm-config` held wherever kubeturn has published.
    pub originals: Vec<Entries>,
    /// What it held there before the last publication.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Entries>,
    pub publishing: Option<Publication>,
    pub rollout: Rollout,
    pub nodes: BTreeMap<String, NodeRecord>,
    pub claim: Option<Claim>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified: Option<Verified>,
    /// Orders that are out and change no node, by node.
    pub errands: BTreeMap<String, Errand>,
    pub etcd: Option<EtcdSighting>,
    /// Each node's certificates.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inventories: BTreeMap<String, Inventory>,
    #[serde(default, skip_serializing_if = "Renewal::is_unused")]
    pub renewal: Renewal,
    #[serde(default)]
    pub workers: Fleet,
    #[serde(default)]
    pub addons: Addons,
    #[serde(default)]
    pub drift: Drift,
    #[serde(default)]
    pub campaign: Campaign,
    #[serde(default)]
    pub encryption: Encryption,
    pub history: Vec<Ending>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            format: LEDGER_FORMAT,
            attempt: 0,
            touched: false,
            applied: Revision::default(),
            originals: Vec::new(),
            earlier: Vec::new(),
            publishing: None,
            rollout: Rollout::default(),
            nodes: BTreeMap::new(),
            claim: None,
            verified: None,
            errands: BTreeMap::new(),
            etcd: None,
            inventories: BTreeMap::new(),
            renewal: Renewal::default(),
            workers: Fleet::default(),
            addons: Addons::default(),
            drift: Drift::default(),
            campaign: Campaign::default(),
            encryption: Encryption::default(),
            history: Vec::new(),
        }
    }
}

impl Ledger {
    /// Whether an order still stands. A Job that starts late asks this before it does anything.
    pub fn wants(&self, node: &str, attempt: u64) -> bool {
        let claimed =
            |claim: &Claim| claim.step == ClaimStep::Applying && claim.node == node && claim.attempt == attempt;
        self.claim.as_ref().is_some_and(claimed)
            || self.errands.get(node).is_some_and(|errand| errand.attempt == attempt)
            || self.workers.visits.get(node).is_some_and(|visit| visit.attempt == attempt && visit.has_order())
            || self.drift.open_turns().any(|turn| turn.node == node && turn.attempt == attempt)
    }

    /// The spec's revision. One that was named before its digests were salted keeps that name, or it would roll again.
    pub fn revision_of(&self, config: &Config) -> Result<Revision, String> {
        let (fresh, salt) = (config.revision()?, config.sources.salt.as_ref());
        // A preview's target has no name.
        let mut known =
            [&self.rollout.revision, &self.applied].into_iter().filter(|r| salt.is_some() && !r.id.is_empty());
        Ok(known.find(|known| Revision::salted(known.settings.clone(), salt).id == fresh.id).cloned().unwrap_or(fresh))
    }

    /// Gives such a revision salted digests, while no order carries the plain ones.
    pub(super) fn salt_digests(&mut self, config: &Config) {
        let is_at_rest = self.applied == self.rollout.revision && self.claim.is_none() && self.errands.is_empty();
        if let Some(salt) = config.sources.salt.as_ref().filter(|_| is_at_rest) {
            salt.cover(&mut self.applied.settings);
            salt.cover(&mut self.rollout.revision.settings);
        }
    }

    /// Whether the node is on the revision, and not due for a repair.
    pub fn runs(&self, node: &Node, revision: &Revision) -> bool {
        self.has_confirmed(node, revision) && self.nodes.get(&node.name).is_none_or(|record| !record.is_due)
    }

    /// Whether this Node, and not an earlier one of its name, has confirmed the revision for the labels that it has.
    pub(super) fn has_confirmed(&self, node: &Node, revision: &Revision) -> bool {
        match self.nodes.get(&node.name) {
            Some(record) => {
                record.uid == node.uid
                    && record.revision.as_ref() == Some(&revision.id)
                    && record.overrides == node.matched(revision)
            }
            None => revision.is_empty() && !self.touched,
        }
    }

    /// The node's rehearsal, unless it was of another Node or for other labels.
    pub(super) fn rehearsed(&self, node: &Node) -> Option<&Rehearsed> {
        let rehearsed = self.rollout.rehearsed.get(&node.name);
        rehearsed.filter(|done| done.uid == node.uid && done.overrides == node.matched(&self.rollout.revision))
    }

    /// What restarted on a node without being seen healthy afterwards.
    pub(super) fn unconfirmed(&self, node: &Node) -> BTreeSet<Component> {
        let record = self.nodes.get(&node.name).filter(|record| record.revision.is_none());
        record.map(|record| record.restarted.clone()).unwrap_or_default()
    }

    /// Never below the clock, so that numbers keep rising after the ledger is lost or restored from a backup.
    pub(super) fn next_attempt(&mut self, now: Timestamp) -> u64 {
        self.attempt = (self.attempt + 1).max(now.as_second().unsigned_abs());
        self.attempt
    }

    pub(super) fn withdraw_rehearsals(&mut self) {
        self.errands.retain(|_, errand| errand.task != Task::Rehearse);
    }

    pub(super) fn record_ending(&mut self, outcome: &str, time: Timestamp) {
        self.history.insert(0, Ending { revision: self.rollout.revision.id.clone(), outcome: outcome.into(), time });
        self.history.truncate(HISTORY_LENGTH);
    }
}

/// One try at one revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub revision: Revision,
    pub accept_risks: Vec<AcceptedRisk>,
    pub retry: Option<String>,
    /// The node of the controller that began it or made the last claim. Two live controllers must agree on which
    /// node is next, or they would overwrite each other's status without end.
    pub controller_node: Option<String>,
    pub rehearsed: BTreeMap<String, Rehearsed>,
    /// Orders in a row that came to nothing.
    pub setbacks: u32,
    pub delay: Option<Delay>,
    pub failure: Option<Failure>,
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

    /// A tool that drops the `retry` annotation does not ask for another try.
    pub(super) fn answers(&self, revision: &Revision, config: &Config) -> bool {
        self.revision.id == revision.id
            && self.accept_risks == config.spec.accept_risks
            && (config.retry.is_none() || self.retry == config.retry)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rehearsed {
    pub uid: String,
    #[serde(default)]
    pub overrides: Matched,
    #[serde(default)]
    pub disturbs_pods: bool,
    pub restarts: BTreeSet<Component>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Difference>,
}

impl Rehearsed {
    pub(super) fn new(uid: &str, overrides: Matched, report: &Report) -> Self {
        let Report { disturbs_pods, restarts, changes, .. } = report.clone();
        Self {
            uid: uid.into(),
            overrides,
            disturbs_pods,
            restarts,
            changes: changes.iter().map(|c| c.at("")).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delay {
    pub node: String,
    pub reason: String,
    pub message: String,
    pub until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub node: String,
    pub reason: String,
    pub message: String,
    /// Why putting the other nodes back stopped.
    pub undo_failed: Option<String>,
    /// Those that matched the node. With other labels it gets another try.
    #[serde(default)]
    pub overrides: Option<Matched>,
}

impl Failure {
    pub(super) fn new(node: &str, reason: &str, message: String) -> Self {
        Self { node: node.into(), reason: reason.into(), message, undo_failed: None, overrides: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeRecord {
    pub uid: String,
    /// `None` after a claim was given up without a report, or the cluster did not see the node healthy.
    pub revision: Option<String>,
    /// What has restarted since the applied revision, and so what an undo restarts.
    pub restarted: BTreeSet<Component>,
    /// That needed a drain, and so does the undo.
    #[serde(default)]
    pub disturbed: bool,
    #[serde(default)]
    pub overrides: Matched,
    /// It has drifted or a pass has begun, and it is to take its revision again.
    #[serde(default, rename = "isDue", skip_serializing_if = "std::ops::Not::not")]
    pub is_due: bool,
}

/// The right to disturb one node. There is at most one.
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
    pub since: Timestamp,
}

impl Claim {
    pub fn needs_survey(&self) -> bool {
        self.drains && matches!(self.step, ClaimStep::Checking | ClaimStep::Draining)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClaimStep {
    /// Evictions as a dry run.
    Checking,
    /// Cordon, then evict.
    Draining,
    Applying,
    /// The node has finished; the cluster has yet to see it healthy.
    Settling,
    /// Uncordon.
    Releasing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Errand {
    pub attempt: u64,
    pub task: Task,
    pub uid: String,
    #[serde(default)]
    pub overrides: Matched,
    pub since: Timestamp,
    /// For an inspection that compares the node with the applied revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chore: Option<CampaignTask>,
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

/// The controller has no etcd certificate, so it knows etcd from agents' reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EtcdSighting {
    pub by: String,
    pub view: Option<EtcdView>,
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Publication {
    pub attempt: u64,
    pub edits: Vec<Entries>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    pub revision: String,
    pub outcome: String,
    pub time: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inventory {
    pub uid: String,
    pub time: Timestamp,
    pub certificates: Vec<Certificate>,
    /// No renewal starts before this.
    pub rest_until: Option<Timestamp>,
    /// What the last renewal failed to do.
    pub trouble: Option<String>,
}

/// The `renew-certificates` annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Renewal {
    /// Its last value.
    pub request: Option<String>,
    /// The nodes that have yet to follow it.
    pub requested: BTreeSet<String>,
}

impl Renewal {
    fn is_unused(&self) -> bool {
        self.request.is_none()
    }
}
