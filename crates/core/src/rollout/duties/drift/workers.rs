//! When workers are asked to compare themselves with their revision. Only those that the spec has settings for are.
//!
//! Routine inspections go through them by name, one at a time. A worker gets an extra one when its kubelet has
//! restarted, when the user asks for another try, and for a plan.
//!
//! Every inspection also lists the worker's certificates, so any worker gets an extra one when its [list](listing) is due.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use kubeturn_api::{Order, Task};

use super::inspection::has_restarted;
use super::{Duty, interval, listing};
use crate::rollout::cluster::Node;
use crate::rollout::ledger::{Ledger, WorkerInspection};
use crate::rollout::policy::Policy;
use crate::rollout::retry;
use crate::rollout::shared::{first_few, jobs, orders, reads};
use crate::rollout::snapshot::{Read, Snapshot};
use crate::rollout::stages::workers::WorkerStates;

const TIMEOUT: SignedDuration = SignedDuration::from_mins(1);
/// Between routine ones. It keeps a large cluster quiet, whose workers are then inspected less often than asked.
const LEAST_GAP: SignedDuration = SignedDuration::from_secs(10);
/// Extra ones at once. It is also how many a plan inspects.
const MOST_OPEN: usize = 20;
/// With those that got no answer. Keeps the ledger small.
const MOST_KEPT: usize = 200;

pub fn inspect_workers(ctx: &mut Duty) {
    if reads::has_failed(ctx.seen, &Read::Workers) {
        return;
    }
    follow_extra_inspections(ctx);
    begin_extra_inspections(ctx);
    match ctx.ledger().drift.routine.clone() {
        Some(open) if !open.is_over => {
            let is_over = !keep_running(ctx, &open);
            ctx.own().routine = Some(WorkerInspection { is_over, ..open });
        }
        _ => begin_routine_inspection(ctx),
    }
}

/// The workers that are up and at rest, and that the applied revision has settings for.
fn inspectable<'a>(seen: &'a Snapshot, ledger: &Ledger) -> Vec<&'a Node> {
    let states = WorkerStates::for_applied(seen, ledger);
    let with_settings = states.all.iter().filter(|worker| worker.runs && !states.configuration(worker).is_empty());
    let nodes = with_settings.map(|worker| worker.node);
    nodes.filter(|node| node.is_ready() && !ledger.workers.claims.contains_key(&node.name)).collect()
}

fn begin_routine_inspection(ctx: &mut Duty) {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    let interval = interval(seen);
    // A worker verifies itself when it takes a change.
    let has_rested = ledger.workers.committed_at.is_none_or(|committed| seen.now >= committed + interval / 2);
    if seen.config.is_none() || !has_rested || !ledger.workers.claims.is_empty() || ledger.claim.is_some() {
        return;
    }
    let workers = inspectable(seen, ledger);
    let Some(&first) = workers.first() else { return };
    let gap = (interval / i32::try_from(workers.len()).unwrap_or(i32::MAX)).max(LEAST_GAP);
    let next = match &ledger.drift.routine {
        Some(last) if seen.now < last.since + gap => return,
        Some(last) => workers.into_iter().find(|node| node.name > last.node).unwrap_or(first),
        None => first,
    };
    ctx.own().routine = Some(new_inspection(ctx, next));
}

fn new_inspection(ctx: &mut Duty, node: &Node) -> WorkerInspection {
    WorkerInspection { node: node.name.clone(), attempt: ctx.next_attempt(), since: ctx.seen.now, is_over: false }
}

fn has_answered(seen: &Snapshot, inspection: &WorkerInspection) -> bool {
    seen.workers.report(&inspection.node).is_some_and(|report| report.attempt >= inspection.attempt)
}

