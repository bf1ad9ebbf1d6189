//! What the node remembers of its last committed change.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use kubeturn_api::{Component, Confirmed, NameChanges, ServingCertificate};
use kubeturn_core::document::tree::Tree;
use kubeturn_core::hardening::AccessChanges;
use kubeturn_core::kubelet::own_flags::Taken;
use kubeturn_core::manifest::Owned;
use kubeturn_core::registries::containerd;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Content;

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
    pub kubelet: Option<KubeletRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<RuntimeRecord>,
    /// The modes and owners that it has hardened.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub access: AccessChanges,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub machine: String,
    /// It was committed together with the marker.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_marked: bool,
    /// The node has the files from before `revision`, by a person's command.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_taken_back: bool,
    /// The last pass of a rotation that it has taken, or 0.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rotation: u64,
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(number: &u64) -> bool {
    *number == 0
}

impl Record {
    /// `None` if no order has said anything of the kubelet.
    pub fn confirmed(&self) -> Option<Confirmed> {
        Some(Confirmed {
            node_uid: self.node_uid.clone(),
            revision: self.revision.clone(),
            kubelet: self.kubelet.as_ref()?.name.clone(),
            machine: self.machine.clone(),
            rotation: self.rotation,
        })
    }
}

/// The kubelet's part of the node's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeletRecord {
    /// What a worker reports that it runs.
    pub name: String,
    pub drop_in: Option<PathBuf>,
    /// `config.yaml` with nothing of kubeturn's in it.
    pub found: Option<Tree>,
    /// The flags that it has taken out of the node's own files, by file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub taken: BTreeMap<String, Taken>,
}

/// containerd's part of the node's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RuntimeRecord {
    /// Each file that it keeps for a registry, with what was there before.
    pub originals: BTreeMap<PathBuf, Option<Content>>,
    /// Those that it had to make.
    pub folders: BTreeSet<PathBuf>,
    pub config: Option<containerd::Edit>,
}
