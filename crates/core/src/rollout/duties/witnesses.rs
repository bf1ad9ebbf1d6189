//! Which witnesses should exist: those that a node has asked for in a change or its rehearsal, and no others.
//!
//! A witness is a short-lived pod that shows a node that pods still start and work there.

use std::collections::BTreeMap;

use kubeturn_api::{Outcome, Report, Task, Witness};

use crate::rollout::ledger::ClaimStep;
use crate::rollout::snapshot::Snapshot;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedWitness {
    pub node: String,
    /// Of the order that the node is carrying out.
    pub attempt: u64,
    pub witness: Witness,
    pub is_on_worker: bool,
}

/// By the name of its Job. A report is untrusted, so it counts only for an order that stands and needs them.
pub fn wanted_witnesses(seen: &Snapshot) -> BTreeMap<String, WantedWitness> {
    let mut wanted = BTreeMap::new();
    let mut add = |node: &str, attempt: u64, report: Option<&Report>, is_on_worker: bool| {
        let report = report.filter(|report| report.attempt == attempt && report.outcome == Outcome::Working);
        for summons in report.iter().flat_map(|report| &report.summons) {
            let witness = WantedWitness { node: node.into(), attempt, witness: summons.witness, is_on_worker };
            wanted.insert(summons.name(attempt), witness);
        }
    };
    if let Some(claim) = seen.ledger.claim.as_ref().filter(|claim| claim.step == ClaimStep::Applying) {
        add(&claim.node, claim.attempt, seen.reports.get(&claim.node), false);
    }
    for (node, job) in seen.ledger.read_only_jobs.iter().filter(|(_, job)| job.task == Task::Rehearse) {
        add(node, job.attempt, seen.reports.get(node), false);
    }
    for (node, claim) in &seen.ledger.workers.claims {
        if claim.has_order() && claim.task.writes() {
            add(node, claim.attempt, seen.workers.report(node), true);
        }
    }
    wanted
}
