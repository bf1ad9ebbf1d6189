//! The node's last committed change, kept so that a person can take it back when there is no API.
//!
//! Taking it back opens it again. From there it is an ordinary undo, which outlasts a kill or a power cut.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kubeturn_api::{Component, Outcome, Report, Task, UpgradePhase};
use kubeturn_core::encryption::FLAG;
use kubeturn_core::manifest::Manifest;

use super::{Change, Disk, FailedAttempt, FileKind, Journal, Last, Record, Transaction, Undo};
use crate::work::Role;
use crate::{Content, layout};

impl Journal {
    /// What there is to take back once `change` is committed.
    pub(super) fn last_after(&self, change: &Change) -> Option<Box<Last>> {
        if !change.has_effect() {
            return self.last.clone();
        }
        // Taking back an undo or a renewal would bring back what was wrong.
        if change.order.task != Task::Apply || changes_encryption(change) || rotates(change) || upgrades(change) {
            return None;
        }
        // The journal has no copy of these.
        if !change.programs.is_empty() || !change.departing.is_empty() {
            return None;
        }
        Some(Box::new(Last { change: without_secrets(change)?, before: self.committed.clone() }))
    }
}

/// A secret must not outlast its file. So the content of a new one is left out, and `None` if an old one would be needed.
fn without_secrets(change: &Change) -> Option<Change> {
    let mut kept = change.clone();
    for file in kept.files.iter_mut().filter(|file| file.kind == FileKind::Delivered) {
        let named = || change.order.settings.files.get(&file.component)?.get(file.path.file_name()?.to_str()?);
        // The order says nothing of a file that it removes.
        if named().is_none_or(|named| named.secret) {
            if file.old.is_some() {
                return None;
            }
            file.new = None;
        }
    }
    Some(kept)
}

/// The other nodes may since have stopped accepting the old files, which also hold the old private keys.
fn rotates(change: &Change) -> bool {
    let Some(rotation) = &change.order.rotation else { return false };
    change.files.iter().any(|file| matches!(file.kind, FileKind::Certificate { .. }))
        || change.kubelet.iter().flat_map(|restart| &restart.fields).any(|field| field == rotation.subject.field())
}

/// The cluster may since have passed the point of no return.
fn upgrades(change: &Change) -> bool {
    change.order.upgrade.as_ref().is_some_and(|upgrade| upgrade.phase != UpgradePhase::Check)
}

/// Data written since may need a key that the old files lack.
fn changes_encryption(change: &Change) -> bool {
    let Some(server) = change.manifests(&[Component::ApiServer]).pop() else { return false };
    let key_file = |content: &Option<Content>| {
        let manifest = Manifest::parse(Component::ApiServer, str::from_utf8(&content.as_ref()?.0).ok()?).ok()?;
        manifest.host_path(Path::new(&manifest.value(FLAG)?))
    };
    let (old, new) = (key_file(&server.old), key_file(&server.new));
    old != new || change.files.iter().any(|file| Some(&file.path) == new.as_ref())
}

/// The old ownership under the present name. The controller would take a node with the old name for one that has yet to
/// be changed, and change it again.
fn taken_back(present: &Record, before: Record, role: Role) -> Record {
    let mut kubelet = before.kubelet;
    if role == Role::Worker
        && let Some(owned) = &present.kubelet
    {
        kubelet.get_or_insert_default().name.clone_from(&owned.name);
    }
    Record {
        owned: before.owned,
        names: before.names,
        pki: before.pki,
        kubelet,
        runtime: before.runtime,
        access: before.access,
        is_taken_back: true,
        ..present.clone()
    }
}

impl<D: Disk> Transaction<'_, D> {
    /// Leaves the last committed change open, with its undo begun. Changes nothing if any of it cannot be taken back.
    pub fn reopen_last(&mut self, cause: FailedAttempt) -> Result<()> {
        ensure!(self.journal.open.is_none(), "a change is open; undo that first, with node restore and no --last");
        let Last { mut change, before } = *self.journal.last.clone().context(
            "this node has no change to take back. Only its last one is kept, and never an undo, a renewal, a rotation, an upgrade, or one that \
             changed encryption keys, removed a file, replaced one from a Secret or installed a program",
        )?;
        change.files.retain(|file| file.path != Path::new(layout::MARKER));
        for file in change.files.iter_mut().filter(|file| file.kind != FileKind::Dormant) {
            if file.old.is_none() && file.new.is_none() {
                file.new = self.disk.read(&file.path)?.map(Content);
            }
            ensure!(
                self.holds(&file.path, file.new.as_ref())? || self.holds(&file.path, file.old.as_ref())?,
                "{} has been edited since that change, so nothing was taken back. The old and new manifests and \
                 kubelet files are in {}",
                file.path.display(),
                self.folder.join("history").display()
            );
        }
        let committed = taken_back(&self.journal.committed, before, Role::of(&change.order));
        // The node's attempt never falls.
        change.order.attempt = self.journal.attempt();
        let report = Report::new(change.order.attempt, Outcome::Working, &format!("undoing: {}", cause.message));
        change.stand_in = false;
        change.undo = Some(Undo { cause, began: Timestamp::now() });
        self.save(Journal { committed, report: Some(report), open: Some(change), last: None, ..self.journal.clone() })
    }
}
