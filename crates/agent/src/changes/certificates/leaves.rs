//! What planning and reporting both need to know of a leaf certificate.

use anyhow::Result;
use jiff::Timestamp;
use kubeturn_api::Order;
use kubeturn_core::certificates::expiry;
use kubeturn_core::certificates::names::{self, Names};

use super::catalog::Entry;
use super::issue::Authority;
use super::store::StoredCertificate;
use crate::host::control_plane::ControlPlane;

/// The names that kubeadm requires in it.
pub fn required(node: &ControlPlane, order: &Order, entry: &Entry) -> Names {
    let required = |serving| names::required(serving, &order.kubeadm.stored, &order.node, node.endpoint.ip());
    entry.serving.map(required).unwrap_or_default()
}

pub fn reissue(
    node: &ControlPlane,
    order: &Order,
    entry: &Entry,
    old: &StoredCertificate,
    names: &Names,
) -> Result<Vec<u8>> {
    let authority = Authority::read(&node.pki.join(entry.authority.file))?;
    authority.reissue(&old.der, names, Timestamp::now(), expiry::lifetime(&order.kubeadm.stored))
}
