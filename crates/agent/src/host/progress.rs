//! What the unit has to say while it proves a change. It is not in the journal, since it must not outlive the unit.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kubeturn_api::{Outcome, Report, Summons};

use crate::layout;
use crate::transaction::{Disk, RealDisk};

pub struct ProgressNote {
    attempt: u64,
    step: String,
    posted: Option<Report>,
}

fn path() -> PathBuf {
    Path::new(layout::RUN).join("note.json")
}

impl ProgressNote {
    pub fn new(attempt: u64, step: &str) -> Self {
        Self { attempt, step: step.into(), posted: None }
    }

    pub fn post(&mut self, detail: Option<String>, summons: Vec<Summons>) -> Result<()> {
        let message = detail.map_or_else(|| self.step.clone(), |detail| format!("{}: {detail}", self.step));
        let report = Report { summons, ..Report::new(self.attempt, Outcome::Working, &message) };
        if self.posted.as_ref() != Some(&report) {
            RealDisk.replace(&path(), &serde_json::to_vec(&report)?, 0o600)?;
            self.posted = Some(report);
        }
        Ok(())
    }

    /// The report that stands in for the journal's.
    pub fn read(attempt: u64) -> Option<Report> {
        let report: Report = serde_json::from_slice(&std::fs::read(path()).ok()?).ok()?;
        (report.attempt == attempt).then_some(report)
    }

    /// Also for one that a unit which was killed has left.
    pub fn withdraw() {
        if let Err(error) = RealDisk.remove(&path()) {
            tracing::warn!("cannot remove {}: {error}", path().display());
        }
    }
}

impl Drop for ProgressNote {
    fn drop(&mut self) {
        Self::withdraw();
    }
}
