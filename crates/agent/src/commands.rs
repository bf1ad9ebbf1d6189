//! What the host units run, and what a person runs on a node when there is no API.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kubeturn_api::{Component, Order, Outcome, Task};
use kubeturn_core::list;
use kubeturn_core::rollout::{HOST_BINARY, etcd_objection};

use crate::delivery::parcel::Parcel;
use crate::host::node::Node;
use crate::prepare::{Prepared, prepare};
use crate::transaction::{Change, Disk, FileKind, Journal, RealDisk, Record, Setback, Transaction};
use crate::verify::Verifier;
use crate::{Content, host, layout, preflight};

/// The courier renews its order every few seconds for as long as the claim stands.
const ORDER_LIFE: Duration = Duration::from_secs(30);
const CHANGES_KEPT: usize = 5;
const SNAPSHOTS_KEPT: usize = 3;

fn load() -> Result<Transaction<'static, RealDisk>> {
    Transaction::load(&RealDisk, Path::new(layout::STATE))
}

/// Its lock keeps two agents apart, until the file is dropped or the process dies.
fn lock_file() -> Result<File> {
    host::private_folder(layout::RUN)?;
    Ok(File::create(Path::new(layout::RUN).join("lock"))?)
}

fn lock() -> Result<File> {
    let file = lock_file()?;
    file.lock().context("cannot lock the node")?;
    Ok(file)
}

/// Runs before the kubelet, so that an uncommitted manifest never starts after a power cut.
pub fn boot() -> Result<()> {
    let _lock = lock()?;
    load()?.restore_files(Setback::new(Outcome::Interrupted, "the node restarted in mid-change"))
}

/// Undoes whatever was left open, then takes the order in the inbox.
pub async fn run() -> Result<()> {
    let _lock = lock()?;
    let mut transaction = load()?;
    let cause = Setback::new(Outcome::Interrupted, "the host unit was stopped in mid-change");
    let newer =
        |journal: &Journal| anyhow::Ok(fresh_order()?.filter(|parcel| parcel.order.attempt > journal.attempt()));
    // A newer order may be the repair for a node that its old files did not mend.
    let is_superseded = transaction.journal.restore_failed() && newer(&transaction.journal)?.is_some();
    if is_superseded && transaction.restore_files(cause.clone()).is_ok() {
        transaction.abandon()?;
    }
    undo(&mut transaction, cause).await?;
    let Some(parcel) = newer(&transaction.journal)?.filter(|_| transaction.journal.open.is_none()) else {
        return Ok(());
    };
    let ended = match Box::pin(begin(&parcel, &transaction.journal.committed)).await {
        Ok((mut verifier, change, record)) => Box::pin(transaction.run(&mut verifier, change, record)).await,
        Err(setback) => transaction.report(setback.report(parcel.order.attempt)),
    };
    // The parcel may hold secrets. A courier that is still waiting writes its own again.
    let _ = RealDisk.remove(&layout::inbox());
    ended
}

