//! Work between two passes: the roll call, and whatever else a campaign asks of a node.
//!
//! Each task is a read-only Job, and is tried again until it succeeds.

use std::collections::BTreeSet;

use kubeturn_api::{CampaignTask, Report, Task, names};

use super::campaign::Ctx;
use crate::list;
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::Delay;
use crate::rollout::reason::Reason;
use crate::rollout::retry::{self, WILL_TRY_AGAIN};
use crate::rollout::shared::gate;
use crate::rollout::shared::read_only_jobs::{self, Ended};

/// Goes on once every node has answered, and there is no API server beyond the `known` and no other etcd member.
pub fn roll_call(ctx: &mut Ctx, known: &BTreeSet<String>) -> Flow {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    await_ready_nodes(ctx)?;
    let unanswered: Vec<_> =
        seen.control_plane().filter(|node| !ledger.campaign.answered.contains(&node.uid)).collect();
    ask_what_runs(ctx, &unanswered)?;

    let ledger = ctx.ledger();
    let unaccounted = match ledger.campaign.servers.difference(known).next() {
        Some(address) => Some(format!("the API server at {address} has no Node labelled as control plane")),
        None => ledger.etcd_view().and_then(|view| gate::member_without_node(seen, view)),
    };
    let Some(why) = unaccounted else { return GO_ON };
    ctx.own().forget_roll_call();
    delay(ctx, "", Reason::PassBlocked, &format!("{why}, so it would miss the next pass")).wait()
}

pub fn await_ready_nodes(ctx: &Ctx) -> Flow {
    match ctx.seen.control_plane().find(|node| !node.is_ready()) {
        Some(down) => gate::node_down(down).wait(),
        None => GO_ON,
    }
}

/// Goes on if there is no node to ask.
pub fn ask_what_runs(ctx: &mut Ctx, nodes: &[&Node]) -> Flow {
    if nodes.is_empty() {
        return GO_ON;
    }
    let message = format!("asking {} what each runs", list(nodes.iter().map(|node| &node.name)));
    assign(ctx, nodes, &CampaignTask::RollCall, &Progress::working(Reason::RollCall, message))
}

pub fn take_roll_call(ctx: &mut Ctx, ended: &Ended, report: &Report) {
    ctx.own().answered.insert(ended.job.uid.clone());
    if report.etcd.is_some() {
        ctx.observe_etcd(ended.node, report.etcd.clone());
    }
}

/// Has one of these nodes do the task, unless one is at it. After a failure it is another's turn.
pub fn ask_one_of(ctx: &mut Ctx, nodes: &[&Node], task: &CampaignTask, progress: &Progress) -> Flow {
    let at_it = nodes.iter().find(|node| has_task(ctx, node, task));
    let in_turn = nodes.iter().cycle().nth(ctx.ledger().campaign.failed_attempts as usize);
    let chosen = Vec::from_iter(at_it.or(in_turn).copied());
    assign(ctx, &chosen, task, progress)
}

fn has_task(ctx: &Ctx, node: &Node, task: &CampaignTask) -> bool {
    ctx.ledger().read_only_jobs.get(&node.name).is_some_and(|job| job.campaign_task.as_ref() == Some(task))
}

fn assign(ctx: &mut Ctx, nodes: &[&Node], task: &CampaignTask, progress: &Progress) -> Flow {
    if let Some(delay) = &ctx.ledger().campaign.delay
        && ctx.seen.now < delay.until
    {
        return Progress::working(delay.reason.clone(), &delay.message).until(delay.until).wait();
    }
    ctx.own().delay = None;
    for node in nodes {
        if !has_task(ctx, node, task) {
            read_only_jobs::send(ctx, node, Task::Campaign, None).campaign_task = Some(task.clone());
        }
    }
    read_only_jobs::await_answers(ctx, nodes, progress.reason.clone(), &progress.message)
}

/// Holds up the next task, for longer after each failure. Returns what status says meanwhile.
pub fn delay(ctx: &mut Ctx, node: &str, reason: Reason, why: &str) -> Progress {
    let now = ctx.seen.now;
    let record = ctx.own();
    // Nodes that are asked together also fail together, which counts once.
    if record.delay.is_none() {
        record.failed_attempts += 1;
    }
    let until = now + retry::CAMPAIGN_TASK.pause(record.failed_attempts);
    let why = why.trim_end_matches('.');
    let message = format!("{why}{WILL_TRY_AGAIN}, or at once if the annotation {} changes", names::RETRY);
    record.delay = Some(Delay { node: node.into(), reason: reason.clone(), message: message.clone(), until });
    Progress::working(reason, message).until(until)
}
