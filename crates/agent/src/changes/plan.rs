//! What each kind of change plans from, and the one plan that they fill in together.

use std::collections::BTreeSet;
use std::path::PathBuf;

use kubeturn_api::{Component, Diff, Difference, Order};
use kubeturn_core::document::tree::Tree;
use kubeturn_core::hardening::AccessChanges;
use kubeturn_core::manifest::{self, Manifest, carry};

use crate::host::control_plane::ControlPlane;
use crate::transaction::{FailedAttempt, FileChange, KubeletRestart, ProgramChange, Record, restarted};
use crate::work::OrderWithFiles;

pub struct Inputs<'a> {
    pub order: &'a Order,
    pub with_files: &'a OrderWithFiles,
    /// What the node runs now.
    pub committed: &'a Record,
    /// `None` on a worker.
    pub control_plane: Option<&'a ControlPlane>,
    /// The order is made up, to try an upgrade that has not begun.
    pub is_upgrade_check: bool,
}

impl<'a> Inputs<'a> {
    pub fn new(with_files: &'a OrderWithFiles, committed: &'a Record, control_plane: Option<&'a ControlPlane>) -> Self {
        Self { order: &with_files.order, with_files, committed, control_plane, is_upgrade_check: false }
    }
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is another kind's finding")]
pub struct Plan {
    /// What to write. A `Delivered` file restarts the component that reads it, if it is planned before the manifests.
    pub files: Vec<FileChange>,
    /// What to commit.
    pub record: Record,
    /// What changes, for a person.
    pub differences: Vec<Difference>,
    pub diffs: Vec<Diff>,
    /// What may be a mistake.
    pub warnings: Vec<String>,
    pub disturbs_pods: bool,
    pub kubelet_restart: Option<KubeletRestart>,
    /// A second API server is to serve while the node's own restarts.
    pub stand_in: bool,
    /// Why the node cannot run the one that it should have by default.
    pub no_stand_in: Option<String>,
    /// The node's own components are to use another node's API server while theirs restarts.
    pub bypass: bool,
    /// The API server takes up its new file without a restart.
    pub reloads: bool,
    /// For a rehearsal that other nodes could share: a hash of all that the static pods would read.
    pub inputs_hash: Option<String>,
    /// The static pods that get another configuration.
    pub pods: Vec<manifest::Plan>,
    /// Those of `files` that the spec itself has, which the guards judge.
    pub spec_files: Vec<FileChange>,
    pub manifest_rules: Vec<Box<dyn ManifestRule>>,
    /// For kubeadm's `--patches`, by file name.
    pub patches: carry::Files,
    /// `None` if etcd is external or did not answer.
    pub etcd_database_bytes: Option<u64>,
    pub etcd_is_one_way: bool,
    pub programs: Vec<ProgramChange>,
    pub new_kubelet: Option<NewKubelet>,
    /// The fields that need a restart of the kubelet, although its own files may stay as they are.
    pub restarts_kubelet_for: Vec<String>,
    pub restarts_runtime: bool,
    pub access: AccessChanges,
    /// Files to remove after the commit.
    pub departing: Vec<PathBuf>,
    /// Folders to remove if the change leaves them empty.
    pub folders: BTreeSet<PathBuf>,
}

/// What the kubelet's plan starts from, if the kubelet is to be upgraded.
pub struct NewKubelet {
    /// Where the new program is now.
    pub program: PathBuf,
    /// As kubeadm would write its files.
    pub config: Option<Tree>,
    pub flags_file: Option<String>,
    /// The static pods stop before it starts.
    pub goes_first: bool,
}

impl Plan {
    pub fn restarts(&self) -> BTreeSet<Component> {
        restarted(&self.files)
    }
}

/// How another kind has a say in each manifest that is planned.
pub trait ManifestRule {
    /// Refuses or corrects what the spec asks for. The guards judge the result.
    fn check(&self, order: &Order, pod: &mut manifest::Plan) -> Result<(), FailedAttempt>;
    /// Makes the kind's own edit, which the guards do not see.
    fn edit(&self, manifest: &mut Manifest);
}