/// False once the inspection is over.
fn keep_running(ctx: &mut Duty, inspection: &WorkerInspection) -> bool {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    let Some(node) = seen.workers.nodes.get(&inspection.node) else { return false };
    // A node holds one such order at a time, so a later one displaces this.
    let is_displaced = ledger.workers.claims.contains_key(&node.name)
        || ledger.drift.open_inspections().any(|other| other.node == node.name && other.attempt > inspection.attempt);
    if seen.config.is_none() || is_displaced || seen.now >= inspection.since + TIMEOUT || has_answered(seen, inspection)
    {
        return false;
    }
    ctx.act(jobs::keep_running(seen, &[inspection.attempt], |attempt| Some(unasked_order(ctx, node, attempt))));
    true
}

pub fn order(ctx: &Duty, node: &Node, attempt: u64) -> Order {
    let overrides = node.matched(&ctx.ledger().workers.applied);
    let order = orders::for_worker(ctx, node, attempt, Task::Inspect, overrides, &Policy::default());
    Order { compare: Some(ctx.seen.workers.kubelet_config().cloned().unwrap_or_default()), ..order }
}

/// A worker that the spec has no settings for only lists its certificates.
fn unasked_order(ctx: &Duty, node: &Node, attempt: u64) -> Order {
    let mut order = order(ctx, node, attempt);
    order.compare.take_if(|_| !order.settings.is_for_workers());
    order
}

/// One that is answered is forgotten, since the report then says when that was.
pub fn follow_extra_inspections(ctx: &mut Duty) {
    let seen = ctx.seen;
    for inspection in std::mem::take(&mut ctx.own().extra) {
        let is_over = inspection.is_over || !keep_running(ctx, &inspection);
        if !has_answered(seen, &inspection) && seen.workers.nodes.contains_key(&inspection.node) {
            ctx.own().extra.push(WorkerInspection { is_over, ..inspection });
        }
    }
}

fn begin_extra_inspections(ctx: &mut Duty) {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    // A rollout goes first, since a worker that takes a change verifies itself.
    let is_retry_due = ledger.drift.workers_asked.is_some() && ledger.workers.is_committed();
    if seen.config.is_none() || (seen.workers.kubelet_starts.is_empty() && !is_retry_due) {
        return;
    }
    let workers = inspectable(seen, ledger);
    let recent = asked_lately(seen, ledger);
    let mut restarted = workers.clone();
    restarted.retain(|node| !recent.contains(&node.name) && has_restarted_since_report(seen, node));
    restarted.truncate(room(ledger).min(MOST_KEPT.saturating_sub(recent.len())));
    for node in restarted {
        begin_extra_inspection(ctx, node);
    }
    if !is_retry_due {
        return;
    }
    let mut asked_for = workers;
    asked_for.retain(|node| is_asked_for(seen, ctx.ledger(), node));
    asked_for.truncate(room(ctx.ledger()));
    for node in asked_for {
        begin_extra_inspection(ctx, node);
        if let Some(round) = &mut ctx.own().workers_asked {
            round.last.clone_from(&node.name);
        }
    }
}

/// The workers whose extra inspection is open, or has just come to nothing.
fn asked_lately<'a>(seen: &Snapshot, ledger: &'a Ledger) -> BTreeSet<&'a String> {
    let recent = ledger.drift.extra.iter().filter(|extra| seen.now < extra.since + retry::WORKER_INSPECTION.pause(1));
    recent.map(|extra| &extra.node).collect()
}

/// For when no rollout is moving, since any order that one sends lists the certificates too.
pub fn begin_listings(ctx: &mut Duty) {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    if seen.config.is_none() || ledger.claim.is_some() || !ledger.workers.claims.is_empty() {
        return;
    }
    let recent = asked_lately(seen, ledger);
    let is_open = |node: &Node| ledger.drift.open_inspections().any(|open| open.node == node.name);
    // A worker's failure stays in its report for as long as status tells of it.
    let failure = ledger.workers.failure.iter().chain(&ledger.rollout.failure);
    let failed: BTreeSet<_> = failure.map(|failure| &failure.node).chain(ledger.workers.holds.keys()).collect();
    let due = seen.workers.on_linux().filter(|node| {
        node.is_ready()
            && listing::is_due(seen, node)
            && !recent.contains(&node.name)
            && !failed.contains(&node.name)
            && !is_open(node)
    });
    let due: Vec<_> = due.take(room(ledger).min(MOST_KEPT.saturating_sub(recent.len()))).collect();
    for node in due {
        begin_extra_inspection(ctx, node);
    }
}

