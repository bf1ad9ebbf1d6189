//! What planning and reporting both need to know of a leaf certificate.

use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeturn_api::{Order, ServingCertificate};
use kubeturn_core::certificates::expiry;
use kubeturn_core::certificates::names::{self, Names};

use crate::host::control_plane::{ControlPlane, read_manifest};
use crate::pki::catalog::Entry;
use crate::pki::draft::Draft;
use crate::pki::issue::Term;
use crate::pki::store::StoredCertificate;

/// The names that kubeadm requires in it.
pub fn required(node: &ControlPlane, order: &Order, entry: &Entry) -> Names {
    let required = |serving| names::required(serving, &order.kubeadm.stored, &order.node, node.endpoint.ip());
    entry.serving.map(required).unwrap_or_default()
}

/// From the CA as the `draft` has it.
pub fn reissue(
    node: &ControlPlane,
    order: &Order,
    draft: &Draft,
    entry: &Entry,
    old: &StoredCertificate,
    names: &Names,
) -> Result<Vec<u8>> {
    let term = Term::from_now(Timestamp::now(), expiry::lifetime(&order.kubeadm.stored));
    draft.authority(&node.pki.join(entry.authority.file))?.reissue(&old.der, names, term)
}

/// Where a server presents the certificate in this file, if its flags name the file.
pub fn served_at(node: &ControlPlane, entry: &Entry, file: &Path) -> Result<Option<String>> {
    let Some(serving) = entry.serving else { return Ok(None) };
    let (manifest, _) = read_manifest(serving.component())?;
    let url = |flag| {
        let url = manifest.elements(flag).into_iter().next().and_then(|url| url.parse::<http::Uri>().ok());
        url.and_then(|url| Some(url.authority()?.to_string())).with_context(|| format!("etcd has no --{flag}"))
    };
    let (flag, authority) = match serving {
        ServingCertificate::ApiServer => ("tls-cert-file", node.endpoint.to_string()),
        ServingCertificate::EtcdServer => ("cert-file", url("advertise-client-urls")?),
        ServingCertificate::EtcdPeer => ("peer-cert-file", url("initial-advertise-peer-urls")?),
    };
    let served = manifest.value(flag).and_then(|path| manifest.host_path(Path::new(&path)));
    Ok((served.as_deref() == Some(file)).then_some(authority))
}
