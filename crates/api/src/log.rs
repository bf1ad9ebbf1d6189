//! What a node's agent did, kept in its `NodeState` so that it outlasts the Job.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MESSAGE_LIMIT, MOST_OUTPUT_LINES, OUTPUT_LINE_LIMIT, Outcome, Task, is_default};

/// A rehearsal, a change and its undo, and one from before them.
pub const MOST_ORDER_LOGS: usize = 4;
pub const MOST_STEPS: usize = 24;

/// What the agent did for one order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OrderLog {
    /// The order's number.
    pub attempt: u64,
    /// What the node was asked to do.
    #[schemars(with = "String")]
    pub task: Task,
    /// The revision that the order was for.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub revision: String,
    /// The first step and the latest ones, oldest first.
    #[schemars(length(max = MOST_STEPS))]
    pub steps: Vec<LoggedStep>,
    /// The last lines that a failed component wrote.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_OUTPUT_LINES), inner(length(max = OUTPUT_LINE_LIMIT)))]
    pub output: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LoggedStep {
    /// When the step began, by the node's clock.
    pub time: Time,
    /// `Working`, or how the order ended.
    pub outcome: Outcome,
    /// What the agent was doing, or the cause of a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MESSAGE_LIMIT))]
    pub message: String,
}
