//! Orders that change no node: rehearsals, inspections and chores. They need no claim and run in parallel.

use jiff::SignedDuration;
use kubeturn_api::{Component, EtcdView, Outcome, Report, Task};

use super::ledger::{Errand, EtcdSighting, Rehearsed};
use super::{Decision, Node, Pass, Policy, Progress, Snapshot};
use crate::list;

/// Room to pull the image and to start every component twice.
pub(super) const ERRAND_TIMEOUT: SignedDuration = SignedDuration::from_mins(6);
/// A good sighting only has to justify a cordon: the node looks again before it writes.
const GOOD_SIGHTING_LASTS: SignedDuration = SignedDuration::from_secs(90);
const BAD_SIGHTING_LASTS: SignedDuration = SignedDuration::from_secs(20);

impl Pass<'_> {
    /// Moves answers into the ledger, and gives up on errands that will not get one.
    pub(super) fn collect_errands(&mut self) {
        for (name, errand) in self.ledger.errands.clone() {
            // An earlier answer may have begun a pass, which withdraws the rest.
            if !self.ledger.errands.contains_key(&name) {
                continue;
            }
            let report = self.seen.report(&name, errand.attempt).filter(|report| report.outcome.is_final());
            let reachable = self.seen.node(&name).is_some_and(|node| node.is_ready() && node.uid == errand.uid);
            let overdue = self.seen.now >= errand.since + ERRAND_TIMEOUT;
            if report.is_none() && reachable && !overdue {
                continue;
            }
            self.ledger.errands.remove(&name);
            let listed = report.map_or(&[][..], |report| &report.certificates);
            if !listed.is_empty() || (errand.task == Task::Inspect && reachable) {
                self.take_inventory(&name, &errand.uid, listed);
            }
            if let Some(node) = self.seen.node(&name).filter(|_| reachable && errand.stamp.is_some()) {
                self.take_inspection(node, &errand, report);
            }
            if let Some(keys) = report.and_then(|report| report.keys.as_ref()) {
                self.ledger.encryption.sight(&errand.uid, &keys.state);
            }
            match (errand.task, report) {
                (Task::Campaign, _) if reachable => self.take_chore(&name, &errand, report),
                (Task::Rehearse, Some(report)) => self.take_verdict(&name, &errand, report),
                (Task::Rehearse, None) if reachable => {
                    let why = format!("the rehearsal did not run{}", self.job_trouble(errand.attempt));
                    self.setback(&name, "RehearsalDidNotRun", &why);
                }
                (Task::Rehearse, None) | (Task::Campaign, _) => {}
                _ => self.sight_etcd(&name, report.and_then(|report| report.etcd.clone())),
            }
        }
    }

    fn take_verdict(&mut self, node: &str, errand: &Errand, report: &Report) {
        if report.outcome == Outcome::Succeeded {
            let rehearsed = Rehearsed::new(&errand.uid, errand.overrides, report);
            self.ledger.rollout.rehearsed.insert(node.into(), rehearsed);
            if report.etcd.is_some() {
                self.sight_etcd(node, report.etcd.clone());
            }
        } else {
            self.take_bad_news(node, report);
        }
    }

    pub(super) fn sight_etcd(&mut self, by: &str, view: Option<EtcdView>) {
        self.ledger.etcd = Some(EtcdSighting { by: by.into(), view, time: self.seen.now });
    }

    /// `None` once every pending node that is up has rehearsed.
    pub(super) fn rehearse(&mut self, pending: &[&Node], policy: &Policy) -> Option<Decision> {
        let done = |node: &Node| self.ledger.rehearsed(node).is_some();
        let due: Vec<_> = pending.iter().filter(|node| node.is_ready() && !done(node)).collect();
        for node in &due {
            if self.ledger.errands.get(&node.name).is_none_or(|errand| errand.task != Task::Rehearse) {
                self.send(node, Task::Rehearse, None);
            }
        }
        let oldest = due.iter().filter_map(|node| self.ledger.errands.get(&node.name)).min_by_key(|e| e.since)?;
        let message = format!(
            "rehearsing revision {} on {}{}",
            self.ledger.rollout.revision.id,
            list(due.iter().map(|node| &node.name)),
            self.job_trouble(oldest.attempt)
        );
        Some(
            Progress::working("Rehearsing", message)
                .until(oldest.since + ERRAND_TIMEOUT)
                .doing(self.run_errands(policy)),
        )
    }

    /// `None` once a recent look at etcd raises no objection. Until then it keeps sending for one.
    pub(super) fn await_etcd(
        &mut self,
        policy: &Policy,
        objection: impl Fn(&EtcdView, &Snapshot) -> Option<String>,
    ) -> Option<Decision> {
        let mut progress = Progress::working("CheckingEtcd", "asking a node for etcd's members and alarms");
        let mut last_asked = None;
        if let Some(sighting) = &self.ledger.etcd {
            let why = match &sighting.view {
                Some(view) => objection(view, self.seen),
                None => Some(format!("etcd's health is unknown: {} got no answer", sighting.by)),
            };
            let expires = sighting.time + if why.is_some() { BAD_SIGHTING_LASTS } else { GOOD_SIGHTING_LASTS };
            if let Some(why) = &why {
                progress = Progress::working("ClusterUnhealthy", why);
            }
            if self.seen.now < expires {
                return why.map(|_| progress.until(expires).into());
            }
            last_asked = sighting.view.is_none().then(|| sighting.by.clone());
        }
        let claimed = self.ledger.claim.as_ref().map(|claim| claim.node.clone());
        let candidates =
            self.seen.control_plane().filter(|node| node.is_ready() && Some(&node.name) != claimed.as_ref());
        let witness =
            candidates.min_by_key(|n| (!n.healthy.contains(&Component::Etcd), Some(&n.name) == last_asked.as_ref()));
        if let Some(witness) = witness.filter(|_| self.ledger.errands.is_empty()) {
            self.send(witness, Task::Inspect, None);
        }
        progress.deadline = self.ledger.errands.values().map(|errand| errand.since + ERRAND_TIMEOUT).min();
        Some(progress.doing(self.run_errands(policy)))
    }

    pub(super) fn send(&mut self, node: &Node, task: Task, stamp: Option<String>) -> &mut Errand {
        let attempt = self.ledger.next_attempt(self.seen.now);
        let overrides =
            node.matched(if stamp.is_some() { &self.ledger.applied } else { &self.ledger.rollout.revision });
        let errand =
            Errand { attempt, task, uid: node.uid.clone(), overrides, since: self.seen.now, stamp, chore: None };
        self.ledger.errands.entry(node.name.clone()).insert_entry(errand).into_mut()
    }
}
