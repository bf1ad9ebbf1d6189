//! The resource through which one node reports.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Certificate, Difference, MOST_ORDER_LOGS, OrderLog, Report, is_default};

/// Empty: a node's configuration comes from the `ClusterConfig`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "kubeturn.dev",
    version = "v1alpha1",
    kind = "NodeState",
    status = "NodeStateStatus",
    category = "kubeturn",
    doc = "Where one node stands. It is named after its Node and written only by kubeturn.",
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Revision","type":"string","jsonPath":".status.revision"}"#,
    printcolumn = r#"{"name":"Seen","type":"date","priority":1,"jsonPath":".status.lastSeen"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#
)]
pub struct NodeStateSpec {}

/// The node's agent writes `report`, `preview`, `log`, `lastSeen` and a worker's `certificates`, and the controller the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStateStatus {
    /// Where the node stands in the rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<NodePhase>,
    /// The revision that the node last confirmed. A worker keeps it through later ones that change nothing there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<String>,
    /// What is happening on the node, or what went wrong there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// Every certificate on the node, as of its last report.
    #[serde(default, skip_serializing_if = "is_default")]
    pub certificates: Vec<Certificate>,
    /// What the spec names and has been changed by other means, as of its last inspection.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift: Vec<Difference>,
    /// Edits that the spec does not name, and that would be lost at the next kubeadm upgrade.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lost_at_upgrade: Vec<Difference>,
    /// The agent's answer to its latest order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub report: Option<Report>,
    /// The agent's answer to a `kubeturn plan` or `inspect` that is running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preview: Option<Box<Report>>,
    /// What the agent did for its last few orders, oldest first. `kubeturn logs` prints it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_ORDER_LOGS))]
    pub log: Vec<OrderLog>,
    /// When an agent last looked at the node, by the node's clock.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_seen: Option<Time>,
}

impl NodeStateStatus {
    /// Without what the agent writes.
    #[must_use]
    pub fn controllers_part(&self, is_worker: bool) -> Self {
        Self {
            phase: self.phase,
            revision: self.revision.clone(),
            message: self.message.clone(),
            certificates: if is_worker { Vec::new() } else { self.certificates.clone() },
            drift: self.drift.clone(),
            lost_at_upgrade: self.lost_at_upgrade.clone(),
            ..Self::default()
        }
    }

    /// A worker's certificates outlast the report that lists them, and take the controller's memory only once.
    pub fn take_report(&mut self, mut report: Report, is_worker: bool) {
        if is_worker && !report.certificates.is_empty() {
            self.certificates = std::mem::take(&mut report.certificates);
        }
        self.report = Some(report);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodePhase {
    UpToDate,
    Pending,
    Rehearsing,
    Draining,
    Applying,
    Settling,
    // The change was stopped before anything was written there.
    Refused,
    Failed,
    Drifted,
}
