//! Workers that are inspected out of turn: because their kubelet has restarted, or because the user asks.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::Report;

use super::record::Turn;
use crate::rollout::{Census, Node, Pass};

/// At once. It is also how many a plan inspects.
const MOST_OPEN: usize = 20;
/// With those that got no answer. Keeps the ledger small.
const MOST_KEPT: usize = 200;
/// How long a worker that did not answer is left alone.
const SILENCE: SignedDuration = SignedDuration::from_mins(15);
/// A kubelet may start this often in an hour, and be inspected at once each time.
const FREE_STARTS: usize = 5;
const REST_PER_START: SignedDuration = SignedDuration::from_secs(20);
const LONGEST_REST: SignedDuration = SignedDuration::from_mins(10);

/// A report from the first release has no time. Attempts follow the clock, so that of its order will do.
fn time_of(report: &Report) -> Timestamp {
    let ordered = || Timestamp::from_second(i64::try_from(report.attempt).ok()?).ok();
    report.time.as_ref().map(|time| time.0).or_else(ordered).unwrap_or_default()
}

impl<'a> Pass<'a> {
    /// Whether the node's kubelet has started since it was `looked` at, by the node's clock. The more often it
    /// starts, the longer the node rests between two inspections.
    pub(super) fn has_restarted(&self, node: &Node, looked: Timestamp) -> bool {
        let Some(starts) = self.seen.workers.kubelet_starts.get(&node.name) else { return false };
        let Some(&last) = starts.iter().max().filter(|last| **last >= looked) else { return false };
        let recent = starts.iter().filter(|start| last.duration_since(**start) < SignedDuration::from_hours(1));
        let excess = i32::try_from(recent.count().saturating_sub(FREE_STARTS)).unwrap_or(i32::MAX);
        excess == 0 || self.seen.now.duration_since(looked) >= (REST_PER_START * excess).min(LONGEST_REST)
    }

    /// The workers that are up and at rest, and that the applied revision has settings for.
    pub(super) fn inspectable_workers(&self) -> Vec<&'a Node> {
        let fleet = &self.ledger.workers;
        let census = Census::take(&self.seen.workers, fleet, &fleet.applied);
        let set = census.entries.iter().filter(|entry| entry.runs && !census.configuration(entry).is_empty());
        set.map(|entry| entry.node).filter(|node| node.is_ready() && !fleet.visits.contains_key(&node.name)).collect()
    }

    fn worker_has_restarted(&self, node: &Node) -> bool {
        self.seen.workers.report(&node.name).is_some_and(|report| self.has_restarted(node, time_of(report)))
    }

    /// Whether the worker has had no order since the user asked for another try.
    fn is_asked_for(&self, node: &Node) -> bool {
        let answered = self.seen.workers.report(&node.name).map_or(0, |report| report.attempt);
        self.ledger.drift.workers_asked.as_ref().is_some_and(|asked| answered <= asked.after && node.name > asked.last)
    }

    /// False while `retry` has workers left to inspect.
    pub(super) fn workers_are_inspected(&self) -> bool {
        let drift = &self.ledger.drift;
        drift.workers_asked.is_none()
            || (drift.calls.iter().all(|call| call.is_over)
                && !self.inspectable_workers().into_iter().any(|node| self.is_asked_for(node)))
    }

    /// Keeps the calls going. One that is answered is forgotten, since the report then says when that was.
    pub(in crate::rollout) fn follow_calls(&mut self) {
        for call in std::mem::take(&mut self.ledger.drift.calls) {
            let is_over = call.is_over || !self.keep_inspecting(&call);
            if !self.has_answered(&call) && self.seen.workers.nodes.contains_key(&call.node) {
                self.ledger.drift.calls.push(Turn { is_over, ..call });
            }
        }
    }

    pub(super) fn call_workers(&mut self) {
        let ledger = &self.ledger;
        // A rollout goes first, since a worker that takes a change verifies itself.
        let is_retry_due = ledger.drift.workers_asked.is_some() && ledger.workers.is_committed();
        if self.seen.config.is_none() || (self.seen.workers.kubelet_starts.is_empty() && !is_retry_due) {
            return;
        }
        let workers = self.inspectable_workers();
        let recent = self.ledger.drift.calls.iter().filter(|call| self.seen.now < call.since + SILENCE);
        let called: BTreeSet<_> = recent.map(|call| &call.node).collect();
        let restarted = workers.iter().filter(|node| !called.contains(&node.name) && self.worker_has_restarted(node));
        let room = self.room_for_calls().min(MOST_KEPT.saturating_sub(called.len()));
        for node in restarted.take(room).collect::<Vec<_>>() {
            self.call(node);
        }
        let asked = workers.iter().filter(|node| is_retry_due && self.is_asked_for(node));
        for node in asked.take(self.room_for_calls()).collect::<Vec<_>>() {
            self.call(node);
            if let Some(asked) = &mut self.ledger.drift.workers_asked {
                asked.last.clone_from(&node.name);
            }
        }
    }

    /// The others' kubelets are about to be changed, which puts back any drift.
    fn workers_left_alone(&self) -> Vec<&'a Node> {
        let fleet = &self.ledger.workers;
        let census = Census::take(&self.seen.workers, fleet, &fleet.target);
        let changing: BTreeSet<_> = census.pending().map(|entry| &entry.node.name).collect();
        self.inspectable_workers().into_iter().filter(|node| !changing.contains(&node.name)).collect()
    }

    /// Those most likely to have drifted, and then those that have gone longest without a look.
    pub(in crate::rollout) fn call_workers_for_plan(&mut self) {
        let mut workers = self.workers_left_alone();
        workers.sort_by_cached_key(|node| {
            let report = self.seen.workers.report(&node.name);
            let has_drifted = report.and_then(|report| report.findings.as_ref()).is_some_and(|f| !f.drift.is_empty());
            (!self.worker_has_restarted(node), !has_drifted, report.map(|report| report.attempt))
        });
        workers.into_iter().take(MOST_OPEN).for_each(|node| self.call(node));
    }

    pub(in crate::rollout) fn sampling_note(&self) -> Option<String> {
        let others = self.workers_left_alone().len().saturating_sub(MOST_OPEN);
        (others > 0).then(|| format!("{MOST_OPEN} workers were inspected; {others} more count as they last reported"))
    }

    pub(in crate::rollout) fn silence_note(&self) -> Option<String> {
        let silent = self.ledger.drift.calls.iter().filter(|call| call.is_over).map(|call| &call.node);
        let silent = crate::rollout::workers::some(silent);
        (!silent.is_empty())
            .then(|| format!("these workers did not answer an inspection, and may have drifted: {silent}"))
    }

    fn room_for_calls(&self) -> usize {
        MOST_OPEN.saturating_sub(self.ledger.drift.calls.iter().filter(|call| !call.is_over).count())
    }

    fn call(&mut self, node: &Node) {
        let (attempt, calls) = (self.ledger.next_attempt(self.seen.now), &mut self.ledger.drift.calls);
        calls.retain(|call| call.node != node.name);
        if let Some(oldest) = calls.iter().position(|call| call.is_over).filter(|_| calls.len() >= MOST_KEPT) {
            calls.remove(oldest);
        }
        calls.push(Turn { node: node.name.clone(), attempt, since: self.seen.now, is_over: false });
    }
}