fn room(ledger: &Ledger) -> usize {
    MOST_OPEN.saturating_sub(ledger.drift.extra.iter().filter(|extra| !extra.is_over).count())
}

fn begin_extra_inspection(ctx: &mut Duty, node: &Node) {
    let inspection = new_inspection(ctx, node);
    let extra = &mut ctx.own().extra;
    extra.retain(|earlier| earlier.node != node.name);
    if extra.len() >= MOST_KEPT
        && let Some(oldest) = extra.iter().position(|earlier| earlier.is_over)
    {
        extra.remove(oldest);
    }
    extra.push(inspection);
}

fn has_restarted_since_report(seen: &Snapshot, node: &Node) -> bool {
    seen.workers.report(&node.name).is_some_and(|report| has_restarted(seen, node, listing::time_of(report)))
}

/// Whether the worker has had no order since the user asked for another try.
fn is_asked_for(seen: &Snapshot, ledger: &Ledger, node: &Node) -> bool {
    let answered = seen.workers.report(&node.name).map_or(0, |report| report.attempt);
    ledger.drift.workers_asked.as_ref().is_some_and(|round| answered <= round.after && node.name > round.last)
}

/// False while `retry` has workers left to inspect.
pub(super) fn all_are_inspected(seen: &Snapshot, ledger: &Ledger) -> bool {
    if ledger.drift.workers_asked.is_none() {
        return true;
    }
    ledger.drift.extra.iter().all(|extra| extra.is_over)
        && !inspectable(seen, ledger).into_iter().any(|node| is_asked_for(seen, ledger, node))
}

/// The others' kubelets are about to be changed, which puts back any drift.
fn left_alone_by_target<'a>(seen: &'a Snapshot, ledger: &Ledger) -> Vec<&'a Node> {
    let states = WorkerStates::for_target(seen, ledger);
    let changing: BTreeSet<_> = states.pending().map(|worker| &worker.node.name).collect();
    inspectable(seen, ledger).into_iter().filter(|node| !changing.contains(&node.name)).collect()
}

/// Those most likely to have drifted, and then those that have gone longest without a look.
pub fn inspect_for_plan(ctx: &mut Duty) {
    let seen = ctx.seen;
    let mut workers = left_alone_by_target(seen, ctx.ledger());
    workers.sort_by_cached_key(|node| {
        let report = seen.workers.report(&node.name);
        let has_drifted = report.and_then(|report| report.findings.as_ref()).is_some_and(|f| !f.drift.is_empty());
        (!has_restarted_since_report(seen, node), !has_drifted, report.map(|report| report.attempt))
    });
    for node in workers.into_iter().take(MOST_OPEN) {
        begin_extra_inspection(ctx, node);
    }
}

pub fn sampling_note(seen: &Snapshot, ledger: &Ledger) -> Option<String> {
    match left_alone_by_target(seen, ledger).len().saturating_sub(MOST_OPEN) {
        0 => None,
        others => Some(format!("{MOST_OPEN} workers were inspected; {others} more count as they last reported")),
    }
}

pub fn silence_note(ledger: &Ledger) -> Option<String> {
    let silent = first_few(ledger.drift.extra.iter().filter(|extra| extra.is_over).map(|extra| &extra.node));
    if silent.is_empty() {
        return None;
    }
    Some(format!("these workers did not answer an inspection, and may have drifted: {silent}"))
}
