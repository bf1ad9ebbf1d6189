//! Writes the applied revision to `kubeadm-config`. That happens only after every node has taken it, since a join
//! uses the ConfigMap at once.

use super::ledger::Publication;
use super::{Decision, Effect, Pass, Progress};
use crate::{kubeadm, variables};

impl Pass<'_> {
    /// Records the originals before anything overwrites them.
    pub(super) fn announce_publication(&mut self) {
        let Ok(stored) = &self.seen.kubeadm else { return };
        let ledger = &mut self.ledger;
        let edits = kubeadm::publishable(&ledger.applied.settings, &ledger.rollout.accept_risks);
        for edit in &edits {
            if !ledger.originals.iter().any(|original| original.same_place(edit)) {
                ledger.originals.push(edit.read(&stored.config));
            }
        }
        variables::forget_published(&mut ledger.originals, &ledger.applied.settings);
        variables::forget_published(&mut ledger.earlier, &ledger.applied.settings);
        ledger.publishing = Some(Publication { attempt: ledger.next_attempt(self.seen.now), edits });
    }

    /// `None` if there is nothing to publish, or no longer.
    pub(super) fn publish(&mut self) -> Option<Decision> {
        let Publication { attempt, edits } = self.ledger.publishing.clone()?;
        let stored = self.seen.kubeadm.as_ref().ok()?;
        let config = kubeadm::apply(&kubeadm::apply(&stored.config, &self.ledger.originals), &edits);
        let differs = |original: &kubeadm::Entries| original.read(&config) != original.read(&stored.config);
        if self.ledger.originals.iter().any(differs) {
            let effect = Effect::Publish { config, attempt };
            return Some(Progress::working("Publishing", "updating kubeadm-config").doing(effect));
        }
        self.ledger.originals.retain(|original| edits.iter().any(|edit| edit.same_place(original)));
        self.ledger.publishing = None;
        None
    }
}