async fn undo(transaction: &mut Transaction<'_, RealDisk>, cause: Setback) -> Result<()> {
    // The files first: finding the node's parts needs manifests that can be read.
    let restored = transaction.restore_files(cause.clone());
    let Some(Change { order, files, .. }) = transaction.journal.open.clone() else { return Ok(()) };
    match restored.and_then(|()| Node::find(&order)) {
        Ok(node) => Box::pin(transaction.undo(&mut Verifier::new(node, &order, &files), cause)).await,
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

/// Everything that comes before the first write.
async fn begin(parcel: &Parcel, committed: &Record) -> Result<(Verifier, Change, Record), Setback> {
    let order = &parcel.order;
    let node = Node::find(order)?;
    let prepared = prepare(&node, parcel, committed).await?;
    let restarts = prepared.restarts();
    // After a claim was given up, nobody knows what an undo will restart.
    if order.task == Task::Apply && !restarts.is_subset(&order.restarts) {
        let message = format!("{} would restart, which the rehearsal did not show", list(&restarts - &order.restarts));
        return Err(Setback::new(Outcome::Deferred, message));
    }
    let healthy_before = node.healthy().await?;
    let spares_etcd = !restarts.contains(&Component::Etcd) || !healthy_before.contains(&Component::Etcd);
    let is_plain_change = order.task == Task::Apply && !restarts.is_empty() && restarts.is_subset(&healthy_before);
    if node.etcd.is_some() && (is_plain_change || !spares_etcd) {
        gate(order, &prepared)?;
    }
    // The node could not confirm that such a component has the configuration. A repair may bring it back, though.
    let mut named = order
        .settings
        .control_plane
        .keys()
        .filter(|_| order.task == Task::Apply && restarts.is_subset(&healthy_before));
    if let Some(down) = named.find(|component| !healthy_before.contains(component)) {
        return Err(Setback::new(
            Outcome::Deferred,
            format!("{down} is not healthy, and this change would not mend it"),
        ));
    }
    let old_pods = node.pod_uids().await?;
    let mut verifier = Verifier::new(node, order, &prepared.files);
    if let Err(error) = verifier.take_baseline(order, &prepared).await
        && is_plain_change
    {
        return Err(Setback::new(Outcome::Deferred, format!("the change could not be verified: {error:#}")));
    }
    if !spares_etcd {
        ready_etcd(verifier.node(), order).await?;
    }
    let change = Change { order: order.clone(), files: prepared.files, healthy_before, old_pods, undo: None };
    for folder in change.files.iter().filter_map(|file| file.path.parent()).filter(|folder| !folder.exists()) {
        host::lasting_folder(folder)?;
    }
    keep(&change)?;
    Ok((verifier, change, prepared.record))
}

/// The controller's view of etcd is from before the drain.
fn gate(order: &Order, prepared: &Prepared) -> Result<(), Setback> {
    let objection = match &prepared.etcd {
        Some(cluster) => etcd_objection(&cluster.view, cluster.own, order.task),
        None => Some("the local etcd member does not answer".into()),
    };
    objection.map_or(Ok(()), |why| Err(Setback::new(Outcome::Deferred, why)))
}

async fn ready_etcd(node: &Node, order: &Order) -> Result<(), Setback> {
    let Some(etcd) = &node.etcd else { return Ok(()) };
    let folder = Path::new(layout::STATE).join("snapshots");
    let snapshot = async {
        preflight::has_room_for_snapshot(etcd.cluster().await?.database_bytes)?;
        host::private_folder(&folder)?;
        etcd.snapshot(&folder.join(format!("etcd-{}.db", order.attempt))).await.context("cannot take an etcd snapshot")
    };
    let steps = [snapshot.await, etcd.hand_over().await.context("cannot hand over etcd's leadership")];
    host::prune(&folder, SNAPSHOTS_KEPT);
    match steps.into_iter().find_map(Result::err) {
        Some(error) if order.task == Task::Undo => tracing::warn!("{error:#}"),
        Some(error) => return Err(Setback::new(Outcome::Interrupted, format!("{error:#}"))),
        None => {}
    }
    Ok(())
}

/// A copy of the old and new manifests, for people. Other files may hold keys or secrets.
fn keep(change: &Change) -> Result<()> {
    let mut change = change.clone();
    change.files.retain(|file| file.kind == FileKind::Manifest);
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
    let Some(change) = &journal.open else { return Ok(text + "No change is open.\n") };
    writeln!(text, "Open change: to revision {}", change.order.revision)?;
    for file in &change.files {
        let state = match RealDisk.read(&file.path).map(|now| now.map(Content)) {
            Ok(now) if now == file.old => "as before the change".into(),
            Ok(now) if now == file.new => "changed".into(),
            Ok(_) => "edited by someone else, so a restore leaves it".into(),
            Err(error) => error.to_string(),
        };
        writeln!(text, "  {}: {state}", file.path.display())?;
    }
    writeln!(text, "To undo it and check the node, run: {HOST_BINARY} node restore")?;
    Ok(text)
}

/// Undoes the open change now, and waits for the node to be healthy.
pub async fn restore() -> Result<String> {
    if load()?.journal.open.is_none() {
        return Ok("No change is open, so there is nothing to restore. To take back a finished change, edit the ClusterConfig.\n".into());
    }
    let cause = Setback::new(Outcome::RolledBack, "an administrator ran kubeturn node restore");
    // The unit holds the lock while it waits, and a courier may start it again at any moment.
    let lock = lock_file()?;
    while lock.try_lock().is_err() {
        host::systemctl(&["stop", layout::CHANGE_UNIT]).await?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let mut transaction = load()?;
    undo(&mut transaction, cause).await?;
    if transaction.journal.open.is_some() {
        bail!("the node is still not healthy\n{}", status()?);
    }
    status()
}
