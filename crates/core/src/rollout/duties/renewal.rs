//! Keeps track of each control-plane node's certificates, and says when a node is due for new ones.

use jiff::SignedDuration;
use kubeturn_api::{Certificate, CertificateKind, Outcome, Report, Task};

use super::extension;
use crate::certificates::expiry;
use crate::list;
use crate::rollout::cluster::{Config, Node};
use crate::rollout::context::{Context, owner};
use crate::rollout::ledger::{Claim, Inventory, Ledger};
use crate::rollout::retry;
use crate::rollout::shared::gate::{self, Gate, Purpose};
use crate::rollout::shared::read_only_jobs::Ended;
use crate::rollout::shared::sequence::{self, Candidate};
use crate::rollout::shared::upgrade;
use crate::rollout::snapshot::Snapshot;

/// Notices certificates that someone else has renewed or replaced.
const LIST_EVERY: SignedDuration = SignedDuration::from_hours(12);

type Duty<'a> = Context<'a, owner::Renewal>;

/// A new value of the annotation `renew-certificates` makes every node due.
pub fn take_request(ctx: &mut Duty, config: &Config) {
    let seen = ctx.seen;
    let record = ctx.own();
    if config.renew_certificates.is_none() || config.renew_certificates == record.request {
        return;
    }
    record.request.clone_from(&config.renew_certificates);
    record.requested = seen.control_plane().map(|node| node.name.clone()).collect();
    for inventory in ctx.inventories().values_mut() {
        inventory.rest_until = None;
    }
}

/// `None` if no node is due, or none that is can be taken now. A rollout may then go on, and may be the repair.
pub fn next_due<'a>(seen: &'a Snapshot, ledger: &Ledger, config: &Config) -> Option<Candidate<'a>> {
    seen.kubeadm.as_ref().ok()?;
    // An upgrade or a pause that someone has forgotten must not let them expire.
    let is_held = upgrade::await_end(seen, ledger).is_break() || config.pause().is_some();
    let margin = seen.renewal_margin().map(|margin| if is_held { margin / 2 } else { margin });
    let mut due = Vec::new();
    for node in seen.control_plane() {
        let Some(Inventory { certificates, rest_until, .. }) = ledger.inventory(node) else { continue };
        if let Some(restarts) = extension::due(seen, ledger, config, node) {
            due.push(Candidate { node, restarts: &restarts | &expiry::restarts(certificates, margin, seen.now) });
            continue;
        }
        // Without a list, nobody knows what would restart.
        if certificates.is_empty() || rest_until.is_some_and(|until| seen.now < until) {
            continue;
        }
        let is_asked_for = ledger.renewal.requested.contains(&node.name) && !is_held;
        // Where no other server could stand in for a restart, the files are still renewed.
        let mut in_files = certificates.clone();
        in_files.retain(|certificate| certificate.kind != CertificateKind::InMemory);
        for all in [certificates, &in_files] {
            let is_due = is_asked_for || margin.is_some_and(|margin| expiry::is_due(all, margin, seen.now));
            let restarts = expiry::restarts(all, margin, seen.now);
            if is_due && matches!(gate::nodes(seen, node, &restarts, Purpose::Essential), Gate::Open) {
                due.push(Candidate { node, restarts });
                break;
            }
        }
    }
    sequence::first(seen, ledger, due)
}

/// Whether the node should be asked for its certificates again.
pub fn needs_list(seen: &Snapshot, ledger: &Ledger, node: &Node) -> bool {
    let Some(inventory) = ledger.inventory(node) else { return true };
    let lasts = if inventory.certificates.is_empty() { retry::CERTIFICATE_LIST.pause(1) } else { LIST_EVERY };
    seen.now >= inventory.time + lasts
}

/// Every report lists the node's certificates.
pub fn take_ended_job(ctx: &mut Duty, ended: &Ended) {
    let listing = ended.report.filter(|report| !report.certificates.is_empty());
    if listing.is_some() || (ended.job.task == Task::Inspect && ended.is_reachable) {
        take_list(ctx, ended.node, &ended.job.uid, listing);
    }
}

/// For the final report of a claim, whatever that was for.
pub fn take_report(ctx: &mut Duty, claim: &Claim, report: &Report) {
    let seen = ctx.seen;
    if claim.task == Task::Renew && report.outcome == Outcome::Succeeded {
        extension::take_copies(ctx, claim, report);
    }
    if !report.certificates.is_empty() {
        take_list(ctx, &claim.node, &claim.uid, Some(report));
    }
    if claim.task != Task::Renew {
        return;
    }
    let inventory = ctx.inventories().entry(claim.node.clone()).or_default();
    if report.outcome != Outcome::Succeeded {
        inventory.postpone_renewal(&report.message, seen.now);
        return;
    }
    // Whatever the node or its clock says, it is not renewed again before its new certificates could be due.
    let rest = (seen.lifetime() - seen.renewal_margin().unwrap_or_default()) / 2;
    inventory.rest_until = Some(seen.now + rest.min(LIST_EVERY));
    inventory.trouble = left_out(&report.certificates);
    extension::rest_if_in_vain(ctx, claim);
    ctx.own().requested.remove(&claim.node);
    ctx.record_renewal(&claim.node);
}

fn left_out(certificates: &[Certificate]) -> Option<String> {
    let leaves = certificates.iter().filter(|certificate| certificate.kind == CertificateKind::Leaf);
    let left_out: Vec<_> = leaves.filter(|leaf| leaf.obstacle.is_some()).collect();
    let obstacle = left_out.first()?.obstacle.as_ref()?;
    Some(format!("the last renewal left out {}: {obstacle}", list(left_out.iter().map(|leaf| &leaf.name))))
}

/// A node that lists nothing keeps its earlier list, and is asked again later.
fn take_list(ctx: &mut Duty, node: &str, uid: &str, listing: Option<&Report>) {
    let earlier = ctx.inventories().remove(node).filter(|inventory| inventory.uid == uid);
    let mut inventory = Inventory { uid: uid.into(), time: ctx.seen.now, ..earlier.unwrap_or_default() };
    if let Some(report) = listing {
        inventory.certificates.clone_from(&report.certificates);
        inventory.installer = report.installer;
    }
    ctx.inventories().insert(node.into(), inventory);
}

pub fn forget_departed_nodes(ctx: &mut Duty) {
    let seen = ctx.seen;
    ctx.inventories().retain(|name, _| seen.node(name).is_some());
    ctx.own().requested.retain(|name| seen.node(name).is_some());
}
