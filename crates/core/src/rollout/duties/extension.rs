//! Gives a CA that nears its end a longer life, with the same key.
//!
//! Old and new copies verify the same leaves, so any order is safe and nothing is ever undone across nodes. The first
//! control-plane node makes the new copy in a renewal, and the others take it in theirs. A worker that lists an old copy
//! is due in its own stage.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use kubeturn_api::{Certificate, CertificateKind, Component, Report};

use crate::certificates::authorities::{CLUSTER, other_holders, readers};
use crate::certificates::{copies, expiry};
use crate::rollout::cluster::{Config, Node};
use crate::rollout::context::{Context, owner};
use crate::rollout::decision::Effect;
use crate::rollout::ledger::{Claim, Extension, Ledger};
use crate::rollout::shared::gate::{self, Gate, Purpose};
use crate::rollout::shared::windows::Schedule;
use crate::rollout::shared::{authorities, upgrade};
use crate::rollout::snapshot::Snapshot;

/// For a node that has restarted everything and still lists an old copy.
const REST: SignedDuration = SignedDuration::from_hours(12);

type Duty<'a> = Context<'a, owner::Renewal>;

/// What must restart on the node, if it is to extend a CA or take a new copy now.
pub(super) fn due(seen: &Snapshot, ledger: &Ledger, config: &Config, node: &Node) -> Option<BTreeSet<Component>> {
    let inventory = ledger.inventory(node).filter(|inventory| inventory.extend_after <= Some(seen.now))?;
    let restarts = authorities::restarts(&authorities::owed(seen, ledger, node));
    if restarts.is_empty() {
        return None;
    }
    let copies = inventory.certificates.iter().filter(|entry| entry.kind == CertificateKind::Authority);
    let is_urgent =
        copies.filter(|copy| copy.obstacle.is_none()).any(|copy| copy.not_after.0 < seen.now + expiry::NOTICE);
    let is_held = config.pause().is_some()
        || upgrade::await_end(seen, ledger).is_break()
        || Schedule::new(&config.spec.rollout.windows).is_ok_and(|windows| windows.closed_until(seen.now).is_some());
    if is_held && !is_urgent {
        return None;
    }
    if seen.down(node).is_empty() && matches!(gate::nodes(seen, node, &restarts, Purpose::Change), Gate::Open) {
        return Some(restarts);
    }
    // A wait for etcd would stand in the way of a repair, so its CA is left until everything is healthy.
    let sparing_etcd = authorities::restarts(&authorities::cleared(seen, ledger, node, &readers(CLUSTER)));
    let is_open = matches!(gate::nodes(seen, node, &sparing_etcd, Purpose::Essential), Gate::Open);
    (is_urgent && is_open && !sparing_etcd.is_empty()).then_some(sparing_etcd)
}

/// For a renewal that has succeeded, before the node's new list takes the place of its old one.
pub(super) fn take_copies(ctx: &mut Duty, claim: &Claim, report: &Report) {
    let now = ctx.seen.now;
    let before = ctx.ledger().inventories.get(&claim.node).map(|old| old.certificates.clone()).unwrap_or_default();
    for extension in ctx.extensions().values_mut() {
        if before.iter().any(|copy| extension.replaces(copy)) {
            extension.spread_at = now;
        }
    }
    for (name, pem) in &report.authorities {
        let [old, new] = [&before, &report.certificates].map(|all| all.iter().find(|entry| entry.name == *name));
        if let Some((old, new)) =
            old.zip(new).filter(|(old, new)| old.key_id == new.key_id && old.not_after < new.not_after)
        {
            record(ctx, name, pem, old, new);
        }
    }
}

fn record(ctx: &mut Duty, name: &str, pem: &str, old: &Certificate, new: &Certificate) {
    let mut extension = Extension::new(pem, old, new, ctx.seen.now);
    if let Some(earlier) = ctx.ledger().extensions.get(name).filter(|earlier| earlier.key_id == new.key_id) {
        if earlier.replaces(old) {
            return;
        }
        extension.old_end = extension.old_end.min(earlier.old_end);
    }
    ctx.extensions().insert(name.into(), extension);
}

