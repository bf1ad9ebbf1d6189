//! The cluster's CA. A copy is nothing but its end, in seconds on the simulation's clock, and so is its PEM.

use std::collections::BTreeMap;

use kubeturn_api::{Certificate, CertificateKind, Order};
use kubeturn_core::certificates::authorities::CLUSTER;

use crate::cluster::time;

pub const YEAR: i64 = 365 * 24 * 3600;

pub(crate) fn listed(ends: i64) -> Certificate {
    let copy = Certificate::new(CLUSTER, CertificateKind::Authority, time(ends - YEAR), time(ends));
    Certificate { key_id: "key".into(), ..copy }
}

/// When a node's copy ends once it has carried out the order.
pub(crate) fn after(order: &Order, ends: i64, now: i64) -> i64 {
    let given = order.authorities.copies.get(CLUSTER).and_then(|pem| pem.parse().ok());
    let extended = order.authorities.extend.get(CLUSTER).map(|lifetime| now + lifetime.as_secs());
    given.into_iter().chain(extended).fold(ends, i64::max)
}

pub(crate) fn reported(ends: i64) -> BTreeMap<String, String> {
    [(CLUSTER.into(), ends.to_string())].into()
}
