//! A secret key on its way from one node to another.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most entries in each list of keys that an agent reports.
pub const MOST_KEYS: usize = 64;

/// A key that only one node can open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SealedKey {
    /// The key's name.
    #[schemars(length(max = 32))]
    pub name: String,
    /// That node's public key.
    #[schemars(length(max = 64))]
    pub recipient: String,
    /// The ciphertext.
    #[schemars(length(max = 8192))]
    pub text: String,
}
