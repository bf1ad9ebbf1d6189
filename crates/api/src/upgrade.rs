//! An upgrade of Kubernetes: what the spec, an order and status say of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Version, is_default};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UpgradeSpec {
    /// Where each node gets kubeadm, the kubelet and kubectl.
    #[serde(default, skip_serializing_if = "is_default")]
    pub binaries: Binaries,
    /// Whether a new minor version first runs as the old one, from where it can be taken back. The default is true.
    #[serde(default, skip_serializing_if = "is_default")]
    pub emulate: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Binaries {
    /// Has `VERSION/bin/linux/ARCH/PROGRAM` below it, each with its `.sha256`. The default is Kubernetes' own downloads.
    #[serde(default, rename = "baseURL", skip_serializing_if = "is_default")]
    #[schemars(length(max = 500))]
    pub base_url: Option<String>,
}

/// The version that a revision asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub version: Version,
    /// Without a final slash. `None` for the default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base_url: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub skips_trial: bool,
}

/// In the order of an upgrade.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum UpgradePhase {
    // Each worker fetches the release and rehearses it.
    Check,
    // The new control plane runs as the old version.
    Trial,
    Hold,
    // Back from the trial. It ends the upgrade.
    Return,
    // The point of no return.
    ControlPlane,
    Addons,
    Kubelets,
}

/// What a node is to run while an upgrade is in hand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UpgradeOrder {
    pub phase: UpgradePhase,
    /// The control plane's version before. It is the new one where only kubelets are behind.
    pub from: Version,
    pub to: Release,
}

impl UpgradeOrder {
    pub fn changes_control_plane(&self) -> bool {
        self.phase != UpgradePhase::Check && self.from != self.to.version
    }
}

/// What one control-plane node does for the whole cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UpgradeTask {
    // Keep a snapshot of etcd. The report's message has its path.
    Snapshot,
    // Have kubeadm upgrade its ConfigMaps, its access rules and the addons.
    Publish,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeStatus {
    /// The control plane's version before.
    pub from: String,
    /// The new version.
    pub to: String,
    /// In words.
    pub phase: String,
    /// Taking `kubernetesVersion` back still returns to the old version.
    pub is_reversible: bool,
    /// The value of the annotation `kubeturn.dev/approve`, or of `rollout.approvedRevision`, that it waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Option<String>,
    /// The node and path of the etcd snapshot from before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: Option<String>,
}
