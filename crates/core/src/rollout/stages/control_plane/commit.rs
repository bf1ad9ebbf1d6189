//! Ends the control plane's stage: the revision becomes the applied one, and is written to `kubeadm-config`.
//!
//! A revision that has reached only some nodes is never published. kubeadm would give it to the others, with no
//! rehearsal and no undo.

use kubeturn_api::Task;

use super::Stage;
use super::untouched::is_untouched;
use crate::rollout::decision::{ConfigMap, Flow, GO_ON, Progress};
use crate::rollout::ledger::{Ledger, Place, Publication};
use crate::rollout::shared::gate::Purpose;
use crate::rollout::shared::{etcd, gate, publisher, read_only_jobs, waits};
use crate::rollout::snapshot::Snapshot;
use crate::{kubeadm, list};

/// A host whose Node was deleted is no longer pending, but it is not done while its etcd member remains.
pub fn await_missing_nodes(ctx: &mut Stage) -> Flow {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    let target = &ledger.rollout.revision.id;
    let is_finished = ledger.is_control_plane_committed()
        && ledger.nodes.values().all(|record| record.revision.as_ref() == Some(target));
    let is_accounted_for = ledger.etcd_view().is_some_and(|view| gate::member_without_node(seen, view).is_none());
    if is_finished || is_accounted_for || !seen.has_stacked_etcd() {
        return GO_ON;
    }
    etcd::await_health(ctx, |view| gate::member_without_node(seen, view))
}

/// A pause or an approval is looked at before a claim, and a revision that touches no node has had none.
pub fn await_user(seen: &Snapshot, ledger: &Ledger) -> Flow {
    if touches_no_node(seen, ledger) { waits::asked_for(seen, ledger, Purpose::Change) } else { GO_ON }
}

fn touches_no_node(seen: &Snapshot, ledger: &Ledger) -> bool {
    !ledger.is_control_plane_committed() && seen.control_plane().all(|node| is_untouched(ledger, node))
}

/// Whether the revision can be committed without asking any node, or the user.
pub fn has_reached_every_node(seen: &Snapshot, ledger: &Ledger) -> bool {
    let has_it = |node| ledger.has_confirmed(node, &ledger.rollout.revision) || is_untouched(ledger, node);
    seen.kubeadm.is_ok()
        && seen.control_plane().next().is_some()
        && seen.control_plane().all(has_it)
        && !touches_no_node(seen, ledger)
        && ledger.etcd_view().is_none_or(|view| gate::member_without_node(seen, view).is_none())
}

/// Does nothing new for a revision that is committed already.
pub fn commit(ctx: &mut Stage) {
    let seen = ctx.seen;
    read_only_jobs::withdraw(ctx, Task::Rehearse);
    let untouched: Vec<_> = seen.control_plane().filter(|node| is_untouched(ctx.ledger(), node)).collect();
    let own = ctx.own();
    for node in untouched {
        let record = own.nodes.entry(node.name.clone()).or_default();
        record.revision = Some(own.rollout.revision.id.clone());
        record.overrides = node.matched(&own.rollout.revision);
    }
    own.rollout.rehearsed.clear();
    own.rollout.passed_inputs.clear();
    own.rollout.delay = None;
    own.nodes.retain(|name, _| seen.node(name).is_some());
    for record in own.nodes.values_mut() {
        record.restarted.clear();
        record.disturbed = false;
    }
    if *own.applied == own.rollout.revision {
        return;
    }
    if let Ok(stored) = &seen.kubeadm {
        *own.earlier = own.originals.iter().map(|original| original.read(&stored.config)).collect();
    }
    own.applied.clone_from(&own.rollout.revision);
    // `publish` writes it, once the ledger holds the values that it replaces.
    ctx.mark_due(&Place::KubeadmConfig);
}

/// Goes on if there is nothing to publish, or no longer.
pub fn publish(ctx: &mut Stage) -> Flow {
    let (Some(publication), Ok(stored)) = (ctx.ledger().publishing.clone(), &ctx.seen.kubeadm) else { return GO_ON };
    let Publication { attempt, edits } = publication;
    let own = ctx.own();
    let wanted = kubeadm::apply(&kubeadm::apply(&stored.config, own.originals), &edits);
    if own.originals.iter().any(|place| place.read(&wanted) != place.read(&stored.config)) {
        return publisher::write(ConfigMap::Kubeadm, wanted, attempt);
    }
    own.originals.retain(|original| edits.iter().any(|edit| edit.same_place(original)));
    *own.publishing = None;
    GO_ON
}

/// What to say once there is no `ClusterConfig` and nothing is in hand.
pub fn left_alone(seen: &Snapshot, ledger: &Ledger) -> Progress {
    let at_rest = Progress::ready("there is no ClusterConfig");
    let (applied, target) = (&ledger.applied, &ledger.rollout.revision);
    let ahead: Vec<_> = seen.control_plane().filter(|node| ledger.has_confirmed(node, target)).collect();
    if ledger.is_control_plane_committed() || ahead.is_empty() {
        return at_rest;
    }
    let note = format!(
        "revision {} reached only {}, so kubeadm-config keeps {} and the next kubeadm upgrade goes back to that. \
         Apply either revision to make the nodes alike",
        target.id,
        list(ahead.iter().map(|node| &node.name)),
        applied.id
    );
    at_rest.and([note]).on(&ahead[0].name)
}
