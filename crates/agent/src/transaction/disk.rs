//! The few file operations that the transaction is built from, so that a test can interrupt each one.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use kubeturn_core::hardening::{Access, Owner};

pub trait Disk {
    /// `None` if there is no such file.
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>>;
    fn write(&self, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()>;
    /// Makes a file's content, or a folder's names, survive a power cut.
    fn sync(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// A missing file is no error.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Fails unless it is empty.
    fn remove_folder(&self, path: &Path) -> io::Result<()>;
    /// `None` if there is no such file.
    fn access(&self, path: &Path) -> io::Result<Option<Access>>;
    fn set_access(&self, path: &Path, access: Access) -> io::Result<()>;

    /// Whoever looks, and whenever the power fails, finds the old content or the new.
    fn replace(&self, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
        let draft = hidden(path, "new");
        let written =
            self.write(&draft, bytes, mode).and_then(|()| self.sync(&draft)).and_then(|()| self.put(&draft, path));
        if written.is_err() {
            let _ = self.remove(&draft);
        }
        written
    }

    /// Renames a synced file into place.
    fn put(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.rename(from, to)?;
        self.sync(to.parent().unwrap_or(to))
    }
}

/// A name beside `path`. The kubelet runs every file in the manifests folder that does not start with a dot.
pub fn hidden(path: &Path, purpose: &str) -> PathBuf {
    path.with_file_name(format!(".{}.kubeturn-{purpose}", path.file_name().unwrap_or_default().display()))
}

pub struct RealDisk;

impl Disk for RealDisk {
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    fn write(&self, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.write_all(bytes)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        // A control plane that does not run as root could no longer read the file.
        if let Ok(old) = fs::metadata(to) {
            std::os::unix::fs::chown(from, Some(old.uid()), Some(old.gid()))?;
        }
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn access(&self, path: &Path) -> io::Result<Option<Access>> {
        let file = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        Ok(Some(Access { mode: file.mode() & 0o7777, owner: Owner { user: file.uid(), group: file.gid() } }))
    }

    fn set_access(&self, path: &Path, access: Access) -> io::Result<()> {
        std::os::unix::fs::chown(path, Some(access.owner.user), Some(access.owner.group))?;
        fs::set_permissions(path, Permissions::from_mode(access.mode))
    }
}
