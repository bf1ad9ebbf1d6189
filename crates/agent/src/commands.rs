//! What the host units run, and what a person runs on a node when there is no API.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kubeturn_api::names::HOST_BINARY;
use kubeturn_api::{Order, Outcome};
use kubeturn_core::list;

use crate::delivery::note::Note;
use crate::delivery::parcel::Parcel;
use crate::host::node::Node;
use crate::kubelet::{self, Watch};
use crate::transaction::{Change, Disk, FileKind, Journal, Machine, RealDisk, Record, Setback, Transaction};
use crate::verify::Verifier;
use crate::{Content, control_plane, host, layout, stand_in, tenure, worker};

/// The courier renews its order every few seconds for as long as the claim stands.
const ORDER_LIFE: Duration = Duration::from_secs(30);
const CHANGES_KEPT: usize = 5;

fn load() -> Result<Transaction<'static, RealDisk>> {
    Transaction::load(&RealDisk, Path::new(layout::STATE))
}

/// Its lock keeps two agents apart, until the file is dropped or the process dies.
pub(crate) fn lock_file() -> Result<File> {
    host::private_folder(layout::RUN)?;
    Ok(File::create(Path::new(layout::RUN).join("lock"))?)
}

fn lock() -> Result<File> {
    let file = lock_file()?;
    file.lock().context("cannot lock the node")?;
    Ok(file)
}

/// Runs before the kubelet, so that an uncommitted manifest never starts after a power cut.
pub async fn boot() -> Result<()> {
    let _lock = lock()?;
    let mut transaction = load()?;
    let restored = transaction.restore_files(Setback::new(Outcome::Interrupted, "the node restarted in mid-change"));
    if let Some(restart) = transaction.journal.open.as_ref().and_then(|change| change.kubelet.as_ref()) {
        kubelet::reset(restart).await?;
    }
    remove_stand_in(&transaction.journal).await.and(restored)
}

async fn remove_stand_in(journal: &Journal) -> Result<()> {
    if journal.open.as_ref().is_some_and(|change| change.stand_in) { stand_in::remove().await } else { Ok(()) }
}

/// Runs when the unit has stopped, which it may have done for good. A parked component must not wait for it.
pub fn unpark() -> Result<()> {
    let lock = lock_file()?;
    if lock.try_lock().is_err() {
        return Ok(());
    }
    Note::withdraw();
    load()?.unpark()
}

/// Undoes whatever was left open, then takes the order in the inbox.
pub async fn run() -> Result<()> {
    let _lock = lock()?;
    Note::withdraw();
    let mut transaction = load()?;
    let cause = Setback::new(Outcome::Interrupted, "the host unit was stopped in mid-change");
    let newer =
        |journal: &Journal| anyhow::Ok(fresh_order()?.filter(|parcel| parcel.order.attempt > journal.attempt()));
    // A newer order may be the repair for a node that its old files did not mend.
    let is_superseded = transaction.journal.restore_failed() && newer(&transaction.journal)?.is_some();
    if is_superseded && transaction.restore_files(cause.clone()).is_ok() {
        remove_stand_in(&transaction.journal).await?;
        transaction.abandon()?;
    }
    undo(&mut transaction, cause).await?;
    let Some(parcel) = newer(&transaction.journal)?.filter(|_| transaction.journal.open.is_none()) else {
        return Ok(());
    };
    let (order, committed) = (&parcel.order, tenure::current(transaction.journal.committed.clone()));
    let ended = if order.worker.is_some() {
        Box::pin(carry_out(&mut transaction, order, worker::begin(order, &committed))).await
    } else {
        Box::pin(carry_out(&mut transaction, order, control_plane::begin(&parcel, &committed))).await
    };
    // The parcel may hold secrets. A courier that is still waiting writes its own again.
    let _ = RealDisk.remove(&layout::inbox());
    ended
}

async fn carry_out(
    transaction: &mut Transaction<'_, RealDisk>,
    order: &Order,
    begin: impl Future<Output = Result<(impl Machine, Change, Record), Setback>>,
) -> Result<()> {
    let ready = Box::pin(begin).await.and_then(|(machine, change, record)| {
        for folder in change.files.iter().filter_map(|file| file.path.parent()).filter(|folder| !folder.exists()) {
            host::lasting_folder(folder)?;
        }
        keep(&change)?;
        Ok((machine, change, record))
    });
    match ready {
        Ok((mut machine, change, record)) => transaction.run(&mut machine, change, record).await,
        Err(setback) => transaction.report(setback.report(order.attempt)),
    }
}

async fn undo(transaction: &mut Transaction<'_, RealDisk>, cause: Setback) -> Result<()> {
    // The files first: finding the node's parts needs manifests that can be read.
    let restored = transaction.restore_files(cause.clone());
    let Some(Change { order, files, stand_in, .. }) = transaction.journal.open.clone() else { return Ok(()) };
    if order.worker.is_some() {
        return Box::pin(transaction.undo(&mut Watch::default(), cause)).await;
    }
    match restored.and_then(|()| Node::find(&order)) {
        Ok(node) => {
            let node = Node { has_stand_in: stand_in && stand_in::is_serving().await, ..node };
            Box::pin(transaction.undo(&mut Verifier::new(node, &order, &files), cause)).await
        }
        Err(error) => transaction.report_unhealthy(&format!("{error:#}")),
    }
}

