//! The workers' stage's record.
//!
//! It holds only the workers that are in hand or in trouble. What each of the others runs is in its own report, so the
//! ledger does not grow with the cluster. A false report affects only the worker that made it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{PublishedField, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::failure::Failure;
use super::jobs::Rehearsed;
use crate::overrides::Matched;
use crate::revision::Revision;
use crate::rollout::cluster::Node;
use crate::rollout::policy::Policy;
use crate::rollout::reason::Reason;

/// Every worker rehearses again before it writes, so one that does not answer need not hold up the control plane.
const REHEARSAL_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);
/// It may have a release to download first.
const UPGRADE_CHECK_TIMEOUT: SignedDuration = SignedDuration::from_mins(6);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkersRecord {
    /// Of the rollout's revision, only the kubelet's settings.
    pub target: Revision,
    /// The last one that reached every worker that was up.
    pub applied: Revision,
    /// When that last changed anything for them.
    pub committed_at: Option<Timestamp>,
    /// As it was when the last claim was made.
    pub policy: Policy,
    /// The rehearsals for the target have been sent.
    pub rehearsed: bool,
    /// What they found, by configuration, while someone may read the plan.
    pub samples: BTreeMap<String, Rehearsed>,
    #[serde(rename = "visits")]
    pub claims: BTreeMap<String, WorkerClaim>,
    pub holds: BTreeMap<String, Hold>,
    /// Workers that need an order whatever their last report says: they were given up in mid-change, have drifted or
    /// are due for a campaign's pass.
    #[serde(rename = "unknown")]
    pub due: BTreeSet<String>,
    /// Some host has had settings, which outlast `kubeadm reset`. So a worker without a report has to be asked.
    pub touched: bool,
    /// The revisions that workers were given since the applied one. An undo is for those workers alone.
    pub tried: BTreeSet<String>,
    /// When the first of those was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tried_since: Option<Timestamp>,
    pub failure: Option<Failure>,
    /// The annotation's value when the last claim was made.
    pub release_claim: Option<String>,
    /// kubeturn's values in `kubelet-config`.
    pub published: Vec<PublishedField>,
    /// The attempt that is to write `kubelet-config`.
    pub publishing: Option<u64>,
}

/// A worker in hand. It counts against `maxUnavailable`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkerClaim {
    pub uid: String,
    pub attempt: u64,
    pub task: Task,
    pub overrides: Matched,
    pub step: WorkerStep,
    /// When the step began.
    pub since: Timestamp,
    /// Its pods had nowhere to go when it was checked, so it is only cordoned.
    #[serde(default, rename = "keepsPods", skip_serializing_if = "std::ops::Not::not")]
    pub keeps_pods: bool,
    /// The worker was silent when a later rollout began. It may be half changed, so the claim stands until it reports.
    #[serde(default, rename = "isOutdated", skip_serializing_if = "std::ops::Not::not")]
    pub is_outdated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WorkerStep {
    /// An order with no cordon. The node answers `NeedsDrain` if that will not do.
    Trying,
    /// Waits for its turn to be drained.
    Queued,
    /// Evictions as a dry run.
    Checking,
    /// Cordon, then evict.
    Draining,
    /// A second order, for the drained node.
    Applying,
    /// Uncordon.
    Releasing,
}

/// A worker that is left alone for now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    pub uid: String,
    pub overrides: Matched,
    #[schemars(with = "String")]
    pub reason: Reason,
    pub message: String,
    /// `None` until the user asks for another try.
    pub until: Option<Timestamp>,
    /// Interruptions in a row.
    #[serde(rename = "setbacks")]
    pub failed_attempts: u32,
}

impl Hold {
    pub fn has_failed(&self) -> bool {
        self.until.is_none()
    }
}

impl WorkerClaim {
    pub fn has_order(&self) -> bool {
        matches!(self.step, WorkerStep::Trying | WorkerStep::Applying)
    }

    pub fn awaits_cordon(&self) -> bool {
        matches!(self.step, WorkerStep::Queued | WorkerStep::Checking)
    }

    pub fn needs_pods(&self) -> bool {
        matches!(self.step, WorkerStep::Checking | WorkerStep::Draining)
    }
}

impl WorkersRecord {
    pub fn is_committed(&self) -> bool {
        self.applied.id == self.target.id
    }

    /// The target asks nothing of workers that the applied revision did not.
    pub fn has_nothing_new(&self) -> bool {
        self.applied.settings == self.target.settings
    }

    /// The one that an order with this task carries.
    pub fn revision(&self, task: Task) -> &Revision {
        if task == Task::Undo { &self.applied } else { &self.target }
    }

    /// For the report on its order.
    pub fn deadline(&self, claim: &WorkerClaim) -> Timestamp {
        let patience = match claim.task {
            Task::Rehearse if self.target.settings.release.is_some() => UPGRADE_CHECK_TIMEOUT,
            Task::Rehearse => REHEARSAL_TIMEOUT,
            _ => self.policy.report_timeout(),
        };
        claim.since + patience
    }

    /// Whether the target asks for a later kubelet than the node has.
    pub fn would_upgrade(&self, node: &Node) -> bool {
        self.target.settings.release.as_ref().is_some_and(|release| node.has_kubelet_before(release.version))
    }

    /// A silent worker keeps its place in the budget, and delays nothing else.
    pub fn is_silent(&self, claim: &WorkerClaim, now: Timestamp) -> bool {
        claim.has_order() && (claim.is_outdated || now >= self.deadline(claim))
    }

    /// Whether a worker is in hand that is not silent.
    pub fn is_busy(&self, now: Timestamp) -> bool {
        self.claims.values().any(|claim| !self.is_silent(claim, now))
    }

    /// Only silent workers may still be in hand.
    pub(super) fn begin_rollout(&mut self, revision: &Revision) {
        self.claims.retain(|_, claim| claim.task.writes());
        for claim in self.claims.values_mut() {
            claim.is_outdated = true;
            // If its Job has to be made again, this task gives it the applied revision. The new target is not yet
            // rehearsed or approved.
            claim.task = Task::Undo;
        }
        self.target = revision.for_workers();
        self.failure = None;
        self.rehearsed = self.has_nothing_new();
        self.holds.clear();
        self.samples.clear();
    }
}
