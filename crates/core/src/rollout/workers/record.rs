//! The workers' part of the ledger.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{PublishedField, Task};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::overrides::Matched;
use crate::revision::Revision;
use crate::rollout::ledger::{Failure, Rehearsed};
use crate::rollout::{Policy, Workers};

/// Every worker rehearses again before it writes, so one that does not answer need not hold up the control plane.
const REHEARSAL_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Fleet {
    /// Of the rollout's revision, only the kubelet's settings.
    pub target: Revision,
    /// The last one that reached every worker that was up.
    pub applied: Revision,
    /// When that last changed anything for them.
    pub committed_at: Option<Timestamp>,
    pub policy: Policy,
    /// The rehearsals for the target have been sent.
    pub rehearsed: bool,
    /// What they found, by configuration, while someone may read the plan.
    pub samples: BTreeMap<String, Rehearsed>,
    pub visits: BTreeMap<String, Visit>,
    pub holds: BTreeMap<String, Hold>,
    /// Workers that were given up in mid-change, whose last report may be out of date, or that have drifted.
    pub unknown: BTreeSet<String>,
    /// Some host has had settings, which outlast `kubeadm reset`. So a worker without a report has to be asked.
    pub touched: bool,
    /// The revisions that workers were given since the applied one. An undo is for those workers alone.
    pub tried: BTreeSet<String>,
    pub failure: Option<Failure>,
    /// The annotation's value when the last visit began.
    pub release_claim: Option<String>,
    pub published: Vec<PublishedField>,
    /// The attempt that is to write `kubelet-config`.
    pub publishing: Option<u64>,
}

/// A worker in hand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Visit {
    pub uid: String,
    pub attempt: u64,
    pub task: Task,
    pub overrides: Matched,
    pub step: VisitStep,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VisitStep {
    /// An order with no cordon. The node answers `NeedsDrain` if that will not do.
    Trying,
    /// Waits for its turn to be drained.
    Queued,
    Checking,
    Draining,
    Applying,
    Releasing,
}

/// A worker that is left alone for now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    pub uid: String,
    pub overrides: Matched,
    pub reason: String,
    pub message: String,
    /// `None` until the user asks for another try.
    pub until: Option<Timestamp>,
    pub setbacks: u32,
}

impl Visit {
    pub fn has_order(&self) -> bool {
        matches!(self.step, VisitStep::Trying | VisitStep::Applying)
    }

    fn awaits_cordon(&self) -> bool {
        matches!(self.step, VisitStep::Queued | VisitStep::Checking)
    }

    pub fn needs_survey(&self) -> bool {
        matches!(self.step, VisitStep::Checking | VisitStep::Draining)
    }
}

impl Fleet {
    pub fn is_committed(&self) -> bool {
        self.applied.id == self.target.id
    }

    /// The target asks nothing of workers that the applied revision did not.
    pub(super) fn is_old_news(&self) -> bool {
        self.applied.settings == self.target.settings
    }

    /// How many are cordoned, in mid-change or down.
    pub(super) fn disturbed(&self, workers: &Workers) -> usize {
        let is_begun = |name| self.visits.get(name).is_some_and(|visit| !visit.awaits_cordon());
        workers.nodes.values().filter(|node| node.is_linux() && (!node.is_ready() || is_begun(&node.name))).count()
    }

    pub(super) fn revision(&self, task: Task) -> &Revision {
        if task == Task::Undo { &self.applied } else { &self.target }
    }

    pub(super) fn deadline(&self, visit: &Visit) -> Timestamp {
        visit.since + if visit.task == Task::Rehearse { REHEARSAL_TIMEOUT } else { self.policy.report_timeout() }
    }

    /// It keeps its place in the budget, and delays nothing else.
    pub(super) fn is_silent(&self, visit: &Visit, now: Timestamp) -> bool {
        visit.has_order() && now >= self.deadline(visit)
    }

    pub fn is_busy(&self, now: Timestamp) -> bool {
        self.visits.values().any(|visit| !self.is_silent(visit, now))
    }

    /// Begins again, for a new revision or another try. Only silent workers may still be in hand.
    pub(in crate::rollout) fn retarget(&mut self, revision: &Revision) {
        self.touched |= !self.visits.is_empty();
        self.unknown.extend(std::mem::take(&mut self.visits).into_keys());
        (self.target, self.failure) = (revision.for_workers(), None);
        self.rehearsed = self.is_old_news();
        self.holds.clear();
        self.samples.clear();
    }
}