fn fresh_order() -> Result<Option<Parcel>> {
    let age =
        layout::inbox().metadata().and_then(|file| file.modified()).map(|time| time.elapsed().unwrap_or_default());
    if !age.is_ok_and(|age| age < ORDER_LIFE) {
        return Ok(None);
    }
    Ok(Some(Parcel::open(&fs::read(layout::inbox())?)?))
}

/// A copy of the old and new manifests and kubelet files, for people. Other files may hold keys or secrets.
fn keep(change: &Change) -> Result<()> {
    let mut change = change.clone();
    change.files.retain(|file| matches!(file.kind, FileKind::Manifest | FileKind::Kubelet));
    if !change.files.is_empty() {
        let folder = Path::new(layout::STATE).join("history");
        host::private_folder(&folder)?;
        RealDisk.replace(
            &folder.join(format!("{}.json", change.order.attempt)),
            &serde_json::to_vec_pretty(&change)?,
            0o600,
        )?;
        host::prune(&folder, CHANGES_KEPT);
    }
    Ok(())
}

/// Describes the journal.
pub fn status() -> Result<String> {
    let journal = Journal::load(&RealDisk, Path::new(layout::STATE))?;
    let Some(report) = &journal.report else { return Ok("kubeturn has never changed this node.\n".into()) };
    let revision = Some(journal.committed.revision.as_str()).filter(|revision| !revision.is_empty());
    let mut text = format!("Revision:    {}\n", revision.unwrap_or("none"));
    writeln!(text, "Last order:  {}, {:?}: {}", report.attempt, report.outcome, report.message)?;
    if journal.committed.is_taken_back {
        writeln!(text, "The last change was taken back here, so the node does not run all of that revision.")?;
    }
    let Some(change) = &journal.open else {
        writeln!(text, "No change is open.")?;
        if let Some(last) = &journal.last {
            let files = last.change.files.iter().filter(|file| file.kind != FileKind::Dormant);
            writeln!(text, "The last one changed {}", list(files.map(|file| file.path.display())))?;
            writeln!(text, "To take it back with no API, run: {HOST_BINARY} node restore --last")?;
        }
        return Ok(text);
    };
    writeln!(text, "Open change: to revision {}", change.order.revision)?;
    for file in &change.files {
        let state = match RealDisk.read(&file.path).map(|now| now.map(Content)) {
            Ok(now) if now == file.old => "as before the change".into(),
            Ok(now) if now == file.new => "changed".into(),
            Ok(None) if change.has_parked(file) => "removed until its pod has stopped".into(),
            Ok(_) => "edited by someone else, so a restore leaves it".into(),
            Err(error) => error.to_string(),
        };
        writeln!(text, "  {}: {state}", file.path.display())?;
    }
    if change.stand_in {
        writeln!(text, "  a stand-in may be serving the API; it goes when the change is closed")?;
    }
    writeln!(text, "To undo it and check the node, run: {HOST_BINARY} node restore")?;
    Ok(text)
}

/// Undoes the open change now, and waits for the node to be healthy.
pub async fn restore() -> Result<String> {
    if load()?.journal.open.is_none() {
        return Ok("No change is open, so there is nothing to restore. To take back a finished change, edit the \
                   ClusterConfig, or with no API run this again with --last.\n"
            .into());
    }
    let cause = Setback::new(Outcome::RolledBack, "an administrator ran kubeturn node restore");
    // The unit holds the lock while it waits, and a courier may start it again at any moment.
    let lock = lock_file()?;
    while lock.try_lock().is_err() {
        host::systemctl(&["stop", layout::CHANGE_UNIT]).await?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Note::withdraw();
    undo_by_hand(load()?, cause).await
}

/// The same for the last committed change.
pub async fn take_back() -> Result<String> {
    let lock = lock_file()?;
    ensure!(lock.try_lock().is_ok(), "kubeturn is changing this node now; undo that with node restore and no --last");
    let cause = Setback::new(Outcome::RolledBack, "an administrator ran kubeturn node restore --last");
    let mut transaction = load()?;
    transaction.reopen_last(cause.clone())?;
    // If this command is cut short, as when an SSH session drops, the unit finishes the undo.
    if let Err(error) = host::systemctl(&["start", "--no-block", layout::CHANGE_UNIT]).await {
        tracing::warn!("{error:#}");
    }
    undo_by_hand(transaction, cause).await
}

async fn undo_by_hand(mut transaction: Transaction<'_, RealDisk>, cause: Setback) -> Result<String> {
    undo(&mut transaction, cause).await?;
    if transaction.journal.open.is_some() {
        bail!("the node is still not healthy\n{}", status()?);
    }
    status()
}
