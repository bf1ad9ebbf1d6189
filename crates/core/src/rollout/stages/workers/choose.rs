//! Which workers come next: a canary for each configuration, then as many as the budget allows, zone by zone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kubeturn_api::Task;

use super::states::{WorkerState, WorkerStates};
use super::{Stage, claim};
use crate::rollout::ledger::{Hold, WorkersRecord};
use crate::rollout::policy::Policy;
use crate::rollout::shared::gate::Purpose;
use crate::rollout::shared::waits;

/// These keep the ledger well inside one ConfigMap.
const MOST_CLAIMS: usize = 500;
const MOST_HOLDS: usize = 100;

pub(super) fn claim_next(ctx: &mut Stage, states: &WorkerStates, pending: &[&WorkerState], task: Task) {
    forget_what_is_outdated(ctx, pending);
    if waits::asked_for(ctx.seen, ctx.ledger(), Purpose::of_worker(task)).is_break() {
        return;
    }
    claim_at_once(ctx, states, pending, task);
}

/// Without the waits that the user asks for.
pub(super) fn claim_at_once(ctx: &mut Stage, states: &WorkerStates, pending: &[&WorkerState], task: Task) {
    let choice = Choice { record: &ctx.ledger().workers, states, task, proven: states.proven(), now: ctx.seen.now };
    let mut chosen = choice.next(pending);
    chosen.truncate(choice.room(ctx.policy));
    for worker in chosen {
        claim::begin(ctx, worker, task);
    }
}

fn forget_what_is_outdated(ctx: &mut Stage, pending: &[&WorkerState]) {
    let nodes = &ctx.seen.workers.nodes;
    let pending: BTreeMap<_, _> = pending.iter().map(|worker| (&worker.node.name, worker)).collect();
    let record = ctx.own();
    record.holds.retain(|name, hold| {
        let Some(worker) = pending.get(name) else { return false };
        // Another Node of the name, or other labels, deserve another try.
        let is_same = worker.node.uid == hold.uid && worker.overrides == hold.overrides;
        is_same && (hold.has_failed() || hold.failed_attempts > 0 || worker.node.is_ready())
    });
    record.due.retain(|name| nodes.contains_key(name));
}

struct Choice<'a> {
    record: &'a WorkersRecord,
    states: &'a WorkerStates<'a>,
    task: Task,
    proven: BTreeSet<&'a str>,
    now: Timestamp,
}

impl Choice<'_> {
    /// A canary goes alone, and a batch stays in one zone.
    fn next<'w>(&self, pending: &[&'w WorkerState<'w>]) -> Vec<&'w WorkerState<'w>> {
        let busy: Vec<_> = pending.iter().filter(|worker| self.is_busy(worker)).collect();
        if busy.iter().any(|worker| self.needs_canary(worker)) {
            return Vec::new();
        }
        let free = pending.iter().copied().filter(|worker| self.is_free(worker));
        let (canaries, mut batch): (Vec<_>, Vec<_>) = free.partition(|worker| self.needs_canary(worker));
        if let Some(canary) = self.canary(pending, canaries, !batch.is_empty()) {
            return if busy.is_empty() { vec![canary] } else { Vec::new() };
        }
        let zone = match busy.first() {
            Some(worker) => Some(&worker.node.zone),
            None => batch.iter().map(|worker| &worker.node.zone).min(),
        };
        batch.retain(|worker| Some(&worker.node.zone) == zone);
        batch
    }

    /// One of the `free` workers whose configuration has no canary yet.
    fn canary<'w>(
        &self,
        pending: &[&WorkerState],
        mut free: Vec<&'w WorkerState<'w>>,
        has_batch: bool,
    ) -> Option<&'w WorkerState<'w>> {
        let (mut tried, mut waiting) = (BTreeSet::new(), BTreeSet::new());
        for worker in pending {
            let (configuration, hold) = (self.states.configuration(worker), self.hold(worker));
            let has_the_order = self.record.claims.get(&worker.node.name).is_some_and(|claim| !claim.is_outdated);
            if has_the_order || hold.is_some_and(Hold::has_failed) {
                tried.insert(configuration);
            }
            // An interruption may be the change's doing, so that node stays the canary. Other holds only give way to
            // the batches, or a pool that cannot be drained would starve the rest.
            if self.was_interrupted(worker) || (hold.is_some() && has_batch) {
                waiting.insert(configuration);
            }
        }
        free.retain(|worker| {
            let configuration = self.states.configuration(worker);
            !tried.contains(configuration) && (!waiting.contains(configuration) || self.was_interrupted(worker))
        });
        free.into_iter().min_by_key(|worker| &worker.node.zone)
    }

    /// How many more may be claimed.
    fn room(&self, policy: &Policy) -> usize {
        let all = &self.states.all;
        let unavailable = all.iter().filter(|worker| !worker.node.is_ready() || self.is_claimed(worker)).count();
        let mut room = policy.max_unavailable.of(all.len()).saturating_sub(unavailable);
        if self.task == Task::Undo && self.record.claims.is_empty() {
            // Nodes that the change itself took down must not keep the others on it.
            room = room.max(1);
        }
        room.min(MOST_CLAIMS.saturating_sub(self.record.claims.len()))
    }

    /// What workers ran before needs none.
    fn needs_canary(&self, worker: &WorkerState) -> bool {
        self.task != Task::Undo && !self.proven.contains(self.states.configuration(worker))
    }

    fn is_free(&self, worker: &WorkerState) -> bool {
        if !worker.node.is_ready() || self.is_claimed(worker) {
            return false;
        }
        match self.hold(worker) {
            Some(hold) => hold.until.is_some_and(|until| until <= self.now),
            None => self.record.holds.len() < MOST_HOLDS,
        }
    }

    fn is_claimed(&self, worker: &WorkerState) -> bool {
        self.record.claims.contains_key(&worker.node.name)
    }

    fn is_busy(&self, worker: &WorkerState) -> bool {
        self.record.claims.get(&worker.node.name).is_some_and(|claim| !self.record.is_silent(claim, self.now))
    }

    fn hold(&self, worker: &WorkerState) -> Option<&Hold> {
        self.record.holds.get(&worker.node.name)
    }

    fn was_interrupted(&self, worker: &WorkerState) -> bool {
        self.hold(worker).is_some_and(|hold| hold.failed_attempts > 0)
    }
}