/// Finds a longer-lived copy that no record tells of: from a rescue, a person, or a renewal whose report was lost.
fn find_longer_copies(ctx: &mut Duty) {
    let seen = ctx.seen;
    let Some(margin) = seen.margins().authorities else { return };
    let is_due = |copy: &Certificate| (seen.now..seen.now + margin).contains(&copy.not_after.0);
    let on_workers = seen.workers.states.values().flat_map(|state| &state.certificates);
    let on_planes = seen.ledger.inventories.values().flat_map(|inventory| &inventory.certificates);
    let due: Vec<_> = on_planes.chain(on_workers).filter(|copy| !copy.key_id.is_empty() && is_due(copy)).collect();
    for report in seen.reports.values() {
        for new in report.certificates.iter().filter(|entry| entry.not_after.0 >= seen.now + margin) {
            let old = due.iter().filter(|old| old.key_id == new.key_id).max_by_key(|old| old.not_after.0);
            if let Some((pem, old)) = report.authorities.get(&new.name).zip(old) {
                record(ctx, &new.name, pem, old, new);
            }
        }
    }
}

/// For the same renewal, once the new list is in the ledger.
pub(super) fn rest_if_in_vain(ctx: &mut Duty, claim: &Claim) {
    let seen = ctx.seen;
    let left = seen.node(&claim.node).map(|node| authorities::cleared(seen, ctx.ledger(), node, &claim.restarts));
    if left.is_some_and(|left| !authorities::restarts(&left).is_empty()) {
        let inventory = ctx.inventories().entry(claim.node.clone()).or_default();
        inventory.extend_after = Some(seen.now + REST);
        inventory.trouble = Some("it still has an old copy of a CA after its renewal; see kubeturn logs".into());
    }
}

pub fn keep_records(ctx: &mut Duty) {
    let now = ctx.seen.now;
    // Whoever has an old copy by then needs `kubeturn node rescue`.
    ctx.extensions().retain(|_, extension| now <= extension.old_end);
    find_longer_copies(ctx);
}

/// Whether the next snapshot must have `cluster-info` and `kube-root-ca.crt`.
pub fn is_extending_cluster_ca(ledger: &Ledger) -> bool {
    ledger.extensions.contains_key(CLUSTER)
}

fn cluster_ca(ledger: &Ledger) -> Option<Vec<u8>> {
    copies::first(&ledger.extensions.get(CLUSTER)?.pem)
}

/// Keeps the new copy in `cluster-info`. The controller manager signs that again, and sees to `kube-root-ca.crt`.
pub fn publish(seen: &Snapshot) -> Option<Effect> {
    let (stored, resource_version) = seen.certificates.cluster_info.clone()?;
    let kubeconfig = copies::replace_in_kubeconfig(&stored, &cluster_ca(&seen.ledger)?);
    (kubeconfig != stored).then_some(Effect::WriteClusterInfo { kubeconfig, resource_version })
}

/// For each CA that has been extended: what is left to the user, and by when.
pub fn notes(seen: &Snapshot, ledger: &Ledger) -> Vec<String> {
    let mut notes = Vec::new();
    for (name, extension) in &ledger.extensions {
        let (Extension { old_end, new_end, .. }, holders) = (extension, other_holders(name));
        let mut note = format!(
            "{name} now lasts until {new_end}, but its old copies expire at {old_end}. Only you can replace them in {holders}"
        );
        if name == CLUSTER {
            note += &for_pods(seen, ledger, extension);
        }
        notes.push(note);
    }
    notes
}

fn for_pods(seen: &Snapshot, ledger: &Ledger, extension: &Extension) -> String {
    let is_new = |(bundle, new): (&String, Vec<u8>)| copies::replace_in_pem(bundle, &new) == *bundle;
    if !seen.certificates.root_ca.as_ref().zip(cluster_ca(ledger)).is_some_and(is_new) {
        return ". Pods still get the old one in kube-root-ca.crt, from the controller manager's root-ca-file".into();
    }
    format!(
        ". By then, also restart the pods that started before {:.0}, kube-proxy and CoreDNS among them",
        extension.spread_at
    )
}
