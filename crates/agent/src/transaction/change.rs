//! One change to a node: the old and new content of each file, and all else that an undo needs.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kubeturn_api::{Component, Order};
use kubeturn_core::encryption::FLAG;
use kubeturn_core::hardening::AccessChanges;
use kubeturn_core::manifest::Plan;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Disk, FailedAttempt, RealDisk};
use crate::Content;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub order: Order,
    pub files: Vec<FileChange>,
    /// These must be healthy again afterwards, whichever way it ends.
    pub healthy_before: BTreeSet<Component>,
    /// The UID of each component's pod before the change.
    pub old_pods: BTreeMap<Component, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<KubeletRestart>,
    /// Their manifests may be out of the kubelet's folder, by kubeturn's doing.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub parked: BTreeSet<Component>,
    /// A second API server may be running, and clients may be sent to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stand_in: bool,
    /// The API server is to take up a file without a restart. A reload before this time was an earlier change's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reloads_since: Option<Timestamp>,
    /// They are replaced with the kubelet's files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub programs: Vec<ProgramChange>,
    /// No undo takes etcd's new manifest back, since the old version could no longer read its data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub etcd_is_one_way: bool,
    /// Modes and owners. They are set once every file is written, and taken back first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub access: AccessChanges,
    /// Files that go after the commit, when no undo can bring back what names them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub departing: Vec<PathBuf>,
    /// kubeturn has made them, so each goes if the change leaves it empty.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub folders: BTreeSet<PathBuf>,
    /// Set when the undo begins.
    pub undo: Option<Undo>,
}

impl Change {
    /// Those that restart.
    pub fn components(&self) -> BTreeSet<Component> {
        restarted(&self.files)
    }

    /// The static pods' manifests, in the order in which they stop: each before what it needs.
    pub(super) fn manifests(&self, of: &[Component]) -> Vec<&FileChange> {
        let manifest = |component: &Component| {
            self.files.iter().find(|file| file.kind == FileKind::Manifest && file.component == *component)
        };
        of.iter().rev().filter_map(manifest).collect()
    }

    pub fn has_parked(&self, file: &FileChange) -> bool {
        file.kind == FileKind::Manifest && self.parked.contains(&file.component)
    }

    /// Whether the file stays once it has been written.
    pub fn is_one_way(&self, file: &FileChange) -> bool {
        self.etcd_is_one_way && file.kind == FileKind::Manifest && file.component == Component::Etcd
    }

    /// Whether anything that runs will notice it.
    pub fn has_effect(&self) -> bool {
        self.files.iter().any(|file| file.kind != FileKind::Dormant)
            || !(self.programs.is_empty() && self.access.is_empty() && self.departing.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    /// The one that reads it.
    pub component: Component,
    #[serde(default)]
    pub kind: FileKind,
    pub path: PathBuf,
    pub mode: u32,
    /// `None` where there is no file.
    pub old: Option<Content>,
    pub new: Option<Content>,
}

impl FileChange {
    /// `None` if the file is like that already.
    pub(crate) fn dormant(path: PathBuf, new: Option<String>) -> Result<Option<Self>> {
        let old = RealDisk.read(&path).with_context(|| format!("cannot read {}", path.display()))?.map(Content);
        // The kubelet's files are written last.
        let change = Self {
            component: Component::Kubelet,
            kind: FileKind::Dormant,
            path,
            mode: 0o600,
            old,
            new: new.map(Into::into),
        };
        Ok((change.old != change.new).then_some(change))
    }

    /// `None` if the file is like that already. One that is there keeps its mode.
    pub(crate) fn on_demand(path: PathBuf, new: Option<Content>) -> Result<Option<Self>> {
        let old = RealDisk.read(&path).with_context(|| format!("cannot read {}", path.display()))?.map(Content);
        if old == new {
            return Ok(None);
        }
        ensure!(!path.is_symlink(), "{} is a symbolic link, which something else probably manages", path.display());
        let mode = RealDisk.access(&path)?.map_or(0o600, |access| access.mode);
        Ok(Some(Self { component: Component::Kubelet, kind: FileKind::OnDemand, path, mode, old, new }))
    }

    /// For a file that exists, and keeps its mode.
    pub(crate) fn of(component: Component, kind: FileKind, path: PathBuf, old: String, new: String) -> Result<Self> {
        let mode = path.metadata()?.permissions().mode() & 0o7777;
        Ok(Self { component, kind, path, mode, old: Some(old.into()), new: Some(new.into()) })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum FileKind {
    /// Writing it restarts the component.
    #[default]
    Manifest,
    /// Read by the kubelet or its unit when it starts, so the agent restarts it.
    Kubelet,
    /// One of the spec's files.
    Delivered,
    /// Read by the kubelet or the container runtime. Writing it restarts neither.
    OnDemand,
    /// It changes nothing that runs now.
    Dormant,
    /// With the `host:port` where a server must come to present it.
    Certificate { served_at: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProgramChange {
    pub path: PathBuf,
    /// Where the new one is.
    pub staged: PathBuf,
    /// Its SHA-256, which the old one does not have.
    pub digest: String,
    /// There is no old one.
    #[serde(default, rename = "isAdded", skip_serializing_if = "std::ops::Not::not")]
    pub is_added: bool,
    /// Only root may read or run it.
    #[serde(default, rename = "isPrivate", skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Undo {
    pub cause: FailedAttempt,
    pub began: Timestamp,
}

/// The kubelet's part of an open change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeletRestart {
    /// systemd's name for the run from before the change. While that lasts, an undo needs no restart.
    pub invocation: String,
    /// Checkpoints that fit only one side of the change. They go at each restart, an undo's too.
    pub stale_state: Vec<PathBuf>,
    /// Its unit stays as systemd has it. A needless reload can take devices from running containers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_reload: bool,
    /// It restarts while the static pods are parked, since it would otherwise kill them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub goes_first: bool,
    /// containerd restarts while it is stopped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restarts_runtime: bool,
    /// What changes, for messages.
    pub fields: Vec<String>,
}

/// The components that restart when these files are written.
pub fn restarted(files: &[FileChange]) -> BTreeSet<Component> {
    files
        .iter()
        .filter(|file| matches!(file.kind, FileKind::Manifest | FileKind::Kubelet))
        .map(|file| file.component)
        .collect()
}

/// Whether one of `files` is the encryption configuration that the planned pod reads.
pub fn rewrites_encryption(plan: &Plan, files: &[FileChange]) -> bool {
    let path = plan.after.value(FLAG).and_then(|path| plan.after.host_path(Path::new(&path)));
    files.iter().any(|file| file.kind == FileKind::Delivered && Some(&file.path) == path.as_ref())
}

/// The old and the new content of the file at `path`, if it is among these.
pub fn versions_of<'a>(path: &Path, files: &'a [FileChange]) -> Vec<&'a Content> {
    files.iter().filter(|file| file.path == path).flat_map(|file| [&file.old, &file.new]).flatten().collect()
}
