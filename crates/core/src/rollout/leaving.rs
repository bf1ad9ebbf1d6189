//! Ends a rollout that nobody asks for any longer, without touching another node.
//!
//! A stage that has reached all of its nodes is published, or the next `kubeadm upgrade` would take it back. One that
//! has reached only some is not: kubeadm would give it to the others, with no rehearsal and no undo.

use super::{ClaimStep, Decision, Node, Pass, Progress, gate};
use crate::list;

impl Pass<'_> {
    /// For when the spec has moved on or is gone. `None` if there is nothing to publish, or no longer.
    pub(super) fn publish_what_runs(&mut self) -> Option<Decision> {
        // The uncordon tells people that they may uninstall, so this does not wait for it.
        if self.ledger.claim.as_ref().is_some_and(|claim| claim.step != ClaimStep::Releasing) {
            return None;
        }
        if self.ledger.applied.id != self.ledger.rollout.revision.id && self.control_plane_has_the_revision() {
            self.commit_control_plane();
        }
        if self.ledger.applied.id == self.ledger.workers.target.id {
            self.commit_workers_if_done();
        }
        self.publish().or_else(|| self.publish_kubelet())
    }

    fn has_the_revision(&self, node: &Node) -> bool {
        self.ledger.has_confirmed(node, &self.ledger.rollout.revision)
    }

    /// A host whose Node was deleted still counts while its etcd member remains.
    fn control_plane_has_the_revision(&self) -> bool {
        let view = self.ledger.etcd.as_ref().and_then(|sighting| sighting.view.as_ref());
        self.seen.kubeadm.is_ok()
            && self.seen.control_plane().next().is_some()
            && self.seen.control_plane().all(|node| self.has_the_revision(node))
            && view.is_none_or(|view| gate::stranger(view, self.seen).is_none())
    }

    /// What to say once there is no `ClusterConfig` and nothing is in hand.
    pub(super) fn left_alone(&self) -> Progress {
        let (applied, target) = (&self.ledger.applied.id, &self.ledger.rollout.revision.id);
        let ahead = self.seen.control_plane().filter(|node| applied != target && self.has_the_revision(node));
        let ahead: Vec<_> = ahead.map(|node| &node.name).collect();
        let rest = Progress::ready("there is no ClusterConfig");
        let Some(first) = ahead.first() else { return rest };
        let note = format!(
            "revision {target} reached only {}, so kubeadm-config keeps {applied} and the next kubeadm upgrade goes \
             back to that. Apply either revision to make the nodes alike",
            list(&ahead)
        );
        rest.and([note]).on(first)
    }
}
