//! Which workers come next: a canary for each configuration, then as many as the budget allows, zone by zone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use kubeturn_api::{Component, OnFailure, Outcome, Task, names, one_line};

use super::census::Entry;
use super::{Census, Visit, VisitStep, some};
use crate::kubelet::flags;
use crate::list;
use crate::overrides::all_layers;
use crate::rollout::gate::Purpose;
use crate::rollout::ledger::Failure;
use crate::rollout::{Decision, HOST_BINARY, Pass, Policy, Progress};

/// These keep the ledger well inside one ConfigMap.
const MOST_VISITS: usize = 500;
const MOST_HOLDS: usize = 100;

impl<'a> Pass<'a> {
    fn census(&self, task: Task) -> Census<'a> {
        Census::take(&self.seen.workers, &self.ledger.workers, self.ledger.workers.revision(task))
    }

    fn visit(&mut self, entry: &Entry, task: Task, policy: &Policy) {
        let (seen, attempt) = (self.seen, self.ledger.next_attempt(self.seen.now));
        let (uid, overrides) = (entry.node.uid.clone(), entry.overrides);
        let fleet = &mut self.ledger.workers;
        if task == Task::Apply && !fleet.is_committed() {
            fleet.tried.insert(fleet.target.id.clone());
        }
        fleet.policy = policy.clone();
        fleet.release_claim = seen.config.as_ref().and_then(|config| config.release_claim.clone());
        let visit = Visit { uid, attempt, task, overrides, step: VisitStep::Trying, since: seen.now };
        fleet.visits.insert(entry.node.name.clone(), visit);
    }

    /// Rehearses on one worker for each configuration and kubelet version. `None` once those have answered.
    pub(in crate::rollout) fn rehearse_workers(&mut self, policy: &Policy) -> Option<Progress> {
        if !std::mem::replace(&mut self.ledger.workers.rehearsed, true) {
            let census = self.census(Task::Rehearse);
            let mut kinds = BTreeSet::new();
            for entry in census.pending().filter(|entry| entry.node.is_ready()) {
                let configuration = census.configuration(entry);
                if (policy.wants_plan || !configuration.is_empty())
                    && kinds.insert((configuration, &entry.node.kubelet_version))
                {
                    self.visit(entry, Task::Rehearse, policy);
                }
            }
        }
        let fleet = &self.ledger.workers;
        let rehearsing = || fleet.visits.iter().filter(|(_, visit)| visit.task == Task::Rehearse);
        let deadline = rehearsing().map(|(_, visit)| fleet.deadline(visit)).min()?;
        let message =
            format!("rehearsing revision {} on {}", fleet.target.id, some(rehearsing().map(|(name, _)| name)));
        Some(Progress::working("Rehearsing", message).until(deadline))
    }

    /// The control plane runs the revision.
    pub(in crate::rollout) fn roll_workers(&mut self, policy: &Policy) -> Decision {
        if let Some(failure) = self.ledger.workers.failure.clone() {
            return self.recover_workers(&failure, policy);
        }
        if !self.ledger.workers.is_committed() && self.ledger.workers.is_old_news() {
            self.commit_workers();
        }
        let census = self.census(Task::Apply);
        let pending: Vec<_> = census.pending().collect();
        let proven = proven(&census);
        self.choose(&census, &pending, |entry| proven.contains(census.configuration(entry)), Task::Apply, policy);

        if !self.ledger.workers.is_committed() && self.can_commit(&census) {
            self.commit_workers();
        }
        if let Some(decision) = self.publish_kubelet() {
            return decision;
        }
        if pending.is_empty() {
            self.forget_earlier_values();
            return Progress::ready(self.ready_message()).into();
        }
        self.describe(&census, &pending, Task::Apply, policy).into()
    }

    /// A worker that is down delays nothing. A canary that fell silent may have been silenced by the change.
    fn can_commit(&self, census: &Census) -> bool {
        let (fleet, proven) = (&self.ledger.workers, proven(census));
        census.pending().all(|entry| match fleet.visits.get(&entry.node.name) {
            Some(visit) => fleet.is_silent(visit, self.seen.now) && proven.contains(census.configuration(entry)),
            None => !entry.node.is_ready(),
        })
    }

    /// The control plane runs the revision, and no more workers will be begun.
    pub(in crate::rollout) fn commit_workers_if_done(&mut self) {
        let fleet = &self.ledger.workers;
        if !fleet.is_committed() && fleet.failure.is_none() && self.can_commit(&self.census(Task::Apply)) {
            self.commit_workers();
        }
    }

    /// Puts back the workers that took the revision, and no others.
    pub(in crate::rollout) fn recover_workers(&mut self, failure: &Failure, policy: &Policy) -> Decision {
        let census = self.census(Task::Undo);
        let fleet = &self.ledger.workers;
        let was_changed = |entry: &&Entry| {
            let name = &entry.node.name;
            entry.confirmed.is_some_and(|confirmed| fleet.tried.contains(&confirmed.revision))
                || fleet.unknown.contains(name)
                || fleet.visits.contains_key(name)
        };
        let changed: Vec<_> = census.pending().filter(was_changed).collect();
        let names = some(changed.iter().map(|entry| &entry.node.name));
        let stalled = |reason: &str, sequel: String| Progress::stalled(reason, format!("{}{sequel}", failure.message));
        let is_busy = fleet.is_busy(self.seen.now);
        match &failure.undo_failed {
            _ if changed.is_empty() => return stalled(&failure.reason, String::new()).into(),
            _ if failure.reason == "RestoreFailed" && fleet.visits.contains_key(&failure.node) => {
                let help = format!(" On that host, run: {HOST_BINARY} node status; {HOST_BINARY} node restore");
                return stalled(&failure.reason, help).into();
            }
            Some(why) if !is_busy => {
                return stalled("UndoFailed", format!(" Putting back {names} then failed on {why}")).into();
            }
            None if policy.on_failure == OnFailure::Halt && !is_busy => {
                return stalled(&failure.reason, format!(" Left as changed, since onFailure is Halt: {names}")).into();
            }
            None if policy.on_failure == OnFailure::RollBack => {
                // What workers ran before needs no canary.
                self.choose(&census, &changed, |_| true, Task::Undo, policy);
            }
            _ => {}
        }
        Decision::from(self.describe(&census, &changed, Task::Undo, policy)).rolling_back(failure)
    }

    fn choose(
        &mut self,
        census: &Census,
        pending: &[&Entry],
        is_proven: impl Fn(&Entry) -> bool,
        task: Task,
        policy: &Policy,
    ) {
        let (now, is_held) = (self.seen.now, self.hold_back(Purpose::of_worker(task)).is_some());
        let fleet = &mut self.ledger.workers;
        let by_name: BTreeMap<_, _> = pending.iter().map(|entry| (&entry.node.name, entry)).collect();
        // Another Node of the name, or other labels, deserve another try.
        fleet.holds.retain(|name, hold| {
            by_name.get(name).is_some_and(|entry| {
                (entry.node.uid == hold.uid && entry.overrides == hold.overrides)
                    && (hold.until.is_none() || hold.setbacks > 0 || entry.node.is_ready())
            })
        });
        fleet.unknown.retain(|name| self.seen.workers.nodes.contains_key(name));

        let fleet = &self.ledger.workers;
        let in_hand = |entry: &Entry| fleet.visits.contains_key(&entry.node.name);
        let has_failed = |entry: &Entry| fleet.holds.get(&entry.node.name).is_some_and(|hold| hold.until.is_none());
        let is_free = |entry: &&&Entry| match fleet.holds.get(&entry.node.name) {
            _ if !entry.node.is_ready() || in_hand(entry) => false,
            Some(hold) => hold.until.is_some_and(|until| until <= now),
            None => fleet.holds.len() < MOST_HOLDS,
        };
        let unavailable = census.entries.iter().filter(|entry| !entry.node.is_ready() || in_hand(entry)).count();
        let mut room = policy.max_unavailable.of(census.entries.len()).saturating_sub(unavailable);
        if task == Task::Undo && fleet.visits.is_empty() {
            // Nodes that the change itself took down must not keep the others on it.
            room = room.max(1);
        }
        let room = room.min(MOST_VISITS.saturating_sub(fleet.visits.len()));

        let tried = pending.iter().filter(|entry| in_hand(entry) || has_failed(entry));
        let tried: BTreeSet<_> = tried.map(|entry| census.configuration(entry)).collect();
        let (batch, canaries): (Vec<&Entry>, Vec<&Entry>) =
            pending.iter().filter(is_free).partition(|entry| is_proven(entry));
        let busy: Vec<_> = pending
            .iter()
            .filter(|entry| fleet.visits.get(&entry.node.name).is_some_and(|visit| !fleet.is_silent(visit, now)))
            .collect();
        let hold = |entry: &Entry| fleet.holds.get(&entry.node.name);
        // An interruption may be the change's doing, so that node stays the canary. Other holds only give way to
        // the batches, or a pool that cannot be drained would starve the rest.
        let is_interrupted = |entry: &Entry| hold(entry).is_some_and(|hold| hold.setbacks > 0);
        let waiting =
            pending.iter().filter(|entry| is_interrupted(entry) || (hold(entry).is_some() && !batch.is_empty()));
        let waiting: BTreeSet<_> = waiting.map(|entry| census.configuration(entry)).collect();
        let canary = canaries.into_iter().filter(|entry| {
            let configuration = census.configuration(entry);
            !tried.contains(configuration) && (!waiting.contains(configuration) || is_interrupted(entry))
        });
        let chosen: Vec<_> = match canary.min_by_key(|entry| &entry.node.zone) {
            _ if is_held || busy.iter().any(|entry| !is_proven(entry)) => Vec::new(),
            Some(canary) => busy.is_empty().then_some(canary).into_iter().collect(),
            None => {
                let first = batch.iter().map(|entry| &entry.node.zone).min();
                let zone = busy.first().map(|entry| &entry.node.zone).or(first);
                batch.iter().copied().filter(|entry| Some(&entry.node.zone) == zone).collect()
            }
        };
        for entry in chosen.into_iter().take(room) {
            self.visit(entry, task, policy);
        }
    }

    /// What is happening to the workers that are `pending`, or what they wait for.
    fn describe(&self, census: &Census, pending: &[&Entry], task: Task, policy: &Policy) -> Progress {
        let fleet = &self.ledger.workers;
        let down: Vec<_> = census.entries.iter().map(|entry| entry.node).filter(|node| !node.is_ready()).collect();
        let down_names = some(down.iter().map(|node| &node.name));
        if let Some(mut progress) = self.visits_in_hand() {
            if progress.reason == "Applying" {
                let left = format!("{}; {} of {} workers left", progress.message, pending.len(), census.entries.len());
                progress.message = if down.is_empty() { left } else { format!("{left}; not Ready: {down_names}") };
            }
            return progress;
        }
        if let Some((name, visit)) = fleet.visits.first_key_value() {
            let message = format!(
                "no report from {}{}. On such a host, run: {HOST_BINARY} node status. If it is gone for good, remove \
                 its Node, or set the annotation {}={}",
                some(fleet.visits.keys()),
                self.job_trouble(visit.attempt),
                names::RELEASE_CLAIM,
                visit.attempt
            );
            return Progress::stalled("NodeSilent", message).on(name);
        }
        let is_next = |entry: &&Entry| {
            entry.node.is_ready() && fleet.holds.get(&entry.node.name).is_none_or(|hold| hold.until.is_some())
        };
        if let Some(wait) = self.hold_back(Purpose::of_worker(task)).filter(|_| pending.iter().any(is_next)) {
            return wait;
        }
        let budget = policy.max_unavailable.of(census.entries.len());
        let is_blocked = down.len() >= budget && pending.iter().any(|entry| entry.node.is_ready());
        match fleet.holds.iter().min_by_key(|(_, hold)| (hold.until.is_some(), hold.message.ends_with(&hold.reason))) {
            Some((name, hold)) if hold.until.is_none() => Progress::stalled(&hold.reason, &hold.message).on(name),
            Some((name, hold)) if !is_blocked && down.iter().all(|node| node.name != *name) => {
                Progress { deadline: hold.until, ..Progress::working(&hold.reason, &hold.message).on(name) }
            }
            _ if is_blocked => Progress::working(
                "NodeDown",
                format!(
                    "rollout.workers.maxUnavailable allows {budget}, and that is used up by workers that are not \
                     Ready: {down_names}"
                ),
            ),
            _ => {
                let behind = some(pending.iter().map(|entry| &entry.node.name));
                Progress::working("NodeDown", format!("not Ready, and to be changed on their return: {behind}"))
            }
        }
    }

    /// `None` if no worker is in hand but silent ones.
    pub(in crate::rollout) fn visits_in_hand(&self) -> Option<Progress> {
        let fleet = &self.ledger.workers;
        let busy: Vec<_> = fleet.visits.iter().filter(|(_, visit)| !fleet.is_silent(visit, self.seen.now)).collect();
        let (name, oldest) = busy.iter().min_by_key(|(_, visit)| visit.attempt)?;
        let names = some(busy.iter().map(|(name, _)| name));
        let (reason, message) = match &self.blocked_drain {
            Some(why) => ("DrainBlocked", why.clone()),
            None if busy.iter().all(|(_, visit)| visit.needs_survey()) => ("Draining", format!("{names}: draining")),
            None => {
                let (trouble, step) = (self.job_trouble(oldest.attempt), self.slow_step(name, oldest));
                ("Applying", format!("{names}: changing the kubelet{trouble}{}", step.unwrap_or_default()))
            }
        };
        let deadline =
            if oldest.has_order() { fleet.deadline(oldest) } else { oldest.since + fleet.policy.drain_timeout };
        Some(Progress::working(reason, message).on(name).until(deadline))
    }

    /// What a worker that is taking long says of itself, such as a proof that it waits for or a disk that is full.
    fn slow_step(&self, name: &str, visit: &Visit) -> Option<String> {
        const SLOW: SignedDuration = SignedDuration::from_secs(40);
        let report = self.seen.workers.report(name).filter(|report| report.attempt == visit.attempt)?;
        let is_slow = report.outcome == Outcome::Working && self.seen.now >= visit.since + SLOW;
        is_slow.then(|| format!("; {name}: {}", one_line(&report.message)))
    }

    fn ready_message(&self) -> String {
        let applied = &self.ledger.applied;
        let settings = || all_layers(&applied.settings);
        let mut parts = vec![format!("every node runs revision {}", applied.id)];
        let skipped = some(self.seen.workers.nodes.values().filter(|node| !node.is_linux()).map(|node| &node.name));
        if !skipped.is_empty() && applied.settings.concerns(Component::Kubelet) {
            parts.push(format!("skipped, as they do not run Linux: {skipped}"));
        }
        let args = settings().flat_map(|layer| &layer.kubelet.extra_args);
        let fields: BTreeSet<_> =
            args.filter_map(|arg| Some(format!("{} for --{}", flags::field(&arg.name)?, arg.name))).collect();
        if !fields.is_empty() {
            parts.push(format!("kubelet.config, which flags override, has {}", list(fields)));
        }
        let encryption = &self.ledger.encryption;
        parts.extend(encryption.keyring.iter().map(|keyring| format!("{} is {keyring}", crate::encryption::FIELD)));
        if encryption.has_keys() || settings().any(|layer| !layer.files.is_empty()) {
            parts.push("run kubeturn node prepare on a new control-plane node before kubeadm join".into());
        }
        parts.join("; ")
    }
}

/// The configurations that a healthy worker runs.
fn proven<'a>(census: &'a Census) -> BTreeSet<&'a str> {
    let healthy = census.entries.iter().filter(|entry| entry.runs && entry.node.is_ready());
    healthy.map(|entry| census.configuration(entry)).collect()
}
