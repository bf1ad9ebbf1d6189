//! How and when changes are rolled out.

use std::fmt;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutSpec {
    /// Nothing new starts. A node that is in mid-change finishes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    /// `Manual` rehearses a new revision, writes `status.plan` and waits until it is approved. The default is `Automatic`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Approval,
    /// The revision that may go ahead under `approval: Manual`. The annotation `kubeturn.dev/approve` does the same.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub approved_revision: String,
    /// A node or an addon is begun only inside one of these. Without any, at any time.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 20))]
    pub windows: Vec<Window>,
    /// Objects that must be available before each node or addon is begun.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 20))]
    pub wait_for: Vec<ObjectRef>,
    /// A node that fails always restores itself. `RollBack`, the default, also puts the other nodes back; `Halt` leaves them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_failure: OnFailure,
    /// How long a node's restarted components may take to become healthy before it undoes the change. The default is 5m,
    /// or `minReady` if that is longer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub node_timeout: Option<Duration>,
    /// How long they must then stay healthy, which also lets load balancers see them. At most `nodeTimeout`. The
    /// default is 10s.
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
pub enum Approval {
    #[default]
    Automatic,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// The days on which it opens. Without any, every day.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 7))]
    pub days: Vec<Day>,
    /// When it opens, such as "02:00". Quote it.
    #[schemars(regex(pattern = "^([01]?[0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: String,
    /// How long it stays open, at most 168h. It may run past midnight.
    pub duration: Duration,
    /// An IANA name such as `Europe/Berlin`. The default is UTC.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    /// For example `apps/v1`.
    #[schemars(length(max = 253), regex(pattern = "^([a-z0-9][-.a-z0-9]*/)?[a-z0-9]+$"))]
    pub api_version: String,
    /// A Deployment, StatefulSet or DaemonSet, or any kind with an `Available` or `Ready` condition.
    #[schemars(length(max = 63), regex(pattern = "^[A-Z][A-Za-z0-9]*$"))]
    pub kind: String,
    /// Left out for a kind that has none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63), regex(pattern = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: Option<String>,
    /// The object's name.
    #[schemars(length(max = 253), regex(pattern = "^[A-Za-z0-9][-.:_A-Za-z0-9]*$"))]
    pub name: String,
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        write!(f, "{} {namespace}{}", self.kind, self.name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    RollBack,
    Halt,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControlPlaneRollout {
    /// `Always`, the default, drains a node before anything on it restarts. `WhenNeeded` drains only for a change
    /// that disturbs other pods, which a static pod's does not. `Never` only cordons.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drain: DrainMode,
    /// Whether a second API server serves on a node while its own restarts. Left out, one does wherever clients have no
    /// other server and the node can run it. `true` requires one on every node. `false` also turns off the bypass, which
    /// lends the node's kubelet, scheduler and controller manager another node's server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stand_in: Option<bool>,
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
