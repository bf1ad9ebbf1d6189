//! What the two installed units run: the change unit, and the boot unit that comes before the kubelet.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use kubeturn_api::{Component, Outcome};

use super::begin::{Ready, begin};
use super::machine::NodeMachine;
use crate::changes;
use crate::host::control_plane::ControlPlane;
use crate::host::kubelet::service;
use crate::host::progress::ProgressNote;
use crate::host::waiting::Waiting;
use crate::host::{self, bypass, lock_file, membership, stand_in};
use crate::layout;
use crate::pki::store::is_kubeconfig;
use crate::transaction::{Change, Disk, FailedAttempt, FileChange, FileKind, Journal, RealDisk, Transaction};
use crate::work::{OrderWithFiles, Role};

/// The relay renews its order every few seconds for as long as the claim stands.
const ORDER_LIFE: Duration = Duration::from_secs(30);
const CHANGES_KEPT: usize = 5;

pub fn load() -> Result<Transaction<'static, RealDisk>> {
    Transaction::load(&RealDisk, Path::new(layout::STATE))
}

fn lock() -> Result<File> {
    let file = lock_file()?;
    file.lock().context("cannot lock the node")?;
    Ok(file)
}

/// Runs before the kubelet, so that an uncommitted manifest never starts after a power cut.
pub async fn restore_at_boot() -> Result<()> {
    let _lock = lock()?;
    let mut transaction = load()?;
    let restored =
        transaction.restore_files(FailedAttempt::new(Outcome::Interrupted, "the node restarted in mid-change"));
    if let Some(restart) = transaction.journal.open.as_ref().and_then(|change| change.kubelet.as_ref()) {
        service::reset(restart).await?;
    }
    remove_stand_in(&transaction.journal).await.and(restored)
}

async fn remove_stand_in(journal: &Journal) -> Result<()> {
    if journal.open.as_ref().is_some_and(|change| change.stand_in) { stand_in::remove().await } else { Ok(()) }
}

/// Runs when the unit has stopped, which it may have done for good. A parked component must not wait for it, and the
/// bypass has gone with it.
pub async fn unpark() -> Result<()> {
    let lock = lock_file()?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    ProgressNote::withdraw();
    Waiting::withdraw();
    let mut transaction = load()?;
    let unparked = transaction.unpark();
    remove_bypass(&transaction.journal).await;
    unparked
}

/// A host whose `nft` does not work has never had one.
async fn remove_bypass(journal: &Journal) {
    let may_have_one = journal.open.as_ref().is_some_and(|change| change.components().contains(&Component::ApiServer));
    if may_have_one && let Err(error) = bypass::remove().await {
        tracing::warn!("{error:#}");
    }
}

/// Undoes whatever was left open, then takes the order in the inbox.
pub async fn run_change() -> Result<()> {
    let _lock = lock()?;
    ProgressNote::withdraw();
    Waiting::withdraw();
    let mut transaction = load()?;
    let cause = FailedAttempt::new(Outcome::Interrupted, "the host unit was stopped in mid-change");
    // A newer order may be the repair for a node that its old files did not mend.
    let is_superseded = transaction.journal.restore_failed() && newer_order(&transaction.journal)?.is_some();
    if is_superseded && transaction.restore_files(cause.clone()).is_ok() {
        remove_stand_in(&transaction.journal).await?;
        transaction.abandon()?;
    }
    undo(&mut transaction, cause).await?;
    let Some(with_files) = newer_order(&transaction.journal)? else { return Ok(()) };
    if transaction.journal.open.is_some() {
        return Ok(());
    }
    let ended = Box::pin(carry_out(&mut transaction, &with_files)).await;
    // The order's files may hold secrets. A relay that is still waiting writes its own again.
    let _ = RealDisk.remove(&layout::inbox());
    ended
}

async fn carry_out(transaction: &mut Transaction<'_, RealDisk>, with_files: &OrderWithFiles) -> Result<()> {
    let order = &with_files.order;
    let committed = membership::current(transaction.journal.committed.clone());
    let Ready { mut machine, change, record } = match Box::pin(begin(Role::of(order), with_files, &committed)).await {
        Ok(ready) => ready,
        Err(declined) => return transaction.report(declined.report(order.attempt)),
    };
    if let Err(error) = make_folders(&change).and_then(|()| keep_in_history(&change)) {
        return transaction.report(FailedAttempt::from(error).report(order.attempt));
    }
    transaction.run(&mut machine, change, record).await?;
    if Role::of(order) == Role::ControlPlane
        && transaction.journal.open.is_none()
        && let Err(error) = stand_in::release_if_left(order).await
    {
        tracing::warn!("{error:#}");
    }
    Ok(())
}

/// Undoes the open change, if there is one, and checks the node.
pub async fn undo(transaction: &mut Transaction<'_, RealDisk>, cause: FailedAttempt) -> Result<()> {
    // The files first: finding the node's parts needs manifests that can be read.
    let restored = transaction.restore_files(cause.clone());
    let Some(change) = transaction.journal.open.clone() else { return Ok(()) };
    remove_bypass(&transaction.journal).await;
    let control_plane = match Role::of(&change.order) {
        Role::Worker => None,
        Role::ControlPlane => match restored.and_then(|()| ControlPlane::find(&change.order)) {
            Ok(node) => Some(ControlPlane { has_stand_in: change.stand_in && stand_in::is_serving().await, ..node }),
            Err(error) => return transaction.report_unhealthy(&format!("{error:#}")),
        },
    };
    let mut machine = NodeMachine::new(changes::kinds(), control_plane, &change.order, &change.files);
    Box::pin(transaction.undo(&mut machine, cause)).await
}

/// The order in the inbox, if its relay is still renewing it and the node has not taken it or a later one.
fn newer_order(journal: &Journal) -> Result<Option<OrderWithFiles>> {
    let age =
        layout::inbox().metadata().and_then(|file| file.modified()).map(|time| time.elapsed().unwrap_or_default());
    if !age.is_ok_and(|age| age < ORDER_LIFE) {
        return Ok(None);
    }
    let with_files = OrderWithFiles::open(&fs::read(layout::inbox())?)?;
    Ok(if with_files.order.attempt > journal.attempt() { Some(with_files) } else { None })
}

fn make_folders(change: &Change) -> Result<()> {
    let paths = change.files.iter().map(|file| &file.path).chain(change.programs.iter().map(|program| &program.path));
    for folder in paths.filter_map(|path| path.parent()) {
        if !folder.exists() {
            host::lasting_folder(folder)?;
        }
    }
    Ok(())
}

/// A copy of the old and new manifests and kubelet files, for people. Other files may hold keys or secrets.
fn keep_in_history(change: &Change) -> Result<()> {
    let mut change = change.clone();
    // Drop-ins also end in `.conf`.
    let may_hold_a_key = |file: &FileChange| is_kubeconfig(&file.path) && !file.path.to_string_lossy().contains(".d/");
    change.files.retain(|file| matches!(file.kind, FileKind::Manifest | FileKind::Kubelet) && !may_hold_a_key(file));
    if change.files.is_empty() {
        return Ok(());
    }
    let folder = Path::new(layout::STATE).join("history");
    host::private_folder(&folder)?;
    let path = folder.join(format!("{}.json", change.order.attempt));
    RealDisk.replace(&path, &serde_json::to_vec_pretty(&change)?, 0o600)?;
    host::prune(&folder, "", CHANGES_KEPT);
    Ok(())
}
