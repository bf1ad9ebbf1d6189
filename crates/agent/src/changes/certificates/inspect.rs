//! Lists the node's certificates, and finds those whose names have drifted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kubeturn_api::{Certificate, CertificateKind, Difference, MOST_NAMES, Order, ServingCertificate};
use kubeturn_core::certificates::copies;

use super::leaves::{reissue, required};
use crate::host::control_plane::ControlPlane;
use crate::host::kubelet::setup::Setup;
use crate::pki::catalog::{self, AUTHORITIES, CLUSTER, Ca, ETCD, Entry, LEAVES, LOOPBACK, NOT_OURS};
use crate::pki::draft::Draft;
use crate::pki::kubelet::KubeletFiles;
use crate::pki::store::StoredCertificate;
use crate::pki::{handshake, issue};

/// Every certificate on the node, which is a worker if it has no control plane.
pub async fn inventory(control_plane: Option<&ControlPlane>, order: &Order) -> Vec<Certificate> {
    let setup = Setup::read().await.inspect_err(|error| tracing::warn!("{error:#}"));
    let kubelet = setup.ok().map(|setup| KubeletFiles::of(&setup));
    let mut holders: Vec<_> = kubelet.iter().flat_map(KubeletFiles::holders).collect();
    let mut all = Vec::new();
    if let Some(node) = control_plane {
        let leaves = LEAVES.iter().filter(|entry| entry.path(&node.pki).exists());
        all.extend(leaves.map(|entry| leaf(node, order, entry)));
        all.extend(AUTHORITIES.iter().filter(|ca| node.pki.join(ca.file).exists()).map(|ca| authority(node, ca)));
        holders.extend(catalog::holders(&node.pki).into_iter().map(|(path, _)| path));
    } else if let Some(first) =
        holders.first().and_then(|path| Draft::default().authorities_in(path).into_iter().next())
    {
        all.push(describe(CLUSTER.name, CertificateKind::Authority, Some(&first)));
    }
    all.extend(older_copies(&all, &holders));
    if let Some(KubeletFiles { kubeconfig, serving: (kind, serving), .. }) = &kubelet {
        let own = [("kubelet.conf", CertificateKind::Kubelet, kubeconfig), ("kubelet-server", *kind, serving)];
        all.extend(
            own.into_iter().filter(|(.., path)| path.exists()).map(|(name, kind, path)| in_file(name, kind, path)),
        );
    }
    if let Some(node) = control_plane
        && let Some(der) = handshake::loopback(&node.api_server()).await
    {
        all.push(describe(LOOPBACK, CertificateKind::InMemory, Some(&der)));
    }
    all
}

/// One that cannot be read is described as expired.
fn describe(name: &str, kind: CertificateKind, der: Option<&[u8]>) -> Certificate {
    let der = der.unwrap_or_default();
    let (from, to) = issue::validity(der).unwrap_or_default();
    let (_, issuer) = issue::parties(der).unwrap_or_default();
    let key_id = if kind == CertificateKind::Authority { copies::key_id(der) } else { String::new() };
    Certificate { issuer: format!("{issuer:.128}"), key_id, ..Certificate::new(name, kind, from, to) }
}

fn in_file(name: &str, kind: CertificateKind, path: &Path) -> Certificate {
    describe(name, kind, StoredCertificate::read(path).ok().map(|stored| stored.der).as_deref())
}

/// Issuing one and throwing it away is the only sure way to know that it can be done.
fn obstacle<T>(trial: Result<T>) -> Option<String> {
    trial.err().map(|error| format!("{error:#}").chars().take(300).collect())
}

fn leaf(node: &ControlPlane, order: &Order, entry: &Entry) -> Certificate {
    let stored = StoredCertificate::read(&entry.path(&node.pki));
    let mut leaf = describe(entry.name, CertificateKind::Leaf, stored.as_ref().ok().map(|stored| &stored.der[..]));
    let trial = stored.and_then(|old| {
        let names = issue::names(&old.der)?;
        leaf.missing_names = (&required(node, order, entry) - &names).into_iter().collect();
        if entry.serving == Some(ServingCertificate::ApiServer) {
            leaf.names = names.iter().take(MOST_NAMES).cloned().collect();
        }
        ensure!(node.etcd.is_some() || !entry.is_etcds(), NOT_OURS);
        reissue(node, order, &Draft::default(), entry, &old, &names)
    });
    Certificate { obstacle: obstacle(trial), authority: Some(entry.authority.name.into()), ..leaf }
}

fn authority(node: &ControlPlane, ca: &Ca) -> Certificate {
    let path = node.pki.join(ca.file);
    let trial = || {
        ensure!(node.etcd.is_some() || *ca != ETCD, NOT_OURS);
        Draft::default().authority(&path)?.extend(Timestamp::now())
    };
    Certificate { obstacle: obstacle(trial()), ..in_file(ca.name, CertificateKind::Authority, &path) }
}

/// A kubeconfig has its own copy of the CA. That is listed only if it ends earlier than the CA's own file.
fn older_copies(listed: &[Certificate], holders: &[PathBuf]) -> Vec<Certificate> {
    let mut found = BTreeMap::new();
    for path in holders {
        for der in Draft::default().authorities_in(path) {
            let copy = describe("", CertificateKind::Authority, Some(&der));
            let is_longer = |ca: &&Certificate| ca.key_id == copy.key_id && ca.not_after > copy.not_after;
            if let Some(ca) = listed.iter().find(is_longer) {
                let name = format!("{} in {:.40}", ca.name, path.file_name().unwrap_or_default().to_string_lossy());
                found.insert(name.clone(), Certificate { name, authority: Some(ca.name.clone()), ..copy });
            }
        }
    }
    found.into_values().collect()
}

/// As PEM, for the nodes that have an older copy.
pub fn authorities(node: &ControlPlane) -> BTreeMap<String, String> {
    let read = |ca: &Ca| {
        let der = StoredCertificate::read(&node.pki.join(ca.file)).ok()?.der;
        Some((ca.name.to_owned(), copies::pem(&der)))
    };
    AUTHORITIES.iter().filter_map(read).collect()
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
