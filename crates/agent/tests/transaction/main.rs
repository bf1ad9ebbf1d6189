//! The host transaction, on a disk that fails at every step and on a real one.
#![allow(clippy::unwrap_used)]

mod disk;
mod host;
mod interrupted;
mod last;
mod real;
mod upgrade;

use std::collections::BTreeSet;
use std::path::Path;

use futures::FutureExt;
use jiff::Timestamp;
use kubeturn_agent::Content;
use kubeturn_agent::transaction::{
    Change, Disk, FailedAttempt, FileChange, FileKind, Journal, Machine, Record, Transaction,
};
use kubeturn_api::{Component, Outcome, Report};
use kubeturn_core::manifest::{Original, Owned, Slot};

const PINNED_JOURNAL: &str = include_str!("journal-1.json");

fn pinned() -> Journal {
    serde_json::from_str(PINNED_JOURNAL).unwrap()
}

fn bytes(content: Option<&Content>) -> Option<&[u8]> {
    content.map(|content| content.0.as_slice())
}

/// A change with a manifest in each wave, a file that comes and a file that goes.
fn change(manifests: &Path) -> Change {
    let file = |component| FileChange {
        component,
        path: manifests.join(format!("{component}.yaml")),
        mode: 0o640,
        kind: FileKind::Manifest,
        old: Some(format!("old {component}").into()),
        new: Some(format!("new {component}").into()),
    };
    let delivered =
        |name: &str| FileChange { kind: FileKind::Delivered, path: manifests.join(name), ..file(Component::Scheduler) };
    let added = FileChange { old: None, ..delivered("added") };
    let removed = FileChange { new: None, ..delivered("removed") };
    Change {
        files: vec![file(Component::Etcd), added, file(Component::Scheduler), removed],
        reloads_since: None,
        undo: None,
        ..pinned().open.unwrap()
    }
}

fn new_record() -> Record {
    let owned = vec![Owned { slot: Slot::Flag("v".into()), original: Original::Default, secret: false }];
    Record {
        node_uid: "uid".into(),
        revision: "new".into(),
        owned: [(Component::Etcd, owned)].into(),
        ..Record::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    FirstWave,
    SecondWave,
    Confirm,
    ConfirmRestored,
}

/// A machine whose steps end as the function says.
struct Script<F>(F);

impl<F: FnMut(Step) -> bool> Script<F> {
    fn step(&mut self, step: Step) -> Result<(), FailedAttempt> {
        if self.0(step) { Ok(()) } else { Err(FailedAttempt::new(Outcome::RolledBack, format!("{step:?} failed"))) }
    }
}

impl<F: FnMut(Step) -> bool> Machine for Script<F> {
    async fn await_restart(
        &mut self,
        _: &Change,
        wave: &BTreeSet<Component>,
        _: Timestamp,
    ) -> Result<(), FailedAttempt> {
        self.step(if wave.contains(&Component::Etcd) { Step::FirstWave } else { Step::SecondWave })
    }

    async fn confirm(&mut self, _: &Change) -> Result<(), FailedAttempt> {
        self.step(Step::Confirm)
    }

    async fn confirm_restored(&mut self, _: &Change, _: Timestamp) -> Result<(), String> {
        self.step(Step::ConfirmRestored).map_err(|failure| failure.message)
    }

    async fn describe(&mut self, _: &Change, _: &mut Report) {}
}

fn run(disk: &impl Disk, root: &Path, script: impl FnMut(Step) -> bool) -> anyhow::Result<()> {
    let (state, change) = (root.join("state"), change(&root.join("manifests")));
    Transaction::load(disk, &state)?.run(&mut Script(script), change, new_record()).now_or_never().unwrap()
}

/// What the boot unit does.
fn boot(disk: &impl Disk, root: &Path) -> anyhow::Result<()> {
    Transaction::load(disk, &root.join("state"))?.restore_files(FailedAttempt::new(Outcome::Interrupted, "power cut"))
}

/// What the change unit does when it starts.
fn resume(disk: &impl Disk, root: &Path) -> anyhow::Result<()> {
    let cause = FailedAttempt::new(Outcome::Interrupted, "stopped");
    Transaction::load(disk, &root.join("state"))?.undo(&mut Script(|_| true), cause).now_or_never().unwrap()
}
