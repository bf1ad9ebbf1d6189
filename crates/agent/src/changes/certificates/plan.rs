//! Works out which certificates to issue again to change their names.

use std::collections::BTreeMap;
use std::path::Path;

use kubeturn_api::{Difference, NameChanges, Order, Outcome, ServingCertificate};
use kubeturn_core::certificates::names;

use super::leaves::{reissue, required, served_at};
use crate::Content;
use crate::host::control_plane::ControlPlane;
use crate::pki::catalog::LEAVES;
use crate::pki::draft::Draft;
use crate::pki::issue;
use crate::pki::store::{self, StoredCertificate};
use crate::transaction::{FailedAttempt, FileChange, FileKind, Record};

/// The names that a certificate gains and loses.
pub fn describe(file: &FileChange) -> Vec<Difference> {
    let names =
        |content: &Option<Content>| issue::names(&store::first(str::from_utf8(&content.as_ref()?.0).ok()?).ok()?).ok();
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
            let new = reissue(node, order, &Draft::default(), entry, &old, &names);
            let new =
                new.map_err(|error| refuse(format!("{error:#}. Have the CA issue {} with these names", entry.name)))?;
            let (kind, new) = (FileKind::Certificate { served_at: served_at(node, entry, &old.path)? }, old.with(&new));
            changes.push(FileChange::of(entry.reader, kind, old.path, old.text, new)?);
        }
    }
    Ok((changes, ownership))
}
