//! Sets the modes and owners of files, and takes that back.

use std::path::Path;

use anyhow::{Context, Result};
use kubeturn_core::hardening::{Access, AccessChange};

use super::{Disk, Transaction};

impl<D: Disk> Transaction<'_, D> {
    pub(super) fn set_access(&self, path: &Path, change: &AccessChange) -> Result<()> {
        self.edit_access(path, |_| change.new)
    }

    pub(super) fn restore_access(&self, path: &Path, change: &AccessChange) -> Result<()> {
        self.edit_access(path, |now| change.take_back(now))
    }

    /// The change itself may have removed the file, or parked it.
    fn edit_access(&self, path: &Path, edit: impl Fn(Access) -> Access) -> Result<()> {
        let set = || {
            let Some(now) = self.disk.access(path)? else { return Ok(()) };
            if edit(now) != now {
                self.disk.set_access(path, edit(now))?;
            }
            // An earlier try may have been killed before the sync.
            self.disk.sync(path)
        };
        set().with_context(|| format!("cannot set the mode and owner of {}", path.display()))
    }
}
