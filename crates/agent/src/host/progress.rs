//! What a unit has to say while it tries the proofs. It is not in the journal, since it must not outlive the unit.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kubeturn_api::{Order, Outcome, Report, Summons, Task};

use crate::layout;
use crate::transaction::{Disk, RealDisk};

pub struct ProgressNote {
    attempt: u64,
    path: PathBuf,
    step: String,
    posted: Option<Report>,
}

/// A rehearsal that was withdrawn may still be running beside a change, so each has its own.
fn path(task: Task) -> PathBuf {
    Path::new(layout::RUN).join(if task.writes() { "note.json" } else { "rehearsal-note.json" })
}

fn remove(path: &Path) {
    if let Err(error) = RealDisk.remove(path) {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
}

impl ProgressNote {
    pub fn new(order: &Order, step: &str) -> Self {
        Self { attempt: order.attempt, path: path(order.task), step: step.into(), posted: None }
    }

    pub fn post(&mut self, detail: Option<String>, summons: Vec<Summons>) -> Result<()> {
        let message = detail.map_or_else(|| self.step.clone(), |detail| format!("{}: {detail}", self.step));
        let report = Report { summons, ..Report::new(self.attempt, Outcome::Working, &message) };
        if self.posted.as_ref() != Some(&report) {
            RealDisk.replace(&self.path, &serde_json::to_vec(&report)?, 0o600)?;
            self.posted = Some(report);
        }
        Ok(())
    }

    /// The report that stands in for the journal's.
    pub fn read(order: &Order) -> Option<Report> {
        let report: Report = serde_json::from_slice(&std::fs::read(path(order.task)).ok()?).ok()?;
        (report.attempt == order.attempt).then_some(report)
    }

    /// For one that a change unit which was killed has left.
    pub fn withdraw() {
        remove(&path(Task::Apply));
    }
}

impl Drop for ProgressNote {
    fn drop(&mut self) {
        remove(&self.path);
    }
}
