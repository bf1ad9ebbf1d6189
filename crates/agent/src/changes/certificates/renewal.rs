//! Works out a renewal: the CAs that the order extends or brings, and then the leaves, which may last longer now.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kubeturn_api::{Component, Order};

use super::leaves::{reissue, required, served_at};
use crate::changes::Plan;
use crate::host::control_plane::ControlPlane;
use crate::host::kubelet::service;
use crate::host::kubelet::setup::Setup;
use crate::pki::catalog::{self, AUTHORITIES, Entry, LEAVES};
use crate::pki::draft::{Draft, Edit};
use crate::pki::kubelet::KubeletFiles;
use crate::pki::{issue, store};
use crate::transaction::{FileChange, FileKind, KubeletRestart};

const FIELD: &str = "certificates.authorities";

pub async fn on_control_plane(node: &ControlPlane, order: &Order, plan: &mut Plan) -> Result<()> {
    let mut readers = catalog::holders(&node.pki);
    let mut kubelet = None;
    if order.restarts.contains(&Component::Kubelet) {
        let files = kubelet.insert(KubeletFiles::of(&Setup::read().await?));
        readers.extend(files.holders().into_iter().map(|path| (path, Component::Kubelet)));
    }
    let holders: Vec<_> = readers.iter().map(|(path, _)| path.clone()).collect();
    let mut draft = Draft::default();
    spread_copies(&mut draft, order, &holders)?;
    for ca in &AUTHORITIES {
        if let Some(&lifetime) = order.authorities.extend.get(ca.name) {
            let extended =
                draft.authority(&node.pki.join(ca.file)).and_then(|old| old.extend(Timestamp::now() + lifetime));
            draft.spread(&extended.with_context(|| format!("cannot extend {}", ca.name))?, &holders)?;
        }
    }
    let renewed = renew_leaves(node, order, &mut draft);

    for edit in draft.edits() {
        let leaf = renewed.iter().find(|(path, _)| *path == edit.path).map(|(_, entry)| *entry);
        let holder = readers.iter().find(|(path, _)| *path == edit.path).map(|(_, reader)| *reader);
        let reader = leaf.map(|entry| entry.reader).or(holder).context("a file has no reader")?;
        let served_at = leaf.map(|entry| served_at(node, entry, &edit.path)).transpose()?.flatten();
        let kind = if reader == Component::Kubelet { FileKind::Kubelet } else { FileKind::Certificate { served_at } };
        plan.files.push(change(reader, kind, edit)?);
    }
    match kubelet {
        Some(files) => restart_kubelet(&files.kubeconfig, FIELD, plan).await,
        None => Ok(()),
    }
}

/// Renews the leaves whose readers restart anyway, as kubeadm does in an upgrade. A file that changes already is left.
pub fn with_restarts(node: &ControlPlane, order: &Order, plan: &mut Plan) -> Result<()> {
    let (order, mut draft) = (Order { restarts: plan.restarts(), ..order.clone() }, Draft::default());
    let renewed = renew_leaves(node, &order, &mut draft);
    for edit in draft.edits() {
        let Some((_, entry)) = renewed.iter().find(|(path, _)| *path == edit.path) else { continue };
        if plan.files.iter().all(|file| file.path != edit.path) {
            let kind = FileKind::Certificate { served_at: served_at(node, entry, &edit.path)? };
            plan.files.insert(0, change(entry.reader, kind, edit)?);
        }
    }
    Ok(())
}

/// A worker holds only the cluster's CA, and renews its own certificates.
pub async fn on_worker(order: &Order, plan: &mut Plan) -> Result<()> {
    if order.authorities.copies.is_empty() {
        return Ok(());
    }
    let (files, mut draft) = (KubeletFiles::of(&Setup::read().await?), Draft::default());
    spread_copies(&mut draft, order, &files.holders())?;
    for edit in draft.edits() {
        plan.files.push(change(Component::Kubelet, FileKind::Kubelet, edit)?);
    }
    if draft.edits().is_empty() { Ok(()) } else { restart_kubelet(&files.kubeconfig, FIELD, plan).await }
}

fn spread_copies(draft: &mut Draft, order: &Order, holders: &[PathBuf]) -> Result<()> {
    for (name, pem) in &order.authorities.copies {
        let copy = store::first(pem)?;
        ensure!(issue::is_signed_by(&copy, &copy), "the new copy of {name} is not signed with its own key");
        draft.spread(&copy, holders)?;
    }
    Ok(())
}

/// Renews whatever can be, and returns the files that hold those. The inventory in the report names the rest.
fn renew_leaves(node: &ControlPlane, order: &Order, draft: &mut Draft) -> Vec<(PathBuf, &'static Entry)> {
    let mut renew = |entry: &Entry| {
        let old = draft.certificate(&entry.path(&node.pki))?;
        let names = &issue::names(&old.der)? | &required(node, order, entry);
        let new = reissue(node, order, draft, entry, &old, &names)?;
        served_at(node, entry, &old.path)?;
        draft.replace_certificate(&old, &new).map(|()| old.path)
    };
    let mut renewed = Vec::new();
    for entry in &LEAVES {
        // With external etcd, the leaves of etcd's CA are someone else's.
        let is_own = entry.path(&node.pki).exists() && (node.etcd.is_some() || !entry.is_etcds());
        // A kubeconfig that is renewed without a restart would look fresh while its process holds the old certificate.
        let is_read = entry.reader <= Component::ApiServer || order.restarts.contains(&entry.reader);
        if is_own && is_read {
            match renew(entry) {
                Ok(path) => renewed.push((path, entry)),
                Err(error) => tracing::warn!("{}: {error:#}", entry.name),
            }
        }
    }
    renewed
}

fn change(reader: Component, kind: FileKind, Edit { path, old, new }: &Edit) -> Result<FileChange> {
    FileChange::of(reader, kind, path.clone(), old.clone(), new.clone())
}

/// It reads the CA only when it starts. Writing any of its files restarts it.
pub async fn restart_kubelet(kubeconfig: &Path, field: &str, plan: &mut Plan) -> Result<()> {
    if !plan.restarts().contains(&Component::Kubelet) {
        let text = Draft::default().text(kubeconfig)?;
        plan.files.push(FileChange::of(Component::Kubelet, FileKind::Kubelet, kubeconfig.into(), text.clone(), text)?);
    }
    let invocation = service::current().await?.invocation;
    let restart = KubeletRestart { invocation, skips_reload: true, ..KubeletRestart::default() };
    plan.kubelet_restart.get_or_insert(restart).fields.push(field.into());
    Ok(())
}
