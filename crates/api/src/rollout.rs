use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// A node that fails always restores itself. `RollBack`, the default, also puts the other nodes back; `Halt` leaves them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// How long a node's restarted components may take to become healthy before it undoes the change. The default is 5m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_timeout: Option<Duration>,
    /// How long they must then stay healthy, which also lets load balancers see them. The default is 10s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_ready: Option<Duration>,
    /// How control-plane nodes are prepared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub control_plane: ControlPlaneRollout,
    /// How workers are prepared, and how many are changed at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub workers: WorkerRollout,
    /// What a drain may evict, and for how long it tries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: DrainSpec,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    RollBack,
    Halt,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ControlPlaneRollout {
    /// `Always`, the default, drains a node before anything on it restarts. `WhenNeeded` drains only for a change
    /// that disturbs other pods, which a static pod's does not. `Never` only cordons.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: DrainMode,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerRollout {
    /// `WhenNeeded`, the default, drains a worker only for a change that disturbs its pods. `Always` drains before
    /// every restart of the kubelet. `Never` neither cordons nor drains.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: Option<DrainMode>,
    /// How many workers may be in mid-change or down at once: a number, or a percentage that is rounded down to no
    /// less than one. The default is 10%.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_unavailable: Option<IntOrString>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DrainMode {
    #[default]
    Always,
    WhenNeeded,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainSpec {
    /// After this long the node is uncordoned, and the drain is tried again later. The default is 10m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<Duration>,
    /// Evicts pods with emptyDir volumes, whose data is lost.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delete_empty_dir_data: bool,
    /// Evicts pods that no controller would recreate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force: bool,
}
