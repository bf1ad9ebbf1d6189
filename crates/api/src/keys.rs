//! What controller and agents say to each other about encryption keys. A key appears only by name, or sealed.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MESSAGE_LIMIT, MOST_KEYS, RotationTask, SealedKey, UpgradeTask, is_default};

/// The keys of an API server, by name. It can always read what is stored in the clear.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Keyring {
    /// The one that it writes with, if any.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub writes: Option<String>,
    /// All of them. With none, it has no encryption configuration.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>", length(max = MOST_KEYS), inner(length(max = 32)))]
    pub reads: BTreeSet<String>,
}

impl fmt::Display for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reads = self.reads.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        match &self.writes {
            _ if self.reads.is_empty() => write!(f, "off"),
            Some(key) if self.reads.len() == 1 => write!(f, "on with the key {key}"),
            Some(key) => write!(f, "writing with {key} and reading with {reads}"),
            None => write!(f, "writing in the clear and reading with {reads}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KeyOrder {
    pub keyring: Keyring,
    /// The only keys that the node may give up. It keeps any other that it has.
    pub drops: BTreeSet<String>,
    /// Those that it may lack.
    pub sealed: Vec<SealedKey>,
    #[serde(rename = "chore")]
    pub task: Option<CampaignTask>,
}

/// Work between two passes over the nodes, which restarts nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum CampaignTask {
    /// Say what the node has, and which API servers are running.
    RollCall,
    /// Make a key, and seal it to each of these public keys.
    Generate {
        version: u32,
        recipients: Vec<String>,
    },
    /// Seal each named key to its public key.
    Seal(Vec<(String, String)>),
    /// Rewrite a batch of the Secrets that are not stored as the keyring writes, from this `namespace/name` on.
    Rewrite {
        from: String,
    },
    /// Clear the Secrets' earlier forms out of the node's snapshots and its etcd member's file.
    Purge,
    Rotation(RotationTask),
    Upgrade(UpgradeTask),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyReport {
    /// What the node has.
    pub state: KeyState,
    /// The keys that it was asked to make or pass on.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_KEYS))]
    pub sealed: Vec<SealedKey>,
    /// The addresses of the API servers that have announced themselves in etcd.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_KEYS), inner(length(max = 64)))]
    pub servers: Vec<String>,
    /// The Secrets that it was asked to rewrite.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: Option<Batch>,
    /// Why a purge has left etcd's file as it was.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MESSAGE_LIMIT))]
    pub leftover: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyState {
    /// What keys are sealed to, for this node.
    #[schemars(length(max = 64))]
    pub public_key: String,
    /// The one that its API server announces.
    #[schemars(length(max = 64))]
    pub address: String,
    /// As in its encryption configuration.
    pub keyring: Keyring,
    /// Its API server has read that configuration, or will when it starts.
    pub is_loaded: bool,
    /// The keys that it has on disk, retired ones too.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>", length(max = MOST_KEYS), inner(length(max = 32)))]
    pub holds: BTreeSet<String>,
    /// Why its encryption configuration is not kubeturn's.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MESSAGE_LIMIT))]
    pub foreign: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    /// How many were rewritten.
    pub rewritten: u32,
    /// How many could not be.
    pub left: u32,
    /// The first of those, and why.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MESSAGE_LIMIT))]
    pub obstacle: Option<String>,
    /// Keys that some need, and that the node has although its API server no longer reads with them.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>", length(max = MOST_KEYS), inner(length(max = 32)))]
    pub retired: BTreeSet<String>,
    /// Where to go on. Absent after the last Secret.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 512))]
    pub next: Option<String>,
}
