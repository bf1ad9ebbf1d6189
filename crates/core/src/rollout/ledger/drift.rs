//! The record of drift and of kubeadm's upgrades.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kubeturn_api::Findings;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::addons::Addon;

/// Something that can drift, and that one stage can put back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    ControlPlane(String),
    Worker(String),
    KubeadmConfig,
    KubeletConfig,
    Addon(Addon),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DriftRecord {
    /// The last one of each control-plane node. A worker's is its own report.
    pub inspections: BTreeMap<String, Inspection>,
    /// Workers are inspected one at a time, by name. This one came last.
    #[serde(rename = "turn")]
    pub routine: Option<WorkerInspection>,
    /// Further inspections of workers that are open, or that got no answer. The oldest comes first.
    #[serde(rename = "calls", skip_serializing_if = "Vec::is_empty")]
    pub extra: Vec<WorkerInspection>,
    /// The user has asked for one repair of the workers, and not all of them have been inspected since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workers_asked: Option<Round>,
    /// When each field was repaired within the last day, by place and field.
    pub repairs: BTreeMap<String, Vec<Timestamp>>,
    /// The user has asked for one repair, whatever the policy.
    pub is_asked: bool,
    /// The version that the control plane last agreed on.
    pub version: Option<String>,
    /// Kept until what it dropped is being put back.
    pub upgrade: Option<Upgrade>,
}

/// What a control-plane node found when it compared itself with its revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Inspection {
    pub uid: String,
    /// A hash of what the controller saw when it sent the order. `None` once kubeturn itself has outdated it.
    pub stamp: Option<String>,
    pub time: Timestamp,
    /// By the node's clock.
    #[serde(rename = "nodeTime", skip_serializing_if = "Option::is_none")]
    pub node_time: Option<Timestamp>,
    pub findings: Findings,
    /// Why it came to nothing. The findings are then an earlier one's.
    pub trouble: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerInspection {
    pub node: String,
    pub attempt: u64,
    pub since: Timestamp,
    pub is_over: bool,
}

/// One inspection of every worker, by name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Round {
    /// A worker that has answered a later attempt needs none.
    pub after: u64,
    /// The worker that was asked last.
    pub last: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Upgrade {
    /// `None` while it is under way.
    pub ended: Option<Timestamp>,
}

impl DriftRecord {
    /// A retry also asks for every node to be inspected, and for one repair of what has drifted.
    pub(super) fn begin_rollout(&mut self, is_retry: bool, last_attempt: u64) {
        self.repairs.clear();
        self.is_asked = is_retry;
        self.workers_asked = None;
        if is_retry {
            self.workers_asked = Some(Round { after: last_attempt, last: String::new() });
            for inspection in self.inspections.values_mut() {
                inspection.stamp = None;
            }
        }
    }

    /// The node has just verified what the spec names.
    pub(in crate::rollout) fn outdate(&mut self, node: &str, is_repair: bool) {
        let Some(inspection) = self.inspections.get_mut(node) else { return };
        inspection.stamp = None;
        inspection.trouble = None;
        let Findings { last_upgrade, lost_at_upgrade, .. } = std::mem::take(&mut inspection.findings);
        // A repair leaves other edits alone. A new revision may name them.
        let lost_at_upgrade = if is_repair { lost_at_upgrade } else { Vec::new() };
        inspection.findings = Findings { lost_at_upgrade, last_upgrade, ..Findings::default() };
    }

    pub fn has_asked_in_vain(&self, worker: &str) -> bool {
        self.extra.iter().any(|inspection| inspection.is_over && inspection.node == worker)
    }

    /// The inspections of workers that are out.
    pub(in crate::rollout) fn open_inspections(&self) -> impl Iterator<Item = &WorkerInspection> {
        self.routine.iter().chain(&self.extra).filter(|inspection| !inspection.is_over)
    }
}
