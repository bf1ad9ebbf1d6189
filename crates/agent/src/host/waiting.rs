//! What a slow step is waiting for. Like a [`ProgressNote`](super::progress::ProgressNote), it must not outlive the unit.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

use crate::layout;
use crate::transaction::{Disk, RealDisk};

/// A component that starts as it should takes about this long, and status should not flicker with each probe.
const QUIET: Duration = Duration::from_secs(8);

pub struct Waiting {
    attempt: u64,
    /// When the wait began, or was last told of.
    since: Option<Instant>,
}

fn path() -> PathBuf {
    Path::new(layout::RUN).join("waiting.json")
}

impl Waiting {
    pub fn new(attempt: u64) -> Self {
        Self { attempt, since: None }
    }

    /// `why` is a sentence about a component.
    pub fn goes_on(&mut self, why: &str) {
        if self.since.get_or_insert_with(Instant::now).elapsed() < QUIET {
            return;
        }
        self.since = Some(Instant::now());
        let note = serde_json::json!([self.attempt, why]).to_string();
        if let Err(error) = RealDisk.replace(&path(), note.as_bytes(), 0o600) {
            tracing::warn!("cannot write {}: {error}", path().display());
        }
    }

    pub fn ends(&mut self) {
        if self.since.take().is_some() {
            Self::withdraw();
        }
    }

    pub fn read(attempt: u64) -> Option<String> {
        let (noted, why): (u64, String) = serde_json::from_slice(&std::fs::read(path()).ok()?).ok()?;
        (noted == attempt).then_some(why)
    }

    /// Also for one that a unit which was killed has left.
    pub fn withdraw() {
        if let Err(error) = RealDisk.remove(&path()) {
            tracing::warn!("cannot remove {}: {error}", path().display());
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.ends();
    }
}
