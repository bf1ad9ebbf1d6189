//! The spec and status of Secrets encryption.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretsEncryption {
    /// `true` encrypts every Secret in etcd. Only `false` turns that off, and decrypts them first.
    pub enabled: bool,
    /// Any change of it rotates the key. Left out, the key stays, or the first gets version 1.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 2_147_483_647))]
    pub key_version: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EncryptionStatus {
    /// The pass in hand. Absent once every Secret is stored as asked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pass: Option<EncryptionPass>,
    /// The name of the key that Secrets are written with. Absent while they are written in the clear.
    #[serde(default, skip_serializing_if = "is_default")]
    pub write_key: Option<String>,
    /// The names of the keys that they are read with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_keys: Vec<String>,
    /// The Secrets rewritten since this section last changed.
    #[serde(default)]
    pub rewritten: u32,
    /// Why etcd's file may still hold Secrets as they were stored before, and what to do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leftover: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum EncryptionPass {
    Generate,
    Read,
    Write,
    Rewrite,
    Drop,
    Purge,
}
