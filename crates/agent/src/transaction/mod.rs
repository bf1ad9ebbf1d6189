//! Changes a node's files so that, whatever fails and whenever, they end all old or all new.
//!
//! The old bytes are in the journal before the first write. A journal with an open change means that it was never
//! committed, so whoever finds one undoes it: the same unit after a failure, its successor after a kill, or the boot
//! unit after a power cut.
//!
//! A manifest is parked, which is to say removed, until its pod has gone. The kubelet would otherwise find the new pod's
//! name taken, and look again only after 10 to 15 s.

mod access;
mod change;
mod disk;
mod failed_attempt;
mod journal;
mod last;
mod machine;
mod programs;
mod record;
mod undo;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeturn_api::{Component, Outcome, Report, Task};
use kubeturn_core::list;

use crate::Content;
pub use change::{
    Change, FileChange, FileKind, KubeletRestart, ProgramChange, Undo, restarted, rewrites_encryption, versions_of,
};
pub use disk::{Disk, RealDisk};
pub use failed_attempt::FailedAttempt;
pub use journal::{JOURNAL_FORMAT, Journal, Last};
pub use machine::Machine;
pub use record::{KubeletRecord, Record, RuntimeRecord};

/// What stops, and then what starts. The API server stops before its etcd and starts after it: without one it would
/// hang its clients, the kubelet included. The scheduler and controller manager exit if they start while the API
/// server is down. The kubelet goes last, since it is what restarts the others.
const WAVES: [(&[Component], &[Component]); 4] = {
    use Component::{ApiServer, ControllerManager, Etcd, Kubelet, Scheduler};
    [
        (&[Etcd, ApiServer], &[Etcd]),
        (&[], &[ApiServer]),
        (&[ControllerManager, Scheduler], &[ControllerManager, Scheduler]),
        (&[], &[Kubelet]),
    ]
};

/// The same for a kubelet that must find no static pod running.
const WAVES_WITH_KUBELET_FIRST: [(&[Component], &[Component]); 4] = {
    use Component::{ApiServer, ControllerManager, Etcd, Kubelet, Scheduler};
    [
        (&[Etcd, ApiServer, ControllerManager, Scheduler], &[Kubelet]),
        (&[], &[Etcd]),
        (&[], &[ApiServer]),
        (&[], &[ControllerManager, Scheduler]),
    ]
};

pub struct Transaction<'a, D> {
    disk: &'a D,
    folder: &'a Path,
    pub journal: Journal,
}

impl<'a, D: Disk> Transaction<'a, D> {
    pub fn load(disk: &'a D, folder: &'a Path) -> Result<Self> {
        Ok(Self { disk, folder, journal: Journal::load(disk, folder)? })
    }

    /// Records a report and changes nothing else.
    pub fn report(&mut self, report: Report) -> Result<()> {
        self.save(Journal { report: Some(report), ..self.journal.clone() })
    }

    /// Only what has reached the disk is remembered.
    fn save(&mut self, journal: Journal) -> Result<()> {
        if let Some(report) = &journal.report {
            tracing::info!("attempt {}: {:?} {}", report.attempt, report.outcome, report.message);
        }
        journal.save(self.disk, self.folder)?;
        self.journal = journal;
        Ok(())
    }

    /// An error means that the journal could not be written. The outcome is in the journal.
    pub async fn run(&mut self, machine: &mut impl Machine, change: Change, record: Record) -> Result<()> {
        let attempt = change.order.attempt;
        let report = Some(Report::new(attempt, Outcome::Working, "writing"));
        self.save(Journal { report, open: Some(change.clone()), ..self.journal.clone() })?;
        if let Err(cause) = self.change(machine, &change).await {
            self.begin_undo(cause.clone());
            let change = self.journal.open.clone().unwrap_or(change);
            // Only for speed, so the restore goes on whatever becomes of it.
            if let Err(error) = self.clear_the_way(machine, &change).await {
                tracing::warn!("{error:#}");
            }
            return self.undo(machine, cause).await;
        }
        let message = if change.components().is_empty() { "nothing had to restart" } else { "verified" };
        let report = Report::new(attempt, Outcome::Succeeded, message);
        let Err(error) = self.close(machine, &change, record, report).await else { return Ok(()) };
        // A commit can fail after its rename. It then stands, since the disk may take no write that withdraws it.
        self.journal = Journal::load(self.disk, self.folder)?;
        self.undo(machine, error.into()).await
    }

