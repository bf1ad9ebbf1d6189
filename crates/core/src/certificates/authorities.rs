//! When a CA is extended, for how long, and what has to restart for that.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use kubeturn_api::{Certificate, CertificatesSpec, Component};
use serde_json::Value;

pub const CLUSTER: &str = "ca";
pub const ETCD: &str = "etcd-ca";
pub const FRONT_PROXY: &str = "front-proxy-ca";

/// kubeadm's.
pub const DEFAULT_LIFETIME: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);

/// `None` if no CA is to be extended. The error starts with the field.
pub fn extend_before(spec: &CertificatesSpec) -> Result<Option<SignedDuration>, String> {
    let Some(given) = &spec.authorities.extend_before else { return Ok(None) };
    match given.parse() {
        Some(margin) if margin.is_positive() => Ok(Some(margin)),
        _ => Err(format!("certificates.authorities.extendBefore is {}; it takes a duration above 0", given.0)),
    }
}

/// What kubeadm would give a new CA, but never so little that it would soon be due again.
pub fn lifetime(config: &Value, margin: SignedDuration) -> SignedDuration {
    let configured = config["caCertificateValidityPeriod"].as_str().and_then(|period| period.parse().ok());
    configured.unwrap_or(DEFAULT_LIFETIME).max(margin * 2)
}

/// The CA that this entry of a node's list is, or is a copy of.
pub fn name_of(entry: &Certificate) -> &str {
    entry.authority.as_ref().unwrap_or(&entry.name)
}

/// The processes that keep the CA in memory, and so would refuse their peers once the old copy has expired.
pub fn readers(name: &str) -> BTreeSet<Component> {
    use Component::{ApiServer, ControllerManager, Etcd, Kubelet, Scheduler};
    match name {
        CLUSTER => [ApiServer, ControllerManager, Scheduler, Kubelet].into(),
        ETCD => [Etcd, ApiServer].into(),
        _ => [ApiServer].into(),
    }
}

/// Who may hold a copy that kubeturn cannot reach.
pub fn other_holders(name: &str) -> &'static str {
    match name {
        CLUSTER => "the kubeconfigs of people and tools outside the nodes",
        ETCD => "etcd's other clients, such as monitoring and backups",
        _ => "extension API servers that were given it in a file",
    }
}
