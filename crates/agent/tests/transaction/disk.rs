//! A disk in memory that knows what a power cut may lose, and fails on cue.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use kubeturn_agent::transaction::Disk;
use kubeturn_core::hardening::{Access, Owner};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The process is gone: neither this operation nor a later one happens.
    Kill,
    /// This operation alone fails.
    Error,
    /// From here on nothing can be written or synced. Renaming and removing need no room.
    Full,
}

#[derive(Clone, Default, PartialEq)]
struct Content {
    bytes: Rc<[u8]>,
    /// Leaves out the time at the end of a journal, which would make every state a new one.
    digest: u64,
    /// The mode and the user. A power cut may lose them as it may the bytes.
    access: (u32, u32),
}

impl From<&[u8]> for Content {
    fn from(bytes: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        str::from_utf8(bytes).unwrap().split("began").next().hash(&mut hasher);
        Self { bytes: bytes.into(), digest: hasher.finish(), access: (0o644, 7) }
    }
}

#[derive(Clone, Default)]
struct File {
    content: Content,
    synced: Content,
}

/// One atomic change to a folder's names.
#[derive(Clone)]
struct Relink {
    from: Option<OsString>,
    to: Option<OsString>,
    file: usize,
}

impl Relink {
    fn apply(&self, names: &mut BTreeMap<OsString, usize>) {
        if let Some(from) = self.from.as_ref().filter(|from| names.get(*from) == Some(&self.file)) {
            names.remove(from);
        }
        names.extend(self.to.clone().map(|to| (to, self.file)));
    }
}

#[derive(Clone, Default)]
pub struct Image {
    files: Vec<File>,
    names: BTreeMap<OsString, usize>,
    synced_names: BTreeMap<OsString, usize>,
    unsynced: Vec<Relink>,
}

impl Image {
    pub fn get(&self, path: &Path) -> Option<&[u8]> {
        self.names.get(path.as_os_str()).map(|file| &*self.files[*file].content.bytes)
    }

    /// Equal for images that nothing can tell apart.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let state = |file: usize| [&self.files[file].content, &self.files[file].synced].map(|c| (c.digest, c.access));
        for names in [&self.names, &self.synced_names] {
            names.iter().map(|(path, file)| (path, state(*file))).collect::<Vec<_>>().hash(&mut hasher);
        }
        for relink in &self.unsynced {
            (&relink.from, &relink.to, state(relink.file)).hash(&mut hasher);
        }
        hasher.finish()
    }

    pub fn ever_held(&self, bytes: &[u8]) -> bool {
        self.files.iter().any(|file| *file.content.bytes == *bytes)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.names.keys().map(Path::new)
    }

    /// Someone else's write, which is durable at once.
    pub fn plant(&mut self, path: &Path, bytes: &[u8]) {
        self.sync(path.parent().unwrap());
        self.files.push(File { content: bytes.into(), synced: bytes.into() });
        self.relink(Relink { from: None, to: Some(path.into()), file: self.files.len() - 1 });
        self.sync(path.parent().unwrap());
    }

    fn relink(&mut self, relink: Relink) {
        relink.apply(&mut self.names);
        self.unsynced.push(relink);
    }

    fn sync(&mut self, path: &Path) {
        if let Some(file) = self.names.get(path.as_os_str()) {
            self.files[*file].synced = self.files[*file].content.clone();
        }
        let is_inside = |relink: &mut Relink| {
            relink.from.iter().chain(&relink.to).any(|name| Path::new(name).parent() == Some(path))
        };
        for relink in self.unsynced.extract_if(.., is_inside) {
            relink.apply(&mut self.synced_names);
        }
    }

    /// What a power cut can leave: one image for each subset of the unsynced writes, starting with none.
    pub fn power_cuts(&self) -> impl Iterator<Item = Self> {
        let is_named = |file: usize| self.names.values().any(|named| *named == file);
        let dirty: Vec<_> =
            (0..self.files.len()).filter(|&n| self.files[n].content != self.files[n].synced && is_named(n)).collect();
        (0..1_u64 << (self.unsynced.len() + dirty.len()).min(63)).map(move |subset| {
            let survives = |write: usize| write < 63 && subset >> write & 1 == 1;
            let mut names = self.synced_names.clone();
            for (_, relink) in self.unsynced.iter().enumerate().filter(|(write, _)| survives(*write)) {
                relink.apply(&mut names);
            }
            let mut image = Self::default();
            for (path, file) in names {
                let kept = dirty.iter().position(|n| *n == file).is_some_and(|n| survives(self.unsynced.len() + n));
                let content = if kept { &self.files[file].content } else { &self.files[file].synced };
                image.names.insert(path, image.files.len());
                image.files.push(File { content: content.clone(), synced: content.clone() });
            }
            image.synced_names = image.names.clone();
            image
        })
    }
}