    async fn change(&mut self, machine: &mut impl Machine, change: &Change) -> Result<(), FailedAttempt> {
        let working = |step: &str| Report::new(change.order.attempt, Outcome::Working, step);
        // With the old bytes ready beside each file, a restore is a rename and works on a full disk.
        for file in &change.files {
            let Some(old) = &file.old else { continue };
            let spare = disk::hidden(&file.path, "old");
            let staged = self.disk.write(&spare, &old.0, file.mode).and_then(|()| self.disk.sync(&spare));
            staged.with_context(|| format!("cannot write {}", spare.display()))?;
        }
        if change.stand_in {
            self.report(working("starting a stand-in for kube-apiserver"))?;
            let is_optional = change.order.task != Task::Apply || change.order.stand_in_is_optional;
            match machine.raise_stand_in().await {
                Err(failure) if is_optional => tracing::warn!("{}", failure.message),
                raised => raised?,
            }
        }
        let kubelet_goes_first = change.kubelet.as_ref().is_some_and(|restart| restart.goes_first);
        for (stopping, starting) in if kubelet_goes_first { WAVES_WITH_KUBELET_FIRST } else { WAVES } {
            let manifests = change.manifests(stopping);
            self.expect_old(manifests.iter().copied())?;
            let components = &change.components() & &starting.iter().copied().collect();
            let named = &components | &manifests.iter().map(|file| file.component).collect();
            if !named.is_empty() {
                self.report(working(&format!("restarting {}", list(named))))?;
            }
            self.park(machine, &manifests).await?;
            if kubelet_goes_first {
                // The old kubelet stops them in peace, and the new one has no names to free.
                for file in &manifests {
                    machine.await_exit(file.component).await;
                }
            } else {
                for file in change.manifests(starting) {
                    machine.await_room(file.component).await;
                }
            }
            if starting.contains(&Component::Kubelet) {
                change.programs.iter().try_for_each(|program| self.install(program))?;
            }
            let written = Timestamp::now();
            for file in change.files.iter().filter(|file| starting.contains(&file.component)) {
                self.expect_old([file])?;
                self.set(file, file.new.as_ref()).with_context(|| format!("cannot write {}", file.path.display()))?;
            }
            self.note_parked(|parked| parked.retain(|component| !starting.contains(component)))?;
            if !components.is_empty() {
                let started = machine.await_restart(change, &components, written).await;
                // A new etcd that does not start has not moved its data on, so the old one is the better hope.
                if let (Err(failure), Some(open)) = (&started, &mut self.journal.open)
                    && failure.outcome == Outcome::RolledBack
                    && components.contains(&Component::Etcd)
                {
                    open.etcd_is_one_way = false;
                }
                started?;
            }
        }
        change.access.iter().try_for_each(|(path, access)| self.set_access(path, access))?;
        self.report(working("verifying"))?;
        machine.confirm(change).await
    }

    fn expect_old<'f>(&self, files: impl IntoIterator<Item = &'f FileChange>) -> Result<(), FailedAttempt> {
        for file in files {
            let expected = if self.has_parked(file) { None } else { file.old.as_ref() };
            if !self.holds(&file.path, expected)? {
                return Err(FailedAttempt::new(
                    Outcome::Interrupted,
                    format!("someone else changed {}", file.path.display()),
                ));
            }
        }
        Ok(())
    }

    fn has_parked(&self, file: &FileChange) -> bool {
        self.journal.open.as_ref().is_some_and(|change| change.has_parked(file))
    }

    fn note_parked(&mut self, edit: impl FnOnce(&mut BTreeSet<Component>)) -> Result<()> {
        let mut journal = self.journal.clone();
        if let Some(change) = &mut journal.open {
            edit(&mut change.parked);
        }
        // An earlier save may have failed after its rename, so what is remembered does not show that the disk has it.
        if journal != self.journal || journal.open.as_ref().is_some_and(|change| !change.parked.is_empty()) {
            journal.save(self.disk, self.folder)?;
            self.journal = journal;
        }
        Ok(())
    }

    /// Leaves a manifest that someone else has edited.
    async fn park(&mut self, machine: &mut impl Machine, manifests: &[&FileChange]) -> Result<()> {
        if !manifests.is_empty() {
            machine.note_pods().await;
        }
        if manifests.iter().any(|file| file.component == Component::ApiServer) {
            machine.divert_clients().await;
        }
        for file in manifests {
            if self.holds(&file.path, file.old.as_ref())? || self.holds(&file.path, file.new.as_ref())? {
                self.note_parked(|parked| parked.extend([file.component]))?;
                self.set(file, None).with_context(|| format!("cannot remove {}", file.path.display()))?;
                if file.component == Component::ApiServer {
                    machine.await_exit(file.component).await;
                }
            }
        }
        Ok(())
    }

    async fn close(
        &mut self,
        machine: &mut impl Machine,
        change: &Change,
        committed: Record,
        report: Report,
    ) -> Result<()> {
        if change.stand_in {
            machine.lower_stand_in().await?;
        }
        let mut report = Report { restarts: change.components(), ..report };
        machine.describe(change, &mut report).await;
        let is_commit = report.outcome == Outcome::Succeeded;
        let last = if is_commit { self.journal.last_after(change) } else { self.journal.last.clone() };
        self.save(Journal { committed, report: Some(report), open: None, last, format: JOURNAL_FORMAT })?;
        let programs = change.programs.iter().map(|program| &program.path);
        for path in change.files.iter().map(|file| &file.path).chain(programs) {
            for purpose in ["old", "new"] {
                let _ = self.disk.remove(&disk::hidden(path, purpose));
            }
        }
        // What a kill leaves here, the next change finds again.
        for path in change.departing.iter().filter(|_| is_commit) {
            let _ = self.disk.remove(path);
        }
        for folder in change.folders.iter().rev() {
            let _ = self.disk.remove_folder(folder);
        }
        Ok(())
    }

    fn set(&self, file: &FileChange, content: Option<&Content>) -> std::io::Result<()> {
        match content {
            Some(content) => self.disk.replace(&file.path, &content.0, file.mode),
            None => {
                self.disk.remove(&file.path).and_then(|()| self.disk.sync(file.path.parent().unwrap_or(&file.path)))
            }
        }
    }

    fn holds(&self, path: &Path, content: Option<&Content>) -> Result<bool> {
        let bytes = self.disk.read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(bytes.as_ref() == content.map(|content| &content.0))
    }
}
