//! The record of the campaign that upgrades Kubernetes.

use jiff::Timestamp;
use kubeturn_api::{Release, UpgradePhase, Version};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeRecord {
    pub phase: UpgradePhase,
    /// The control plane's version before. It is the new one where only kubelets are behind.
    pub from: Version,
    pub to: Release,
    /// What `kubeadm-config` said when it began. Another value shows that someone has run kubeadm.
    pub stored: Option<Version>,
    /// The attempt with which the phase began.
    pub pass: u64,
    /// The latest version with which a node has passed the point of no return.
    pub reached: Option<Version>,
    /// When the phase's task succeeded.
    pub task_done: Option<Timestamp>,
    /// The node and path of the last one.
    pub snapshot: Option<String>,
}

impl UpgradeRecord {
    /// Only a minor version can be emulated.
    pub fn has_trial(&self) -> bool {
        !self.to.skips_trial && self.from.series() < self.to.version.series()
    }
}
