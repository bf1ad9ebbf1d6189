//! Works out which certificates to issue again: to change their names, or to renew them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use kubeturn_api::{Component, Difference, NameChanges, Order, Outcome, ServingCertificate};
use kubeturn_core::certificates::names;

use super::catalog::{Entry, LEAVES};
use super::issue;
use super::leaves::{reissue, required};
use super::store::{self, StoredCertificate};
use crate::Content;
use crate::host::control_plane::{ControlPlane, read_manifest};
use crate::transaction::{FailedAttempt, FileChange, FileKind, Record};

/// The leaves that this node has. With external etcd, those of etcd's CA are someone else's.
fn leaves(node: &ControlPlane) -> impl Iterator<Item = &'static Entry> {
    LEAVES.iter().filter(|entry| entry.path(&node.pki).exists() && (node.etcd.is_some() || !entry.is_etcds()))
}

/// Renews whatever can be. The inventory in the report names the rest.
pub fn renew(node: &ControlPlane, order: &Order) -> Vec<FileChange> {
    let renew = |entry: &Entry| {
        let old = StoredCertificate::read(&entry.path(&node.pki))?;
        let names = &issue::names(&old.der)? | &required(node, order, entry);
        let new = reissue(node, order, entry, &old, &names)?;
        change(node, entry, old, &new)
    };
    // A kubeconfig that is renewed without a restart would look fresh while its process holds the old certificate.
    let is_read = |entry: &&Entry| entry.reader <= Component::ApiServer || order.restarts.contains(&entry.reader);
    let renewed = leaves(node)
        .filter(is_read)
        .filter_map(|entry| renew(entry).inspect_err(|error| tracing::warn!("{}: {error:#}", entry.name)).ok());
    renewed.collect()
}

/// The names that a certificate gains and loses.
pub fn describe(file: &FileChange) -> Vec<Difference> {
    let names = |content: &Option<Content>| {
        issue::names(&store::first(str::from_utf8(&content.as_ref()?.0).ok()?).ok()?.0).ok()
    };
    let serving =
        LEAVES.iter().find(|entry| file.path.ends_with(entry.path(Path::new("")))).and_then(|entry| entry.serving);
    let (Some(serving), Some(old), Some(new)) = (serving, names(&file.old), names(&file.new)) else {
        return Vec::new();
    };
    kubeturn_core::drift::in_certificate(serving, &NameChanges { add: &new - &old, remove: &old - &new }, &old)
}

/// The certificates whose names must change, and what kubeturn then owns in each.
pub fn rename(
    node: &ControlPlane,
    order: &Order,
    committed: &Record,
) -> Result<(Vec<FileChange>, BTreeMap<ServingCertificate, NameChanges>), FailedAttempt> {
    let (mut changes, mut ownership) = (Vec::new(), BTreeMap::new());
    for (entry, serving) in LEAVES.iter().filter_map(|entry| Some((entry, entry.serving?))) {
        let wanted = order.settings.certificate_names.get(&serving).cloned().unwrap_or_default();
        let owned = match committed.names.get(&serving) {
            Some(owned) => owned.clone(),
            None if committed.node_uid == order.node_uid => NameChanges::default(),
            None => names::inherited(serving, &order.kubeadm),
        };
        if wanted == NameChanges::default() && owned == NameChanges::default() {
            continue;
        }
        let section = serving.component().section();
        let refuse = |why: String| FailedAttempt::new(Outcome::Refused, format!("{section}.{}: {why}", serving.list()));
        let old = StoredCertificate::read(&entry.path(&node.pki))?;
        if served_at(node, entry, &old.path)?.is_none() {
            return Err(refuse(format!("{} does not serve {}", serving.component(), old.path.display())));
        }
        let plan =
            names::plan(&issue::names(&old.der)?, &required(node, order, entry), &owned, &wanted).map_err(|name| {
                FailedAttempt::new(
                    Outcome::Refused,
                    format!("{section}.removeCertSANs: kubeadm requires {name} in {}", entry.name),
                )
            })?;
        if plan.owned != NameChanges::default() {
            ownership.insert(serving, plan.owned);
        }
        if let Some(names) = plan.names {
            let new = reissue(node, order, entry, &old, &names);
            let new =
                new.map_err(|error| refuse(format!("{error:#}. Have the CA issue {} with these names", entry.name)))?;
            changes.push(change(node, entry, old, &new)?);
        }
    }
    Ok((changes, ownership))
}

fn change(node: &ControlPlane, entry: &Entry, old: StoredCertificate, new: &[u8]) -> Result<FileChange> {
    let kind = FileKind::Certificate { served_at: served_at(node, entry, &old.path)? };
    let new = old.with(new);
    FileChange::of(entry.reader, kind, old.path, old.text, new)
}

/// Where a server presents the certificate in this file, if its flags name the file.
fn served_at(node: &ControlPlane, entry: &Entry, file: &Path) -> Result<Option<String>> {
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
