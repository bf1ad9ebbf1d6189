//! Writes the shared kubelet fields to `kubelet-config`, once the workers have taken them: a join uses it at once.

use crate::kubelet::published;
use crate::rollout::{Decision, Effect, Pass, Progress};

impl Pass<'_> {
    pub(super) fn commit_workers(&mut self) {
        let fleet = &mut self.ledger.workers;
        fleet.applied = fleet.target.clone();
        fleet.tried.clear();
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

    /// Every node runs the applied revision, so none holds an earlier value.
    pub(super) fn forget_earlier_values(&mut self) {
        let fleet = &mut self.ledger.workers;
        let settings = &fleet.applied.settings;
        if let Some(stored) = self.seen.workers.stored() {
            published::forget(&mut fleet.published, stored, &settings.kubelet.config);
        }
    }
}
