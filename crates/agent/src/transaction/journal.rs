//! The node's one record. A single rename commits a change, its ownership record and its report together.

use std::path::Path;

use anyhow::{Context, Result};
use kubeturn_api::{Outcome, Report};
use kubeturn_core::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Change, Disk, RealDisk, Record};
use crate::layout;

pub const JOURNAL_FORMAT: u32 = 2;
const FILE: &str = "journal.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Journal {
    pub format: u32,
    pub committed: Record,
    /// The answer to the last order that was taken.
    pub report: Option<Report>,
    /// A change that has begun and is neither committed nor undone.
    pub open: Option<Change>,
    /// For `node restore --last`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<Box<Last>>,
}

/// The last committed change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Last {
    pub change: Change,
    /// The record that it replaced.
    pub before: Record,
}

impl Journal {
    pub(crate) fn of_node() -> Result<Self> {
        Self::load(&RealDisk, Path::new(layout::STATE))
    }

    pub fn load(disk: &impl Disk, folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let load = || match disk.read(&path)? {
            Some(bytes) => {
                // The writer may not have got to its sync, and a power cut must not take back what a reader reports.
                // A disk that cannot sync must not stop a restore, though.
                let _ = disk.sync(folder);
                Ok(stored::decode(&bytes, JOURNAL_FORMAT)?)
            }
            None => anyhow::Ok(Self {
                format: JOURNAL_FORMAT,
                committed: Record::default(),
                report: None,
                open: None,
                last: None,
            }),
        };
        load().with_context(|| format!("cannot read {}", path.display()))
    }

    pub(super) fn save(&self, disk: &impl Disk, folder: &Path) -> Result<()> {
        let path = folder.join(FILE);
        disk.replace(&path, &serde_json::to_vec_pretty(self)?, 0o600)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn attempt(&self) -> u64 {
        self.report.as_ref().map_or(0, |report| report.attempt)
    }

    pub fn restore_failed(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.outcome == Outcome::RestoreFailed)
    }
}
