//! Keeps the score while proofs are tried again and again, and says when to stop.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;

use super::{Proof, Verdict};

/// How long a node waits after a change for a proof that shows nothing. The controller must wait longer than that.
pub fn time_to_prove(node_timeout: SignedDuration) -> SignedDuration {
    // A kubelet whose API server has restarted several times in a row can take 95 s to notice a new pod.
    node_timeout.max(SignedDuration::from_secs(150))
}

/// Times count from the start of the trial.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long a proof may keep failing.
    pub patience: Duration,
    pub deadline: Duration,
}

#[derive(Debug)]
pub struct Trial {
    /// Those that have yet to pass, each with its last verdict.
    open: BTreeMap<Proof, Verdict>,
    first_failed: BTreeMap<Proof, Duration>,
}

impl Trial {
    pub fn new(proofs: impl IntoIterator<Item = Proof>) -> Self {
        let open = proofs.into_iter().map(|proof| (proof, Verdict::Untried("it was not tried".into())));
        Self { open: open.collect(), first_failed: BTreeMap::new() }
    }

    pub fn open(&self) -> Vec<Proof> {
        self.open.keys().copied().collect()
    }

    /// A proof that has passed once is done.
    pub fn note(&mut self, proof: Proof, verdict: Verdict, now: Duration) {
        if verdict == Verdict::Passed {
            self.open.remove(&proof);
        } else if let Some(last) = self.open.get_mut(&proof) {
            if matches!(verdict, Verdict::Failed(_)) {
                self.first_failed.entry(proof).or_insert(now);
            }
            *last = verdict;
        }
    }

    fn is_hopeless(&self, proof: Proof, now: Duration, limits: Limits) -> bool {
        let fails_now = matches!(self.open.get(&proof), Some(Verdict::Failed(_)));
        let has_lasted = self.first_failed.get(&proof).is_some_and(|since| now >= *since + limits.patience);
        now >= limits.deadline || (fails_now && has_lasted)
    }

    /// Whether waiting would tell no more about any proof.
    pub fn is_over(&self, now: Duration, limits: Limits) -> bool {
        self.open.keys().all(|proof| self.is_hopeless(*proof, now, limits))
    }

    /// The first proof that there is no more hope for, and why. One that is known to fail says more than one that waits.
    pub fn lost(&self, now: Duration, limits: Limits) -> Option<(Proof, &str)> {
        let hopeless = self.open.iter().filter(|(proof, _)| self.is_hopeless(**proof, now, limits));
        let ranked = hopeless.filter_map(|(proof, verdict)| match verdict {
            Verdict::Failed(why) => Some((0, *proof, why.as_str())),
            Verdict::Waiting(why) => Some((1, *proof, why.as_str())),
            Verdict::Untried(why) => Some((2, *proof, why.as_str())),
            Verdict::Passed => None,
        });
        ranked.min().map(|(_, proof, why)| (proof, why))
    }

    /// Those that were tried and have not passed.
    pub fn broken(&self) -> BTreeMap<Proof, &str> {
        let broken = self.open.iter().filter_map(|(proof, verdict)| match verdict {
            Verdict::Waiting(why) | Verdict::Failed(why) => Some((*proof, why.as_str())),
            Verdict::Untried(_) | Verdict::Passed => None,
        });
        broken.collect()
    }
}
