//! What happened in a run, for tests to query, for a failure to print and for the golden traces.

mod ledger;
mod words;

use std::fmt::{self, Write};
use std::rc::Rc;

use kubeturn_api::{ClusterConfigStatus, Order, Outcome, Task};
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::objects::Request;
use kubeturn_core::rollout::{KubeadmConfig, Ledger};

use crate::{Action, Fate, Misread};

#[derive(Clone)]
pub enum Event {
    // People and accidents.
    Applied(String),
    Did(Action),
    Said(String),
    // Faults between the controller and the API.
    StaleRead(&'static str),
    WatchLags,
    Misread(Misread),
    Befell(Fate),
    Conflict,
    // The controller's writes.
    LedgerSaved { before: Rc<Ledger>, after: Rc<Ledger> },
    Cordoned(String),
    Released(String),
    Avoided(String, bool),
    Evicted(String),
    JobCreated(Rc<Order>),
    JobDeleted(String),
    Published(Rc<KubeadmConfig>),
    PublishedKubelet(Rc<KubeadmConfig>),
    AddonWritten(Rc<Request>),
    Status(Rc<ClusterConfigStatus>),
    // What follows on the machines.
    Restarting(String, Task),
    Reported(String, Outcome),
    PodStarted { addon: Addon, node: String, crashes: bool },
}

/// A line for each thing that happened, with its second and who did it. A run of equal lines is told once.
pub(crate) fn tell(trace: &[(i64, Event)]) -> String {
    let mut lines = Vec::new();
    for (second, event) in trace {
        let (who, what) = words::describe(event);
        lines.extend(what.lines().map(|line| (*second, format!("{who:<7} {line}"))));
    }
    let mut story = String::new();
    for run in lines.chunk_by(|a, b| a.1 == b.1) {
        let (second, line) = &run[0];
        let _ = match run {
            [_, .., (last, _)] => writeln!(story, "{second:>6}s {line} ({} times, until {last}s)", run.len()),
            _ => writeln!(story, "{second:>6}s {line}"),
        };
    }
    story
}

/// The controller's effects and what followed from them, without faults, the ledger or status.
pub(crate) fn deeds(trace: &[(i64, Event)]) -> impl Iterator<Item = (i64, String)> {
    let is_deed = |event: &Event| {
        !matches!(
            event,
            Event::Misread(_) | Event::Befell(_) | Event::Conflict | Event::LedgerSaved { .. } | Event::Status(_)
        )
    };
    trace.iter().filter(move |(_, event)| is_deed(event)).map(|(second, event)| (*second, words::describe(event).1))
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
        write!(f, "\n{}seed {}: {}", tell(&self.trace), self.seed, self.what)
    }
}
