//! What each node has yet to do for the CAs: extend one, or take the copy that another node has made.

use std::collections::BTreeSet;

use kubeturn_api::{AuthorityOrder, Certificate, CertificateKind, Component};

use crate::certificates::authorities::{self, CLUSTER};
use crate::rollout::cluster::Node;
use crate::rollout::ledger::{Extension, Ledger};
use crate::rollout::snapshot::Snapshot;

/// For a control-plane node.
pub fn owed(seen: &Snapshot, ledger: &Ledger, node: &Node) -> AuthorityOrder {
    let mut owed = AuthorityOrder::default();
    let (Some(inventory), Ok(stored)) = (ledger.inventory(node), &seen.kubeadm) else { return owed };
    for copy in inventory.certificates.iter().filter(|entry| entry.kind == CertificateKind::Authority) {
        let name = authorities::name_of(copy);
        if let Some(extension) = ledger.extensions.get(name).filter(|extension| extension.replaces(copy)) {
            owed.copies.insert(name.into(), extension.pem.clone());
        } else if let Some(margin) = seen.margins().authorities
            && copy.name == name
            && copy.obstacle.is_none()
            && copy.not_after.0 < seen.now + margin
        {
            owed.extend.insert(name.into(), authorities::lifetime(&stored.config, margin));
        }
    }
    owed
}

pub fn restarts(order: &AuthorityOrder) -> BTreeSet<Component> {
    order.extend.keys().chain(order.copies.keys()).flat_map(|name| authorities::readers(name)).collect()
}

/// As much of what the node owes as these restarts allow.
pub fn cleared(seen: &Snapshot, ledger: &Ledger, node: &Node, restarts: &BTreeSet<Component>) -> AuthorityOrder {
    let mut order = owed(seen, ledger, node);
    order.extend.retain(|name, _| authorities::readers(name).is_subset(restarts));
    order.copies.retain(|name, _| authorities::readers(name).is_subset(restarts));
    order
}

/// The copy that workers are to have. They hold only the cluster's CA.
pub fn for_workers(ledger: &Ledger) -> Option<&Extension> {
    ledger.extensions.get(CLUSTER)
}

/// Going by the certificates that a worker has listed.
pub fn has_old_copy(ledger: &Ledger, listed: &[Certificate]) -> bool {
    for_workers(ledger).is_some_and(|extension| listed.iter().any(|copy| extension.replaces(copy)))
}
