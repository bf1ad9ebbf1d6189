//! When nodes are asked to compare themselves with their revision.
//!
//! A control-plane node is asked as soon as anything that the API shows of it changes, and otherwise once in each
//! interval. Workers take turns, one at a time, unless they are [called](super::calls).

use jiff::SignedDuration;
use kubeturn_api::{DriftSpec, Order, Outcome, Report, Settings, Task};
use serde_json::json;

use super::record::{Inspection, Turn, Upgrade};
use crate::addons::Addon;
use crate::revision::hash;
use crate::rollout::ledger::Errand;
use crate::rollout::{Effect, Node, Pass, Policy, Progress, addons};

const DEFAULT_INTERVAL: SignedDuration = SignedDuration::from_hours(1);
const LEAST_INTERVAL: SignedDuration = SignedDuration::from_secs(30);
const RETRY_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// While kubeadm runs on the node.
const UPGRADE_POLL: SignedDuration = SignedDuration::from_secs(10);
/// An inspection takes a few seconds. After this, status stops vouching for a node that has changed.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
/// Keeps a large cluster quiet: its workers are then inspected less often than the interval asks.
const LEAST_GAP: SignedDuration = SignedDuration::from_secs(10);
const TURN_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

pub(in crate::rollout) fn interval(spec: &DriftSpec) -> Result<SignedDuration, String> {
    let Some(given) = &spec.interval else { return Ok(DEFAULT_INTERVAL) };
    let interval = given.parse().filter(|interval| *interval >= LEAST_INTERVAL);
    interval.ok_or_else(|| format!("drift.interval is '{}'; it takes a duration from {LEAST_INTERVAL:#}", given.0))
}

