//! What follows bad news from a node: wait, try again, or stop and put the other nodes back.

use jiff::SignedDuration;
use kubeturn_api::{OnFailure, Outcome, Report, Task, names};

use super::ledger::{Delay, Failure};
use super::{Decision, Pass, Policy, Progress, State, gate, sequence};
use crate::list;

/// Long enough for a budget or a member to recover, and for an uncordoned node to be of use.
pub(super) const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(30);
/// A change that keeps getting interrupted may be the cause, by exhausting the node's memory for example.
pub(super) const MOST_SETBACKS: u32 = 3;

impl Pass<'_> {
    pub(super) fn take_bad_news(&mut self, node: &str, report: &Report) {
        match report.outcome {
            Outcome::Deferred | Outcome::NeedsDrain => {
                self.ledger.rollout.rehearsed.remove(node);
                self.delay(node, "Deferred", &report.message);
            }
            Outcome::Interrupted => self.setback(node, "Interrupted", &report.message),
            outcome => self.fail(node, &format!("{outcome:?}"), &report.message),
        }
    }

    pub(super) fn delay(&mut self, node: &str, reason: &str, why: &str) {
        let why = why.trim_end_matches('.');
        let (message, until) = (format!("{node}: {why}; will try again"), self.seen.now + RETRY_AFTER);
        self.ledger.rollout.delay = Some(Delay { node: node.into(), reason: reason.into(), message, until });
    }

    /// The wait counts from the node's release. A node that was slow to settle would get no rest, and status would
    /// never say why it is changed again.
    pub(super) fn restart_delay(&mut self, node: &str) {
        if let Some(delay) = self.ledger.rollout.delay.as_mut().filter(|delay| delay.node == node) {
            delay.until = self.seen.now + RETRY_AFTER;
        }
    }

    pub(super) fn setback(&mut self, node: &str, reason: &str, why: &str) {
        let why = why.trim_end_matches('.');
        // Nodes that rehearse together also time out together, which is one setback.
        if self.ledger.rollout.delay.is_none() {
            self.ledger.rollout.setbacks += 1;
        }
        if self.ledger.rollout.setbacks >= MOST_SETBACKS {
            let why =
                format!("{why}. Gave up after {MOST_SETBACKS} tries; set the annotation {} to try again", names::RETRY);
            self.fail(node, reason, &why);
        } else {
            self.delay(node, reason, why);
        }
    }

    pub(super) fn fail(&mut self, node: &str, reason: &str, why: &str) {
        let undoing = self.ledger.claim.as_ref().is_some_and(|claim| claim.task == Task::Undo);
        let message = format!("{node}: {why}");
        let rollout = &mut self.ledger.rollout;
        (rollout.setbacks, rollout.delay) = (0, None);
        match &mut rollout.failure {
            Some(failure) if undoing => failure.undo_failed = Some(message),
            Some(_) => {}
            None => {
                let overrides = self.seen.matched(node, &rollout.revision);
                rollout.failure = Some(Failure { overrides, ..Failure::new(node, reason, message) });
                self.ledger.record_ending(reason, self.seen.now);
            }
        }
    }

    /// Under `RollBack`, a rollout is called stalled only once every node is on the applied revision again.
    pub(super) fn recover(&mut self, failure: &Failure, policy: &Policy) -> Decision {
        self.ledger.withdraw_rehearsals();
        let applied = self.ledger.applied.id.clone();
        let changed = self.seen.control_plane().filter_map(|node| {
            let record =
                self.ledger.nodes.get(&node.name).filter(|record| record.revision.as_ref() != Some(&applied))?;
            Some((node, record.restarted.clone()))
        });
        let changed: Vec<_> = changed.collect();
        let names = list(changed.iter().map(|(node, _)| &node.name));
        let stalled = |reason: &str, sequel: String| Progress::stalled(reason, format!("{}{sequel}", failure.message));

        let Some(&(any, _)) = changed.first() else {
            return stalled(&failure.reason, String::new()).into();
        };
        if let Some(why) = &failure.undo_failed {
            return stalled("UndoFailed", format!(" Putting back {names} then failed on {why}")).into();
        }
        if policy.on_failure == OnFailure::Halt {
            return stalled(&failure.reason, format!(" Left as changed, since onFailure is Halt: {names}")).into();
        }
        let decision = match (self.delayed(), sequence::first(self.seen, &self.ledger, changed)) {
            (Some(wait), _) => wait.into(),
            (None, Some((node, restarts))) => {
                return self.take(node, restarts, Task::Undo, policy).rolling_back(failure);
            }
            (None, None) => Decision::from(gate::node_down(any)),
        };
        decision.rolling_back(failure)
    }
}

impl Decision {
    /// Keeps the cause in sight while nodes are put back.
    pub(super) fn rolling_back(mut self, failure: &Failure) -> Self {
        const REASON: &str = "RollingBack";
        let progress = &mut self.progress;
        if progress.state == State::Reconciling && progress.reason != REASON {
            let reason = if progress.reason == super::control::PAUSED { &progress.reason } else { REASON };
            let renamed =
                Progress::working(reason, format!("{}. The cause was on {}", progress.message, failure.message));
            (progress.reason, progress.message) = (renamed.reason, renamed.message);
        }
        self
    }
}
