//! How an order fails: an outcome for the controller, and a message for a person.

use kubeturn_api::{Outcome, Report};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why an order did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedAttempt {
    pub outcome: Outcome,
    pub message: String,
    /// The last lines that the failed component wrote.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
}

impl FailedAttempt {
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self { outcome, message: message.into(), output: Vec::new() }
    }

    pub fn report(&self, attempt: u64) -> Report {
        self.report_as(attempt, self.outcome, &self.message)
    }

    /// For what has come of it since.
    pub(super) fn report_as(&self, attempt: u64, outcome: Outcome, message: &str) -> Report {
        Report { output: self.output.clone(), ..Report::new(attempt, outcome, message) }
    }
}

/// Whatever goes wrong with the host's own files and programs.
impl From<anyhow::Error> for FailedAttempt {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Outcome::HostUnfit, format!("{error:#}"))
    }
}
