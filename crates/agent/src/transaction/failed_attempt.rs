//! How an order fails: an outcome for the controller, and a message for a person.

use kubeturn_api::{Outcome, Report};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why an order did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedAttempt {
    pub outcome: Outcome,
    pub message: String,
}

impl FailedAttempt {
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self { outcome, message: message.into() }
    }

    pub fn report(&self, attempt: u64) -> Report {
        Report::new(attempt, self.outcome, &self.message)
    }
}

/// Whatever goes wrong with the host's own files and programs.
impl From<anyhow::Error> for FailedAttempt {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Outcome::HostUnfit, format!("{error:#}"))
    }
}
