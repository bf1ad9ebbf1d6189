//! The way forward: rehearse everywhere, then claim one node after another.

use std::collections::BTreeSet;

use kubeturn_api::{Component, Task};

use super::gate::{self, Purpose};
use super::{Claim, ClaimStep, Decision, Node, Pass, Policy, Progress, State, sequence};

impl Pass<'_> {
    pub(super) fn roll(&mut self, policy: &Policy) -> Decision {
        let ledger = &self.ledger;
        let has_nothing_at_stake =
            ledger.rollout.revision.is_empty() && ledger.addons.revision == ledger.rollout.revision.id;
        if let Some(wait) = self.upgrade_in_progress().filter(|_| !has_nothing_at_stake) {
            return self.visits_in_hand().unwrap_or(wait).into();
        }
        let (workers, addons) = (self.rehearse_workers(policy), self.rehearse_addons(false));
        if let Some(refusal) = addons.clone().filter(|addons| addons.state == State::Stalled) {
            return refusal.into();
        }
        let others = workers.or(addons);
        let target = &self.ledger.rollout.revision;
        let pending: Vec<_> = self.seen.control_plane().filter(|node| !self.ledger.runs(node, target)).collect();
        if pending.is_empty() {
            let wait = others.map(Decision::from).or_else(|| self.await_strangers(policy));
            return wait.or_else(|| self.finish()).unwrap_or_else(|| self.roll_later_stages(policy));
        }
        if let Some(wait) = self.delayed().or_else(|| self.upgrade_in_progress()) {
            return wait.into();
        }
        if let Some(decision) = self.supply_keys(&pending, policy).or_else(|| self.rehearse(&pending, policy)) {
            return decision;
        }
        // A worker in mid-change verifies itself against the API servers.
        if let Some(wait) = others.or_else(|| self.visits_in_hand()) {
            return wait.into();
        }

        let rehearsed = |node: &Node| self.ledger.rehearsed(node);
        // A node that already has the files would otherwise pass as one with nothing to do, healthy or not.
        let restarts = |node: &Node| Some(&rehearsed(node)?.restarts | &self.ledger.unconfirmed(node));
        let mut work: Vec<_> = pending.iter().filter_map(|node| Some((*node, restarts(node)?))).collect();
        // A node that joined without the key gets it before any more servers write with it.
        let is_blind = |node: &Node| self.ledger.encryption.is_blind(node);
        if work.iter().any(|(node, _)| is_blind(node)) {
            work.retain(|(node, restarts)| is_blind(node) || gate::repairs(self.seen, node, restarts));
        }
        let unrehearsed = pending.iter().find(|node| rehearsed(node).is_none());
        match (sequence::first(self.seen, &self.ledger, work), unrehearsed) {
            (Some((node, restarts)), None) => self.take(node, restarts, Task::Apply, policy),
            // Only a repair may go before every node has rehearsed.
            (Some((node, restarts)), _) if gate::repairs(self.seen, node, &restarts) => {
                self.take(node, restarts, Task::Apply, policy)
            }
            (_, down) => gate::node_down(down.unwrap_or(&pending[0])).into(),
        }
    }

    /// Workers that are down or catching up do not hold up the addons.
    fn roll_later_stages(&mut self, policy: &Policy) -> Decision {
        let workers = self.roll_workers(policy);
        let fleet = &self.ledger.workers;
        let is_done = fleet.is_committed() && fleet.publishing.is_none() && !fleet.is_busy(self.seen.now);
        if is_done { self.roll_addons(policy, workers) } else { workers }
    }

    /// Claims a node, if the gate allows.
    pub(super) fn take(&mut self, node: &Node, restarts: BTreeSet<Component>, task: Task, policy: &Policy) -> Decision {
        let purpose = Purpose::of(self.seen, node, &restarts, task);
        let held = self.hold_back(purpose).filter(|_| task != Task::Renew);
        if let Some(wait) = held.or_else(|| gate::nodes(self.seen, node, &restarts, purpose)) {
            return wait.into();
        }
        if gate::needs_etcd(self.seen, &restarts, purpose)
            && let Some(wait) = self.await_etcd(policy, |view, seen| gate::etcd(seen, view, node, purpose))
        {
            return wait;
        }
        let (revision, disturbs_pods) = match task {
            Task::Undo => (&self.ledger.applied, self.ledger.nodes.get(&node.name).is_some_and(|r| r.disturbed)),
            Task::Apply => {
                (&self.ledger.rollout.revision, self.ledger.rehearsed(node).is_some_and(|r| r.disturbs_pods))
            }
            _ => (&self.ledger.applied, false),
        };
        let overrides = node.matched(revision);
        let drains = policy.drains(purpose, &restarts, disturbs_pods);
        self.ledger.errands.clear();
        self.ledger.touched |= task != Task::Renew;
        self.ledger.rollout.controller_node.clone_from(&self.seen.own_node);
        self.ledger.claim = Some(Claim {
            node: node.name.clone(),
            uid: node.uid.clone(),
            addresses: node.addresses.clone(),
            attempt: self.ledger.next_attempt(self.seen.now),
            task,
            drains,
            disturbs_pods,
            overrides,
            step: if restarts.is_empty() { ClaimStep::Applying } else { ClaimStep::Checking },
            restarts,
            down_before: self.seen.down(node),
            policy: policy.clone(),
            release_claim: self.seen.config.as_ref().and_then(|config| config.release_claim.clone()),
            since: self.seen.now,
        });
        self.drive_claim().unwrap_or_else(|| Progress::working("Planning", "choosing the next node").into())
    }

    pub(super) fn delayed(&mut self) -> Option<Progress> {
        self.ledger.rollout.delay.take_if(|delay| delay.until <= self.seen.now);
        let delay = self.ledger.rollout.delay.as_ref()?;
        Some(Progress::working(&delay.reason, &delay.message).on(&delay.node).until(delay.until))
    }

    /// A host whose Node was deleted drops out of the count, but it is not done while its etcd member remains.
    fn await_strangers(&mut self, policy: &Policy) -> Option<Decision> {
        let (seen, ledger) = (self.seen, &self.ledger);
        let target = &ledger.rollout.revision.id;
        let is_unfinished = ledger.applied.id != *target
            || ledger.nodes.values().any(|record| record.revision.as_ref() != Some(target));
        let view = ledger.etcd.as_ref().and_then(|sighting| sighting.view.as_ref());
        let in_doubt = seen.has_stacked_etcd() && view.is_none_or(|view| gate::stranger(view, seen).is_some());
        if is_unfinished && in_doubt { self.await_etcd(policy, gate::stranger) } else { None }
    }

    /// Commits the control plane. `None` once that is published.
    fn finish(&mut self) -> Option<Decision> {
        self.commit_control_plane();
        self.publish()
    }

    pub(super) fn commit_control_plane(&mut self) {
        let (seen, ledger) = (self.seen, &mut self.ledger);
        ledger.withdraw_rehearsals();
        ledger.inventories.retain(|name, _| seen.node(name).is_some());
        ledger.drift.inspections.retain(|name, _| seen.node(name).is_some());
        ledger.renewal.requested.retain(|name| seen.node(name).is_some());
        ledger.rollout.rehearsed.clear();
        ledger.rollout.delay = None;
        ledger.nodes.retain(|name, _| seen.node(name).is_some());
        ledger.nodes.values_mut().for_each(|record| (record.restarted, record.disturbed) = Default::default());
        if ledger.applied != ledger.rollout.revision {
            if let Ok(stored) = &seen.kubeadm {
                ledger.earlier = ledger.originals.iter().map(|original| original.read(&stored.config)).collect();
            }
            ledger.applied = ledger.rollout.revision.clone();
            self.announce_publication();
        }
    }
}
