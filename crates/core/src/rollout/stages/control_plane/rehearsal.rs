//! Has every control-plane node try the revision, side by side, before any is changed.

use kubeturn_api::{Outcome, Task};

use super::{Stage, failure};
use crate::list;
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, GO_ON};
use crate::rollout::ledger::Rehearsed;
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
        if !is_sent {
            read_only_jobs::send(ctx, node, Task::Rehearse, None);
        }
    }
    let revision = &ctx.ledger().rollout.revision.id;
    let message = format!("rehearsing revision {revision} on {}", list(due.iter().map(|node| &node.name)));
    read_only_jobs::await_answers(ctx, &due, Reason::Rehearsing, &message)
}

pub fn take_rehearsal(ctx: &mut Stage, ended: &Ended) {
    match ended.report {
        Some(report) if report.outcome == Outcome::Succeeded => {
            let rehearsed = Rehearsed::new(&ended.job.uid, ended.job.overrides, report);
            ctx.own().rollout.rehearsed.insert(ended.node.into(), rehearsed);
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
