//! What happened in a run, for tests to query and for a failure to print.

use std::fmt;

use kubeturn_api::{Outcome, Task};
use kubeturn_core::rollout::ClaimStep;

use crate::{Action, Fate};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Applied(String),
    Did(Action),
    StaleRead(&'static str),
    Befell(Fate),
    Conflict,
    LedgerSaved { revision: String, claim: Option<(String, Task, ClaimStep)> },
    Cordoned(String),
    Released(String),
    Evicted(String),
    JobCreated(String, Task),
    JobDeleted(String),
    Published,
    Status(String),
    Restarting(String, Task),
    Reported(String, Outcome),
}

pub struct Violation {
    pub seed: u64,
    pub what: String,
    /// With the seconds since the start.
    pub trace: Vec<(i64, Event)>,
}

/// The test harness prints errors with `Debug`.
impl fmt::Debug for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (second, event) in &self.trace {
            write!(f, "\n{second:>6}s {event:?}")?;
        }
        write!(f, "\nseed {}: {}", self.seed, self.what)
    }
}
