//! Lists the node's certificates, and finds those whose names have drifted.

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeturn_api::{Certificate, CertificateKind, Difference, Order};

use super::catalog::{self, LEAVES};
use super::leaves::{reissue, required};
use super::store::StoredCertificate;
use super::{issue, served};
use crate::host::control_plane::ControlPlane;

const LOOPBACK: &str = "apiserver-loopback-client";

/// One that cannot be read is described as expired.
fn describe(name: &str, kind: CertificateKind, der: Option<&[u8]>) -> Certificate {
    let (from, to) = der.and_then(|der| issue::validity(der).ok()).unwrap_or_default();
    Certificate {
        name: name.into(),
        kind,
        not_before: Time(from),
        not_after: Time(to),
        authority: None,
        obstacle: None,
        missing_names: Vec::new(),
    }
}

/// The one with which the API server calls itself. It is in no file, but is served under its name.
pub async fn loopback(node: &ControlPlane) -> Option<Certificate> {
    let der = served::presented(&node.api_server(), Some(LOOPBACK)).await.ok()?;
    let is_it = issue::names(&der).ok()?.contains(LOOPBACK);
    is_it.then(|| describe(LOOPBACK, CertificateKind::InMemory, Some(&der)))
}

/// Those in files.
pub fn inventory(node: &ControlPlane, order: &Order) -> Vec<Certificate> {
    let describe = |name: &str, kind, stored: &Result<StoredCertificate>| {
        describe(name, kind, stored.as_ref().ok().map(|stored| stored.der.as_slice()))
    };
    let mut all = Vec::new();
    for entry in LEAVES.iter().filter(|entry| entry.path(&node.pki).exists()) {
        let stored = StoredCertificate::read(&entry.path(&node.pki));
        let mut leaf = describe(entry.name, CertificateKind::Leaf, &stored);
        // Issuing one and throwing it away is the only sure way to know that it can be done.
        let trial = stored.and_then(|old| {
            let names = issue::names(&old.der)?;
            leaf.missing_names = (&required(node, order, entry) - &names).into_iter().collect();
            anyhow::ensure!(node.etcd.is_some() || !entry.is_etcds(), "it belongs to the external etcd");
            reissue(node, order, entry, &old, &names)
        });
        leaf.obstacle = trial.err().map(|error| format!("{error:#}").chars().take(300).collect());
        leaf.authority = Some(entry.authority.name.into());
        all.push(leaf);
    }
    let authorities =
        catalog::AUTHORITIES.iter().map(|ca| (ca.name, CertificateKind::Authority, node.pki.join(ca.file)));
    for (name, kind, path) in authorities.chain(catalog::kubelets()).filter(|(_, _, path)| path.exists()) {
        all.push(describe(name, kind, &StoredCertificate::read(&path)));
    }
    all
}

/// The spec's names that a certificate has lost or got back.
pub fn drift(node: &ControlPlane, order: &Order) -> Result<Vec<Difference>> {
    let mut found = Vec::new();
    for (entry, serving) in LEAVES.iter().filter_map(|entry| Some((entry, entry.serving?))) {
        if let Some(wanted) = order.settings.certificate_names.get(&serving) {
            let names = issue::names(&StoredCertificate::read(&entry.path(&node.pki))?.der)?;
            found.extend(kubeturn_core::drift::in_certificate(serving, wanted, &names));
        }
    }
    Ok(found)
}
