//! The ledger's part for Secrets encryption. It holds keys only by name, or sealed.

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{
    Batch, CampaignTask, EncryptionPass, EncryptionStatus, KeyOrder, KeyState, Keyring, SealedKey, SecretsEncryption,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::encryption::version;
use crate::rollout::Node;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Encryption {
    /// The section as it last reached every node. It outlasts its place in the spec.
    pub(super) wish: Option<SecretsEncryption>,
    /// What every API server is to have. `None` until a roll call has shown what they do have.
    pub keyring: Option<Keyring>,
    /// `None` at rest.
    pub pass: Option<EncryptionPass>,
    /// Generated, and not yet written with.
    pub(super) incoming: Option<String>,
    /// Those that this pass takes away.
    pub(super) drops: BTreeSet<String>,
    /// A sweep through etcd, made while every server wrote as the keyring says, found nothing to rewrite.
    pub(super) is_clean: bool,
    /// The sum of this sweep's batches.
    pub(super) sweep: Batch,
    /// Those of this pass that rewrote all they found.
    pub(super) sweeps: u32,
    pub(super) rewritten: u32,
    /// The UIDs of the Nodes that have purged since Secrets were last rewritten. `None` if no purge is owed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) purged: Option<BTreeSet<String>>,
    /// What the last purge could not do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) leftover: Option<String>,
    /// On their way to a node.
    pub(super) sealed: Vec<SealedKey>,
    /// What each node last said, by the UID of its Node.
    pub(super) states: BTreeMap<String, KeyState>,
    /// `kubeadm-config` is to have the flag.
    pub(super) is_published: bool,
    /// The attempt under which the flag is being written to `kubeadm-config`.
    pub(super) publishing: Option<u64>,
}

impl Encryption {
    pub(super) fn state(&self, node: &Node) -> Option<&KeyState> {
        self.states.get(&node.uid)
    }

    pub fn has_keys(&self) -> bool {
        self.keyring.as_ref().is_some_and(|keyring| !keyring.reads.is_empty())
    }

    /// That of the servers which most agree on what to write with.
    pub(super) fn commonest(&self) -> Keyring {
        let writers = |keyring: &&Keyring| {
            self.states.values().filter(|other| other.is_loaded && other.keyring.writes == keyring.writes).count()
        };
        self.states.values().map(|state| &state.keyring).max_by_key(writers).cloned().unwrap_or_default()
    }

    /// Whether the node has the key, or can open a copy.
    pub(super) fn can_get(&self, node: &Node, key: &String) -> bool {
        self.state(node).is_some_and(|state| {
            state.holds.contains(key) || self.sealed.iter().any(|s| s.name == *key && s.recipient == state.public_key)
        })
    }

    /// Whether the node's API server cannot read what the others may write.
    pub(in crate::rollout) fn is_blind(&self, node: &Node) -> bool {
        let written = self.keyring.as_ref().and_then(|keyring| keyring.writes.as_ref());
        written.zip(self.state(node)).is_some_and(|(key, state)| !state.is_loaded || !state.keyring.reads.contains(key))
    }

    pub(in crate::rollout) fn sight(&mut self, uid: &str, state: &KeyState) {
        let names = state.keyring.reads.iter().chain(&state.keyring.writes);
        if self.wish.is_some() && names.clone().all(|name| version(name).is_some()) {
            self.sealed.retain(|key| key.recipient != state.public_key || !state.holds.contains(&key.name));
            self.states.insert(uid.into(), state.clone());
        }
    }

    /// `None` while the keys are none of kubeturn's business.
    pub(in crate::rollout) fn order(&self, uid: &str, chore: Option<CampaignTask>) -> Option<KeyOrder> {
        let keyring = self.keyring.clone().or(chore.as_ref().map(|_| Keyring::default()))?;
        let own = self.states.get(uid).map(|state| &state.public_key);
        let sealed = self.sealed.iter().filter(|key| Some(&key.recipient) == own).cloned().collect();
        Some(KeyOrder { keyring, drops: self.drops.clone(), sealed, task: chore })
    }

    pub fn status(&self) -> Option<EncryptionStatus> {
        let Keyring { writes, reads } = self.keyring.clone().unwrap_or_default();
        self.wish.map(|_| EncryptionStatus {
            pass: self.pass,
            write_key: writes,
            read_keys: reads.into_iter().collect(),
            rewritten: self.rewritten,
            leftover: self.leftover.clone(),
        })
    }
}
