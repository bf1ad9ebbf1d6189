//! What a revision would change, shown before it is rolled out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Diff, Difference, is_default};

/// The most changes that are listed for one node.
pub const MOST_CHANGES: usize = 60;
/// The stage of a group of nodes that are to change, and that no rehearsal speaks for.
pub const UNREHEARSED: &str = "not rehearsed";
/// The stage of a group of nodes or objects that have drifted, and that the revision itself leaves alone.
pub const DRIFTED: &str = "drifted";

/// What a revision would do, as its rehearsals show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// The revision to approve.
    pub revision: String,
    /// Nodes that change alike, then addons.
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: Vec<PlanGroup>,
    /// What will be unavailable, and why.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outages: Vec<String>,
    /// What would hold it up now. Only `kubeturn plan` tries the evictions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub obstacles: Vec<String>,
    /// What may be a mistake, and stops nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// What else there is to know.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlanGroup {
    /// `control plane`, `workers`, `kube-proxy`, `coredns`, `Secrets encryption`, a phase of a rotation or an upgrade, `not rehearsed` for nodes that gave no answer, or `drifted` for what only a repair changes.
    pub stage: String,
    /// The first few of its nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: Vec<String>,
    /// How many nodes it has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub count: u32,
    /// Each with the present value as `found` and the new one as `expected`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Vec<Difference>,
    /// A unified diff for each file, Corefile and set of patches. None has the content of a Secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub diffs: Vec<Diff>,
    /// The programs that restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarts: Vec<String>,
    /// Its nodes are drained first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drains: bool,
}
