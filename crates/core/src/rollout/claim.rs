//! The life of a claim: check, cordon and drain, apply, settle, release.

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{Component, Outcome, Report, Task, names};

use super::gate::{self, Purpose};
use super::ledger::Verified;
use super::sequence::is_member;
use super::{Claim, ClaimStep, Decision, Effect, HOST_BINARY, Node, Pass, Progress};
use crate::drain::{self, Verdict};
use crate::list;

/// A budget often needs a moment after the previous node's drain.
pub(super) const DRY_RUN_PATIENCE: SignedDuration = SignedDuration::from_secs(20);
/// By then the kubelet has probed a new container itself.
const FIRST_PROBE: SignedDuration = SignedDuration::from_secs(25);

enum Next {
    Stay(Decision),
    Go(ClaimStep),
    Done,
}

impl Pass<'_> {
    /// `None` if there is no claim, or no longer.
    pub(super) fn drive_claim(&mut self) -> Option<Decision> {
        loop {
            let claim = self.ledger.claim.clone()?;
            let node = self.seen.node(&claim.node);
            let next = match claim.step {
                ClaimStep::Checking | ClaimStep::Draining => self.prepare(&claim, node),
                ClaimStep::Applying => self.apply(&claim, node),
                ClaimStep::Settling => self.settle(&claim, node),
                ClaimStep::Releasing => release(&claim, node),
            };
            match next {
                Next::Go(step) => self.ledger.claim = Some(Claim { step, since: self.seen.now, ..claim }),
                Next::Done => {
                    self.ledger.claim = None;
                    self.restart_delay(&claim.node);
                }
                Next::Stay(mut decision) => {
                    decision.progress.node = Some(claim.node);
                    return Some(match &self.ledger.rollout.failure {
                        Some(failure) if claim.task != Task::Renew => decision.rolling_back(failure),
                        _ => decision,
                    });
                }
            }
        }
    }

    fn prepare(&mut self, claim: &Claim, node: Option<&Node>) -> Next {
        let checking = claim.step == ClaimStep::Checking;
        let give_up = if checking { Next::Done } else { Next::Go(ClaimStep::Releasing) };
        let Some(node) = node.filter(|node| node.uid == claim.uid && node.is_ready() && self.still_wanted(claim))
        else {
            return give_up;
        };
        let purpose = Purpose::of(self.seen, node, &claim.restarts, claim.task);
        if checking && claim.task != Task::Renew && self.hold_back(purpose).is_some() {
            return give_up;
        }
        let name = &node.name;
        let deadline = claim.since + if checking { DRY_RUN_PATIENCE } else { claim.policy.drain_timeout };
        let working = |reason, message: String| Progress::working(reason, message).until(deadline);

        let may_cordon = node.released < claim.attempt;
        if !checking && !node.is_cordoned_for(claim.attempt) && may_cordon {
            let cordon = Effect::Cordon { node: name.clone(), attempt: claim.attempt };
            return Next::Stay(working("Draining", format!("{name}: cordoning")).doing(cordon));
        }
        let pods = match &self.seen.survey {
            _ if !claim.drains => &[][..],
            Some(survey) => survey.pods_to_move(),
            None => {
                return Next::Stay(working("Draining", format!("{name}: checking whether it can be drained")).into());
            }
        };
        let verdict = drain::judge(pods, &claim.policy.drain);
        if checking && matches!(verdict, Verdict::Empty | Verdict::Leaving { obstacle: None, .. }) {
            return Next::Go(ClaimStep::Draining);
        }
        let Verdict::Leaving { left, evictable, obstacle, why } = verdict else {
            // A drain can take minutes, so the gate is asked again.
            let Some(closed) = gate::nodes(self.seen, node, &claim.restarts, purpose) else {
                return Next::Go(ClaimStep::Applying);
            };
            self.delay(name, &closed.reason, closed.message.trim_start_matches(&format!("{name} waits: ")));
            return give_up;
        };
        if self.seen.now >= deadline {
            self.delay(name, "DrainBlocked", &why);
            return give_up;
        }
        let evict = (!checking && may_cordon && !evictable.is_empty()).then_some(Effect::Evict(evictable));
        let progress = match obstacle {
            Some(obstacle) => working("DrainBlocked", format!("{name}: {obstacle}")),
            None => working("Draining", format!("{name}: draining, {left} left")),
        };
        Next::Stay(progress.doing(evict))
    }

    /// Until its Job starts, a claim gives way to an edit of the spec, and to an upgrade.
    fn still_wanted(&self, claim: &Claim) -> bool {
        self.seen.config.as_ref().is_some_and(|config| match self.admit(config) {
            _ if claim.task == Task::Renew => true,
            _ if claim.task == Task::Apply && self.upgrade_in_progress().is_some() => false,
            Ok(_) if claim.task == Task::Undo && config.may_hold_a_change() => true,
            Ok((revision, _)) => self.answers(&revision, config),
            Err(_) => claim.task == Task::Undo,
        })
    }

    fn apply(&mut self, claim: &Claim, node: Option<&Node>) -> Next {
        let name = &claim.node;
        let report = self.seen.report(name, claim.attempt);
        if let Some(report) = report.filter(|report| report.outcome.is_final()) {
            return self.take_outcome(claim, report);
        }
        let deadline = claim.since + claim.policy.report_timeout();
        let progress = match report {
            Some(report) if report.outcome == Outcome::RestoreFailed => Progress::stalled(
                "RestoreFailed",
                format!(
                    "{name} is unhealthy after undoing a change, so nothing else is touched. On that host, run: \
                     {HOST_BINARY} node status; {HOST_BINARY} node restore. It reported: {}",
                    report.message
                ),
            ),
            _ if self.seen.now >= deadline => self.silent(claim),
            Some(report) => Progress::working("Applying", format!("{name}: {}", report.message)).until(deadline),
            None => {
                let message =
                    format!("{name}: starting the agent{}{}", self.outage_note(claim), self.job_trouble(claim.attempt));
                Progress::working("Applying", message).until(deadline)
            }
        };
        let job = self.run_claim(claim).filter(|_| node.is_some());
        self.hold(claim, node, progress.doing(job))
    }

    fn outage_note(&self, claim: &Claim) -> &'static str {
        let nodes = self.seen.control_plane().count();
        let unavoidable = (nodes <= 2 && claim.restarts.contains(&Component::Etcd))
            || (nodes == 1 && !claim.policy.stand_in && claim.restarts.contains(&Component::ApiServer));
        if unavoidable { "; with so few control-plane nodes, the API will be down during the restart" } else { "" }
    }

    fn take_outcome(&mut self, claim: &Claim, report: &Report) -> Next {
        if !claim.restarts.is_empty() || report.etcd.is_some() {
            self.sight_etcd(&claim.node, report.etcd.clone());
            self.ledger.etcd.take_if(|sighting| sighting.view.is_none());
        }
        if let Some(keys) = &report.keys {
            self.ledger.encryption.sight(&claim.uid, &keys.state);
        }
        if !report.certificates.is_empty() {
            self.take_inventory(&claim.node, &claim.uid, &report.certificates);
        }
        if matches!(report.outcome, Outcome::Succeeded | Outcome::RolledBack) && !claim.restarts.is_empty() {
            let components = &(&claim.restarts & &report.restarts) - &claim.down_before;
            self.ledger.verified =
                Some(Verified { uid: claim.uid.clone(), components, until: self.seen.now + FIRST_PROBE });
        }
        if claim.task == Task::Renew {
            self.take_renewal(claim, report);
        } else if report.outcome == Outcome::Succeeded {
            let revision = if claim.task == Task::Undo { &self.ledger.applied } else { &self.ledger.rollout.revision };
            self.record(claim, Some(revision.id.clone()));
            self.ledger.rollout.setbacks = 0;
        } else {
            self.take_bad_news(&claim.node, report);
        }
        match report.outcome {
            _ if claim.restarts.is_empty() => Next::Done,
            Outcome::Succeeded | Outcome::RolledBack | Outcome::Interrupted => Next::Go(ClaimStep::Settling),
            _ => Next::Go(ClaimStep::Releasing),
        }
    }

    fn record(&mut self, claim: &Claim, revision: Option<String>) {
        let is_back = revision.as_ref() == Some(&self.ledger.applied.id);
        let record = self.ledger.nodes.entry(claim.node.clone()).or_default();
        let is_repair = record.is_due && record.revision == revision;
        record.uid.clone_from(&claim.uid);
        record.revision = revision;
        (record.overrides, record.is_due) = (claim.overrides, false);
        record.restarted.extend(&claim.restarts);
        record.disturbed |= claim.disturbs_pods;
        if is_back {
            record.restarted.clear();
            record.disturbed = false;
        }
        self.ledger.rollout.rehearsed.remove(&claim.node);
        self.ledger.drift.outdate(&claim.node, is_repair);
    }

    /// The node has verified itself. This waits for the cluster to agree, which also covers what the node cannot
    /// see, such as an API server that answers only locally.
    fn settle(&mut self, claim: &Claim, node: Option<&Node>) -> Next {
        let name = &claim.node;
        let deadline = |since: Timestamp| since.max(claim.since) + claim.policy.node_timeout;
        let Some((node, ready_since)) = node.and_then(|node| Some((node, node.ready_since?))) else {
            let waiting = Progress::working("Settling", format!("{name}: waiting for the Node to be Ready"));
            let overdue = self.seen.now >= deadline(claim.since);
            let progress = if overdue { self.silent(claim) } else { waiting.until(deadline(claim.since)) };
            return self.hold(claim, node, progress.into());
        };
        let down = &self.seen.down(node) - &(&claim.down_before - &claim.restarts);
        let restored =
            self.ledger.rollout.delay.is_some() || (claim.task == Task::Apply && self.ledger.rollout.failure.is_some());
        // A restore or a renewal cannot be expected to mend what was down before.
        let down = if restored || claim.task == Task::Renew { &down - &claim.down_before } else { down };
        if down.is_empty() {
            return Next::Go(ClaimStep::Releasing);
        }
        if self.seen.now < deadline(ready_since) {
            let message = format!("{name}: waiting for the cluster to see {} healthy", list(down));
            return Next::Stay(Progress::working("Settling", message).until(deadline(ready_since)).into());
        }
        let why = format!("the cluster does not see {} healthy after the change.", list(down));
        if claim.task == Task::Renew {
            self.renewal_failed(claim, &why);
        } else if !restored {
            self.record(claim, None);
            self.fail(name, "NodeUnhealthy", &why);
        }
        Next::Go(ClaimStep::Releasing)
    }

    fn silent(&self, claim: &Claim) -> Progress {
        Progress::stalled(
            "NodeSilent",
            format!(
                "{} has not reported and may be in mid-change, so no other node is touched{}. On that host, run: \
                 {HOST_BINARY} node status. If it is gone for good, remove its Node and etcd member, or set the \
                 annotation {}={}",
                claim.node,
                self.job_trouble(claim.attempt),
                names::RELEASE_CLAIM,
                claim.attempt
            ),
        )
    }

    /// Keeps the claim on a node in an unknown state, unless the node has left the cluster or the user says so.
    fn hold(&mut self, claim: &Claim, node: Option<&Node>, mut waiting: Decision) -> Next {
        let asked = self.seen.config.as_ref().and_then(|config| config.release_claim.as_ref());
        let in_trouble = waiting.progress.deadline.is_none() || !node.is_some_and(Node::is_ready);
        let mut let_go = in_trouble && asked.is_some() && asked != claim.release_claim.as_ref();
        if node.is_none() && !let_go {
            let remains = format!("the Node {} is gone but its etcd member remains", claim.node);
            let objection = |view: &kubeturn_api::EtcdView, _: &_| {
                view.members
                    .iter()
                    .any(|member| is_member(member, &claim.node, &claim.addresses))
                    .then(|| remains.clone())
            };
            match self.seen.has_stacked_etcd().then(|| self.await_etcd(&claim.policy, objection)).flatten() {
                None => let_go = true,
                Some(etcd) if waiting.progress.deadline.is_some() => waiting = etcd,
                Some(etcd) => waiting.effect = etcd.effect,
            }
        }
        if !let_go {
            return Next::Stay(waiting);
        }
        if claim.task == Task::Renew {
            self.renewal_failed(claim, "the node did not report");
            return Next::Go(ClaimStep::Releasing);
        }
        // Giving up on the node does not clear the change that broke it.
        if let Some(report) = self.seen.report(&claim.node, claim.attempt)
            && report.outcome == Outcome::RestoreFailed
        {
            self.take_bad_news(&claim.node, report);
        }
        self.record(claim, None);
        Next::Go(ClaimStep::Releasing)
    }
}

/// The claim ends only once the Node shows the release, so that a cordon still on its way cannot land after it.
fn release(claim: &Claim, node: Option<&Node>) -> Next {
    match node {
        Some(node) if node.released < claim.attempt => {
            let effect = Effect::Release { node: node.name.clone(), attempt: claim.attempt };
            Next::Stay(Progress::working("Releasing", format!("{}: releasing the node", node.name)).doing(effect))
        }
        _ => Next::Done,
    }
}
