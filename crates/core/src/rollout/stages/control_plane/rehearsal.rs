//! Has every control-plane node try the revision, side by side, before any is changed.
//!
//! Only one node of each set of overrides starts the static pods at first. The others plan the change, and report a
//! hash of all that those pods would read. A node whose hash differs then gets a whole rehearsal of its own.

use kubeturn_api::{Outcome, Task};

use super::{Stage, failure};
use crate::list;
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, GO_ON};
use crate::rollout::ledger::{Ledger, Rehearsed};
use crate::rollout::reason::Reason;
use crate::rollout::shared::jobs;
use crate::rollout::shared::read_only_jobs::{self, Ended};

/// Goes on once every pending node that is up has rehearsed.
pub fn rehearse(ctx: &mut Stage, pending: &[&Node]) -> Flow {
    let mut due = pending.to_vec();
    due.retain(|node| node.is_ready() && ctx.ledger().rehearsed(node).is_none());
    if due.is_empty() {
        return GO_ON;
    }
    for node in &due {
        let is_sent = ctx.ledger().read_only_jobs.get(&node.name).is_some_and(|job| job.task == Task::Rehearse);
        if is_sent {
            continue;
        }
        let may_share = is_rehearsed_elsewhere(ctx.ledger(), node);
        let has_told_its_inputs = ctx.ledger().rollout.rehearsed.contains_key(&node.name);
        // The other node may turn out to have the same.
        if may_share && has_told_its_inputs {
            continue;
        }
        read_only_jobs::send(ctx, node, Task::Rehearse, None).shares_rehearsal = may_share;
    }
    let revision = &ctx.ledger().rollout.revision.id;
    let message = format!("rehearsing revision {revision} on {}", list(due.iter().map(|node| &node.name)));
    read_only_jobs::await_answers(ctx, &due, Reason::Rehearsing, &message)
}

/// Whether a node with the same overrides is starting the static pods now.
fn is_rehearsed_elsewhere(ledger: &Ledger, node: &Node) -> bool {
    let overrides = node.matched(&ledger.rollout.revision);
    let mut out = ledger.read_only_jobs.values();
    out.any(|job| job.task == Task::Rehearse && !job.shares_rehearsal && job.overrides == overrides)
}

pub fn take_rehearsal(ctx: &mut Stage, ended: &Ended) {
    match ended.report {
        Some(report) if report.outcome == Outcome::Succeeded => {
            let rehearsed = Rehearsed::new(&ended.job.uid, ended.job.overrides, report);
            ctx.own().rollout.rehearsed.insert(ended.node.into(), rehearsed);
            if let Some(inputs) = report.inputs.as_ref().filter(|inputs| inputs.is_rehearsed) {
                ctx.own().rollout.passed_inputs.insert(inputs.hash.clone());
            }
            ctx.take_warnings(report);
            if report.etcd.is_some() {
                ctx.observe_etcd(ended.node, report.etcd.clone());
            }
        }
        Some(report) => failure::take_bad_news(ctx, ended.node, report),
        None if ended.is_reachable => {
            let why = format!("the rehearsal did not run{}", jobs::trouble(ctx.seen, ended.job.attempt));
            failure::count_failed_attempt(ctx, ended.node, Reason::RehearsalDidNotRun, &why);
        }
        None => {}
    }
}
