//! The node's one record. A single rename commits a change, its ownership record and its report together.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeturn_api::{Component, Confirmed, NameChanges, Order, Outcome, Report, ServingCertificate};
use kubeturn_core::manifest::Owned;
use kubeturn_core::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Disk, Last, RealDisk};
use crate::{Content, kubelet};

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

/// What the node runs, and what kubeturn owns in its manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub node_uid: String,
    pub revision: String,
    pub owned: BTreeMap<Component, Vec<Owned>>,
    /// The names that it added to certificates, and those that it took away.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub names: BTreeMap<ServingCertificate, NameChanges>,
    /// kubeadm's `certificatesDir`, if the revision has files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pki: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubelet: Option<kubelet::Owned>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub machine: String,
    /// It was committed together with the marker.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_marked: bool,
    /// The node has the files from before `revision`, by a person's command.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_taken_back: bool,
}

impl Record {
    /// `None` if no order has said anything of the kubelet.
    pub fn confirmed(&self) -> Option<Confirmed> {
        let (node_uid, revision) = (self.node_uid.clone(), self.revision.clone());
        Some(Confirmed {
            node_uid,
            revision,
            kubelet: self.kubelet.as_ref()?.name.clone(),
            machine: self.machine.clone(),
        })
    }
}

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
    pub kubelet: Option<kubelet::Restart>,
    /// Their manifests may be out of the kubelet's folder, by kubeturn's doing.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub parked: BTreeSet<Component>,
    /// A second API server may be running, and clients may be sent to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stand_in: bool,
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

    /// Whether anything that runs will notice it.
    pub fn has_effect(&self) -> bool {
        self.files.iter().any(|file| file.kind != FileKind::Dormant)
    }
}

pub fn restarted(files: &[FileChange]) -> BTreeSet<Component> {
    files
        .iter()
        .filter(|file| matches!(file.kind, FileKind::Manifest | FileKind::Kubelet))
        .map(|file| file.component)
        .collect()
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
    /// It changes nothing that runs now.
    Dormant,
    /// With the `host:port` where a server must come to present it.
    Certificate { served_at: Option<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Undo {
    pub cause: Setback,
    pub began: Timestamp,
}

/// Why an order did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Setback {
    pub outcome: Outcome,
    pub message: String,
}

impl Setback {
    pub fn new(outcome: Outcome, message: impl Into<String>) -> Self {
        Self { outcome, message: message.into() }
    }

    pub fn report(&self, attempt: u64) -> Report {
        Report::new(attempt, self.outcome, &self.message)
    }
}

/// Whatever goes wrong with the host's own files and programs.
impl From<anyhow::Error> for Setback {
    fn from(error: anyhow::Error) -> Self {
        Self::new(Outcome::HostUnfit, format!("{error:#}"))
    }
}

impl Journal {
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
