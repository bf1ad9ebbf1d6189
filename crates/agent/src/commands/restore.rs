//! `kubeturn node restore`: undoes a change by hand, in the same way as the change unit would.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use kubeturn_api::Outcome;

use super::status::status;
use crate::host::progress::ProgressNote;
use crate::host::{self, lock_file};
use crate::layout;
use crate::orders::change::{load, undo};
use crate::transaction::{FailedAttempt, RealDisk, Transaction};

/// Undoes the open change now, and waits for the node to be healthy.
pub async fn restore() -> Result<String> {
    if load()?.journal.open.is_none() {
        return Ok("No change is open, so there is nothing to restore. To take back a finished change, edit the \
                   ClusterConfig, or with no API run this again with --last.\n"
            .into());
    }
    let cause = FailedAttempt::new(Outcome::RolledBack, "an administrator ran kubeturn node restore");
    // The unit holds the lock while it waits, and a relay may start it again at any moment.
    let lock = lock_file()?;
    while lock.try_lock().is_err() {
        host::systemctl(&["stop", layout::CHANGE_UNIT]).await?;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    ProgressNote::withdraw();
    undo_by_hand(load()?, cause).await
}

/// The same for the last committed change.
pub async fn take_back() -> Result<String> {
    let lock = host::lock_if_idle().await?;
    ensure!(lock.is_some(), "kubeturn is changing this node now; undo that with node restore and no --last");
    let cause = FailedAttempt::new(Outcome::RolledBack, "an administrator ran kubeturn node restore --last");
    let mut transaction = load()?;
    transaction.reopen_last(cause.clone())?;
    // If this command is cut short, as when an SSH session drops, the unit finishes the undo.
    if let Err(error) = host::systemctl(&["start", "--no-block", layout::CHANGE_UNIT]).await {
        tracing::warn!("{error:#}");
    }
    undo_by_hand(transaction, cause).await
}

async fn undo_by_hand(mut transaction: Transaction<'_, RealDisk>, cause: FailedAttempt) -> Result<String> {
    undo(&mut transaction, cause).await?;
    if transaction.journal.open.is_some() {
        bail!("the node is still not healthy\n{}", status()?);
    }
    status()
}
