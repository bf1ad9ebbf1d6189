//! The record of the campaign for Secrets encryption. It holds keys only by name, or sealed.

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{Batch, EncryptionPass, KeyState, Keyring, SealedKey, SecretsEncryption};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EncryptionRecord {
    /// The spec's section as it last reached every node. It outlasts its place in the spec.
    #[serde(rename = "wish")]
    pub section: Option<SecretsEncryption>,
    /// What every API server is to have. `None` until a roll call has shown what they do have.
    pub keyring: Option<Keyring>,
    /// `None` at rest.
    #[serde(rename = "pass")]
    pub phase: Option<EncryptionPass>,
    /// A key that has been generated, and not yet written with.
    pub incoming: Option<String>,
    /// The keys that this pass takes away.
    pub drops: BTreeSet<String>,
    /// A scan of the Secrets, made while every server wrote as the keyring says, found nothing to rewrite.
    pub is_clean: bool,
    /// The sum of this scan's batches.
    #[serde(rename = "sweep")]
    pub scan: Batch,
    /// The scans of this phase that rewrote all they found.
    #[serde(rename = "sweeps")]
    pub scans: u32,
    pub rewritten: u32,
    /// The UIDs of the Nodes that have purged since Secrets were last rewritten. `None` if no purge is owed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purged: Option<BTreeSet<String>>,
    /// What the last purge could not do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leftover: Option<String>,
    /// Keys on their way to a node.
    pub sealed: Vec<SealedKey>,
    /// What each node last said, by the UID of its Node.
    pub states: BTreeMap<String, KeyState>,
    /// `kubeadm-config` is to have the flag.
    pub is_published: bool,
    /// The attempt under which the flag is being written to `kubeadm-config`.
    pub publishing: Option<u64>,
}