impl Pass<'_> {
    fn interval(&self) -> SignedDuration {
        self.seen.config.as_ref().and_then(|config| interval(&config.spec.drift).ok()).unwrap_or(DEFAULT_INTERVAL)
    }

    /// An addon counts because only a node can tell whether it was kubeadm that reset it.
    fn stamp(&self, node: &Node) -> String {
        let shared = self.seen.kubeadm.iter().chain(&self.seen.workers.config).map(|stored| &stored.config);
        let addons = Addon::ALL.map(|addon| addons::departures(addon, self.seen, &self.ledger));
        let host = json!([node.static_pods, node.versions, node.kubelet_version, node.machine, node.boot]);
        hash(json!([host, shared.collect::<Vec<_>>(), addons]))
    }

    fn is_up_to_date(&self, node: &Node) -> bool {
        self.ledger.inspection(node).is_some_and(|last| last.stamp == Some(self.stamp(node)))
    }

    /// Whether every control-plane node that is up has been asked since it last changed.
    pub(super) fn all_are_inspected(&self) -> bool {
        self.seen.control_plane().all(|node| !node.is_ready() || self.is_up_to_date(node))
    }

    /// The stamp to send, if the node is due.
    pub(in crate::rollout) fn inspection_due(&self, node: &Node) -> Option<String> {
        let ledger = &self.ledger;
        let is_rolling =
            ledger.rehearsed(node).is_some() || ledger.errands.values().any(|errand| errand.task == Task::Rehearse);
        let is_at_rest =
            ledger.has_confirmed(node, &ledger.applied) && (!is_rolling || ledger.rollout.failure.is_some());
        let lasts = |last: &Inspection| match self.interval() {
            _ if last.findings.is_upgrading => UPGRADE_POLL,
            interval if last.trouble.is_some() => interval.min(RETRY_AFTER),
            // Nodes that were inspected together move apart.
            interval => interval - interval / 200 * i32::from(hash(json!(node.name)).as_bytes()[0] % 20),
        };
        let still_holds = |last: &Inspection| {
            self.seen.now < last.time + lasts(last) && !self.has_restarted(node, last.node_time.unwrap_or(last.time))
        };
        let is_fresh = self.is_up_to_date(node) && ledger.inspection(node).is_some_and(still_holds);
        ((is_at_rest || ledger.drift.upgrade.is_some()) && !is_fresh).then(|| self.stamp(node))
    }

    pub(in crate::rollout) fn take_inspection(&mut self, node: &Node, errand: &Errand, report: Option<&Report>) {
        let earlier = self.ledger.inspection(node).map(|earlier| earlier.findings.clone());
        let trouble = match report {
            Some(report) => (report.outcome != Outcome::Succeeded).then(|| report.message.clone()),
            None => Some(format!("no Job has run there{}", self.job_trouble(errand.attempt))),
        };
        let findings = match (report.and_then(|report| report.findings.clone()), earlier) {
            (Some(findings), earlier) => {
                if earlier.is_some_and(|earlier| findings.last_upgrade > earlier.last_upgrade) {
                    self.ledger.drift.upgrade = Some(Upgrade::default());
                }
                findings
            }
            (None, earlier) => kubeturn_api::Findings { is_upgrading: false, ..earlier.unwrap_or_default() },
        };
        let (uid, stamp) = (node.uid.clone(), errand.stamp.clone());
        let node_time = report.and_then(|report| report.time.as_ref()).map(|time| time.0);
        let inspection = Inspection { uid, stamp, time: self.seen.now, node_time, findings, trouble };
        // It has been reset or replaced under a Node that was never deleted.
        let is_new = inspection.findings.is_new && inspection.trouble.is_none() && !self.ledger.applied.is_empty();
        self.ledger.drift.inspections.insert(node.name.clone(), inspection);
        if is_new && self.ledger.nodes.remove(&node.name).is_some() {
            self.ledger.drift.outdate(&node.name, false);
        }
    }

    /// A node that has changed since it was last compared, and that does not say how.
    pub(super) fn unaccounted(&self) -> Option<Progress> {
        let named = self.seen.control_plane().filter(|_| !self.ledger.applied.is_empty());
        named.filter(|node| node.is_ready()).find_map(|node| {
            let last = self.ledger.inspection(node).filter(|last| last.stamp.is_some())?;
            let errand = self.ledger.errands.get(&node.name);
            let late = errand.filter(|errand| errand.stamp != last.stamp && self.seen.now >= errand.since + PATIENCE);
            let late = late
                .map(|errand| format!("it has changed, and no Job has run there{}", self.job_trouble(errand.attempt)));
            let why = last.trouble.clone().or(late)?;
            Some(
                Progress::working("Inspecting", format!("{} cannot be checked for drift: {why}", node.name))
                    .on(&node.name),
            )
        })
    }

    /// Only workers that the spec has settings for.
    pub(in crate::rollout) fn inspect_workers(&mut self) {
        let (seen, now) = (self.seen, self.seen.now);
        self.follow_calls();
        self.call_workers();
        if let Some(turn) = self.ledger.drift.turn.clone().filter(|turn| !turn.is_over) {
            self.ledger.drift.turn = Some(Turn { is_over: !self.keep_inspecting(&turn), ..turn });
            return;
        }
        let (fleet, interval) = (&self.ledger.workers, self.interval());
        // A worker verifies itself when it takes a change.
        let has_rested = fleet.committed_at.is_none_or(|committed| now >= committed + interval / 2);
        if seen.config.is_none() || !has_rested || !fleet.visits.is_empty() || self.ledger.claim.is_some() {
            return;
        }
        let names: Vec<_> = self.inspectable_workers().into_iter().map(|node| &node.name).collect();
        let gap = (interval / i32::try_from(names.len().max(1)).unwrap_or(i32::MAX)).max(LEAST_GAP);
        let last = self.ledger.drift.turn.as_ref();
        let next = names.iter().find(|name| last.is_some_and(|last| ***name > last.node)).or(names.first());
        if let Some(node) = next.filter(|_| last.is_none_or(|last| now >= last.since + gap)) {
            let (node, attempt) = ((*node).clone(), self.ledger.next_attempt(now));
            self.ledger.drift.turn = Some(Turn { node, attempt, since: now, is_over: false });
        }
    }

    pub(super) fn has_answered(&self, turn: &Turn) -> bool {
        self.seen.workers.report(&turn.node).is_some_and(|report| report.attempt >= turn.attempt)
    }

    /// Starts the Job if there is none. False once the turn is over.
    pub(super) fn keep_inspecting(&mut self, turn: &Turn) -> bool {
        let seen = self.seen;
        // A node has one desk for such orders, so a later one displaces this.
        let is_displaced = self.ledger.workers.visits.contains_key(&turn.node)
            || self.ledger.drift.open_turns().any(|other| other.node == turn.node && other.attempt > turn.attempt);
        let is_wanted = seen.config.is_some() && !is_displaced && seen.now < turn.since + TURN_TIMEOUT;
        let Some(order) = self.turn_order(turn).filter(|_| is_wanted && !self.has_answered(turn)) else { return false };
        self.effects.extend(seen.job(turn.attempt).is_none().then(|| Effect::StartJobs(vec![order])));
        true
    }

    fn turn_order(&self, turn: &Turn) -> Option<Order> {
        let (node, applied) = (self.seen.workers.nodes.get(&turn.node)?, &self.ledger.workers.applied);
        Some(Order {
            revision: applied.id.clone(),
            settings: Settings {
                kubelet: node.matched(applied).resolve(&applied.settings).kubelet,
                ..Settings::default()
            },
            worker: Some(String::new()),
            compare: Some(self.seen.workers.stored().cloned().unwrap_or_default()),
            ..self.blank_order(&node.name, &node.uid, turn.attempt, Task::Inspect, &Policy::default())
        })
    }
}
