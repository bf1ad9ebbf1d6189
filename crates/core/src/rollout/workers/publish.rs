//! Writes the shared kubelet fields to `kubelet-config`, once the workers have taken them: a join uses it at once.

use jiff::SignedDuration;

use crate::document::published;
use crate::rollout::{Decision, Effect, Pass, Progress};

/// A join reads the ConfigMap minutes before its Node appears, if it has images to pull.
const LONGEST_JOIN: SignedDuration = SignedDuration::from_mins(15);

impl Pass<'_> {
    pub(super) fn commit_workers(&mut self) {
        let fleet = &mut self.ledger.workers;
        if !fleet.is_old_news() {
            fleet.committed_at = Some(self.seen.now);
        }
        fleet.applied = fleet.target.clone();
        fleet.tried.clear();
        fleet.samples.clear();
        if let Some(stored) = self.seen.workers.stored() {
            published::record(&mut fleet.published, stored, &fleet.applied.settings.kubelet.config);
        }
        if !fleet.published.is_empty() {
            self.ledger.workers.publishing = Some(self.ledger.next_attempt(self.seen.now));
        }
    }

    /// `None` if there is nothing to publish, or no longer.
    pub(in crate::rollout) fn publish_kubelet(&mut self) -> Option<Decision> {
        let (fleet, stored) = (&mut self.ledger.workers, self.seen.workers.stored()?);
        let attempt = fleet.publishing?;
        let config = published::wanted(&fleet.published, stored, &fleet.applied.settings.kubelet.config);
        if config == *stored {
            fleet.publishing = None;
            return None;
        }
        let effect = Effect::PublishKubelet { config: config.into(), attempt };
        Some(Progress::working("Publishing", "updating kubelet-config").doing(effect))
    }

    /// Every node runs the applied revision, so none holds an earlier value, unless it is still joining.
    pub(super) fn forget_earlier_values(&mut self) {
        let fleet = &mut self.ledger.workers;
        let settings = &fleet.applied.settings;
        let is_safe = fleet.committed_at.is_none_or(|committed| self.seen.now >= committed + LONGEST_JOIN);
        if let Some(stored) = self.seen.workers.stored().filter(|_| is_safe) {
            published::forget(&mut fleet.published, stored, &settings.kubelet.config);
        }
    }
}
