//! Replaces programs, which are too large for the journal. The old one waits beside the new until the change is closed.

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::{Disk, ProgramChange, Transaction, disk};

fn is_new(program: &ProgramChange, bytes: &[u8]) -> bool {
    format!("{:x}", Sha256::digest(bytes)) == program.digest
}

impl<D: Disk> Transaction<'_, D> {
    /// By a rename, so a process that runs is left alone, and so is whatever a link led to.
    pub(super) fn install(&self, program: &ProgramChange) -> Result<()> {
        let install = || {
            let mode = if program.is_private { 0o700 } else { 0o755 };
            if !program.is_added {
                let old = self.disk.read(&program.path)?.context("it has gone")?;
                self.disk.replace(&disk::hidden(&program.path, "old"), &old, mode)?;
            }
            let new = self.disk.read(&program.staged)?.context("the staged one has gone")?;
            ensure!(is_new(program, &new), "the staged one has changed");
            Ok(self.disk.replace(&program.path, &new, mode)?)
        };
        install().with_context(|| format!("cannot replace {}", program.path.display()))
    }

    /// Only over the program that kubeturn put there.
    pub(super) fn restore_program(&self, program: &ProgramChange) -> Result<()> {
        let restore = || {
            if self.disk.read(&program.path)?.is_some_and(|bytes| is_new(program, &bytes)) {
                if program.is_added {
                    self.disk.remove(&program.path)?;
                } else {
                    self.disk.rename(&disk::hidden(&program.path, "old"), &program.path)?;
                }
            }
            // Also for an earlier try that was killed before the sync.
            self.disk.sync(program.path.parent().unwrap_or(&program.path))
        };
        restore().with_context(|| format!("cannot restore {}", program.path.display()))
    }
}
