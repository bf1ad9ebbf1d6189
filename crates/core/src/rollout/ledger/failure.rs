//! How the ledger remembers what went wrong.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::overrides::Matched;
use crate::rollout::reason::Reason;

/// A wait before the next try.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delay {
    pub node: String,
    #[schemars(with = "String")]
    pub reason: Reason,
    pub message: String,
    pub until: Timestamp,
}

/// Why a stage has stopped. It stands until the spec changes or the user asks for another try.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub node: String,
    #[schemars(with = "String")]
    pub reason: Reason,
    pub message: String,
    /// Why putting the other nodes back stopped.
    pub undo_failed: Option<String>,
    /// Those that matched the node. With other labels it gets another try.
    #[serde(default)]
    pub overrides: Option<Matched>,
}

impl Failure {
    pub(in crate::rollout) fn new(node: &str, reason: Reason, message: String) -> Self {
        Self { node: node.into(), reason, message, undo_failed: None, overrides: None }
    }
}
