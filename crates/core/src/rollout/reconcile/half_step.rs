//! Chooses between the spec's revision and the [half step](crate::certificates::serving) on the way to it.

use kubeturn_api::Component;

use crate::certificates::serving::sets_flag;
use crate::revision::Revision;
use crate::rollout::ledger::Ledger;
use crate::rollout::shared::reads;
use crate::rollout::snapshot::{Read, Snapshot};
use crate::rollout::stages::workers::WorkerStates;

/// The revision to roll out now.
pub fn next_towards(seen: &Snapshot, ledger: &Ledger, goal: Revision) -> Revision {
    let begun = &ledger.rollout.revision;
    let is_on = goal.settings.kubelet_serving;
    let is_safe = if begun.goal() == goal.id {
        // A choice stands once it is made. Another would begin a new rollout, and forget that this one has failed.
        let is_half_done = if is_on {
            ledger.applied.id == begun.id && all_kubelets_ask(seen, ledger)
        } else {
            ledger.is_control_plane_committed() && !may_still_verify(ledger)
        };
        !begun.is_half_step() || is_half_done
    } else if is_on {
        // Each spec has a first step of its own: workers change last, and it may be what mends their certificates.
        sets_flag(&ledger.applied.settings) || may_still_verify(ledger)
    } else {
        sets_flag(&goal.settings) || !may_still_verify(ledger)
    };
    if is_safe { goal } else { goal.half_step() }
}

/// The rehearsal of the next step then looks at what each of them serves.
fn all_kubelets_ask(seen: &Snapshot, ledger: &Ledger) -> bool {
    let applied = &ledger.applied;
    applied.settings.kubelet_serving
        && seen.control_plane().all(|node| ledger.has_confirmed(node, applied))
        && ledger.workers.applied.id == applied.id
        && ledger.workers.publishing.is_none()
        && !reads::has_failed(seen, &Read::Workers)
        && WorkerStates::for_applied(seen, ledger).pending().next().is_none()
}

/// Whether some API server may have the flag by this field's doing.
fn may_still_verify(ledger: &Ledger) -> bool {
    let applied = &ledger.applied;
    let is_ahead = ledger.nodes.values().any(|record| {
        record.revision.as_ref() != Some(&applied.id) && record.restarted.contains(&Component::ApiServer)
    });
    let is_being_set = ledger.claim.is_some() && sets_flag(&ledger.rollout.revision.settings);
    applied.settings.kubelet_serving && (sets_flag(&applied.settings) || is_ahead || is_being_set)
}
