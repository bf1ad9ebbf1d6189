//! Puts an open change's old files back, and closes it once the node is healthy again.
//!
//! Every step can be run again, since a kill or a power cut may come between any two.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeturn_api::{Component, Outcome};
use kubeturn_core::list;

use super::{Change, Disk, FailedAttempt, FileChange, Journal, Machine, Transaction, Undo, disk};

impl<D: Disk> Transaction<'_, D> {
    /// Undoes the open change, if there is one. `cause` counts only if the journal does not have one yet.
    pub async fn undo(&mut self, machine: &mut impl Machine, cause: FailedAttempt) -> Result<()> {
        let restored = self.restore_files(cause);
        let Some(change @ Change { undo: Some(undo), .. }) = &self.journal.open.clone() else { return Ok(()) };
        let verified = match restored {
            Ok(()) => machine.confirm_restored(change, undo.began).await,
            Err(error) => Err(format!("{error:#}")),
        };
        let (attempt, cause) = (change.order.attempt, undo.cause.message.trim_end_matches('.'));
        if let Err(why) = verified {
            return self.report_unhealthy(&why);
        }
        let mut foreign = Vec::new();
        let mut kept = "";
        for file in &change.files {
            if change.is_one_way(file) && self.holds(&file.path, file.new.as_ref())? {
                kept = " etcd keeps its new version, since the old one could not read its data.";
            } else if !self.holds(&file.path, file.old.as_ref())? {
                foreign.push(file.path.display());
            }
        }
        let sequel = if !change.has_effect() {
            String::new()
        } else if foreign.is_empty() {
            ". The node is back on its previous configuration.".into()
        } else {
            format!(". The node is healthy; someone else's edit of {} was left in place.", list(foreign))
        };
        let report = undo.cause.report_as(attempt, undo.cause.outcome, &format!("{cause}{sequel}{kept}"));
        self.close(machine, change, self.journal.committed.clone(), report).await
    }

    /// Says that the undo of the open change did not mend the node, and keeps its cause in sight.
    pub fn report_unhealthy(&mut self, why: &str) -> Result<()> {
        let Some(Change { order, undo: Some(undo), .. }) = &self.journal.open else { return Ok(()) };
        let message = format!("{}. After the undo, {why}", undo.cause.message.trim_end_matches('.'));
        self.report(undo.cause.report_as(order.attempt, Outcome::RestoreFailed, &message))
    }

    /// Closes a change whose files are restored, although the node is not healthy.
    pub fn abandon(&mut self) -> Result<()> {
        self.save(Journal { open: None, ..self.journal.clone() })
    }

    /// The part of an undo that needs no running process, which is all that the boot unit does.
    pub fn restore_files(&mut self, cause: FailedAttempt) -> Result<()> {
        self.begin_undo(cause);
        let programs = self.journal.open.iter().flat_map(|change| &change.programs);
        let programs: Vec<_> = programs.map(|program| self.restore_program(program)).collect();
        let access = self.journal.open.iter().flat_map(|change| &change.access);
        let access: Vec<_> = access.map(|(path, change)| self.restore_access(path, change)).collect();
        self.restore_those(|_, _| true).and(programs.into_iter().chain(access).collect())
    }

    /// Puts back the manifests that are parked, and leaves the change open for whoever undoes it.
    pub fn unpark(&mut self) -> Result<()> {
        self.restore_those(Change::has_parked)
    }

    fn restore_those(&mut self, is_wanted: impl Fn(&Change, &FileChange) -> bool) -> Result<()> {
        let files =
            self.journal.open.iter().flat_map(|change| change.files.iter().filter(|file| is_wanted(change, file)));
        let results: Vec<_> = files.map(|file| self.restore(file)).collect();
        results.into_iter().collect::<Result<()>>()?;
        // From here on, a manifest that is missing is someone else's doing.
        if let Err(error) = self.note_parked(BTreeSet::clear) {
            tracing::warn!("{error:#}");
        }
        Ok(())
    }

    pub(super) fn begin_undo(&mut self, cause: FailedAttempt) {
        let Some(change) = self.journal.open.as_mut().filter(|change| change.undo.is_none()) else { return };
        let report = cause.report_as(change.order.attempt, Outcome::Working, &format!("undoing: {}", cause.message));
        change.undo = Some(Undo { cause, began: Timestamp::now() });
        // The files matter more than the reason, so a full disk does not stop this.
        if let Err(error) = self.report(report) {
            tracing::warn!("{error:#}");
        }
    }

    /// Parks the pods that an undo will replace.
    pub(super) async fn clear_the_way(&mut self, machine: &mut impl Machine, change: &Change) -> Result<()> {
        let mut changed = change.manifests(&Component::ALL);
        changed.retain(|file| self.holds(&file.path, file.new.as_ref()).unwrap_or(false) && file.old != file.new);
        changed.retain(|file| !change.is_one_way(file));
        self.park(machine, &changed).await?;
        for file in changed {
            machine.await_room(file.component).await;
        }
        Ok(())
    }

    /// Only over bytes that kubeturn wrote: anything else is a person's repair or kubeadm's upgrade.
    fn restore(&self, file: &FileChange) -> Result<()> {
        let spare = disk::hidden(&file.path, "old");
        let is_parked = self.has_parked(file) && self.holds(&file.path, None)?;
        let is_one_way = self.journal.open.as_ref().is_some_and(|change| change.is_one_way(file));
        let restored = if !is_parked && (is_one_way || !self.holds(&file.path, file.new.as_ref())?) {
            // An earlier try may have renamed it and been killed before the sync.
            self.disk.sync(file.path.parent().unwrap_or(&file.path))
        } else if file.old.is_some() && self.holds(&spare, file.old.as_ref())? {
            self.disk.put(&spare, &file.path)
        } else {
            self.set(file, file.old.as_ref())
        };
        restored.with_context(|| format!("cannot restore {}", file.path.display()))
    }
}