pub struct MemoryDisk {
    pub image: RefCell<Image>,
    pub operations: RefCell<usize>,
    /// The fault, and the number of the operation that it hits.
    pub fault: Option<(Fault, usize)>,
    pub syncs: bool,
}

impl MemoryDisk {
    pub fn new(image: Image) -> Self {
        Self { image: image.into(), operations: 0.into(), fault: None, syncs: true }
    }

    pub fn is_dead(&self) -> bool {
        matches!(self.fault, Some((Fault::Kill, at)) if *self.operations.borrow() > at)
    }

    fn operate(&self, needs_room: bool) -> io::Result<()> {
        let number = self.operations.replace_with(|count| *count + 1);
        match self.fault {
            Some((Fault::Kill, at)) if number >= at => Err(io::Error::other("killed")),
            Some((Fault::Error, at)) if number == at => Err(io::Error::other("input/output error")),
            Some((Fault::Full, at)) if number >= at && needs_room => Err(ErrorKind::StorageFull.into()),
            _ => Ok(()),
        }
    }
}

impl Disk for MemoryDisk {
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        self.operate(false)?;
        Ok(self.image.borrow().get(path).map(Vec::from))
    }

    /// Two steps, so that a fault can leave only the first bytes.
    fn write(&self, path: &Path, bytes: &[u8], _mode: u32) -> io::Result<()> {
        for part in [&bytes[..2], bytes] {
            self.operate(true)?;
            let mut image = self.image.borrow_mut();
            if image.get(path).is_none() {
                image.files.push(File::default());
                let file = image.files.len() - 1;
                image.relink(Relink { from: None, to: Some(path.into()), file });
            }
            let file = image.names[path.as_os_str()];
            image.files[file].content = part.into();
        }
        Ok(())
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.operate(true)?;
        if self.syncs {
            self.image.borrow_mut().sync(path);
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.operate(false)?;
        let mut image = self.image.borrow_mut();
        let file = *image.names.get(from.as_os_str()).ok_or(ErrorKind::NotFound)?;
        image.relink(Relink { from: Some(from.into()), to: Some(to.into()), file });
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.operate(false)?;
        let mut image = self.image.borrow_mut();
        if let Some(&file) = image.names.get(path.as_os_str()) {
            image.relink(Relink { from: Some(path.into()), to: None, file });
        }
        Ok(())
    }

    fn remove_folder(&self, _: &Path) -> io::Result<()> {
        self.operate(false)
    }

    fn access(&self, path: &Path) -> io::Result<Option<Access>> {
        self.operate(false)?;
        let image = self.image.borrow();
        let access = image.names.get(path.as_os_str()).map(|file| image.files[*file].content.access);
        Ok(access.map(|(mode, user)| Access { mode, owner: Owner { user, group: user } }))
    }

    /// Two steps, as on a real disk.
    fn set_access(&self, path: &Path, access: Access) -> io::Result<()> {
        let file = self.image.borrow().names[path.as_os_str()];
        self.operate(false)?;
        self.image.borrow_mut().files[file].content.access.1 = access.owner.user;
        self.operate(false)?;
        self.image.borrow_mut().files[file].content.access.0 = access.mode;
        Ok(())
    }
}
