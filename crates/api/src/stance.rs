//! What controller and agents say to each other about a rotation. A private key appears only sealed.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MESSAGE_LIMIT, MOST_KEYS, SealedKey, Subject, is_default};

/// In a [`RotationState`].
pub const MOST_CREDENTIALS: usize = 8;
pub const MOST_CONCERNS: usize = 8;
const PEM_LIMIT: usize = 8192;

/// Each phase asks for all that the earlier ones do, until `Drop`. No subject has every one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum RotationPhase {
    /// One node makes the goal's key.
    Generate,
    /// The controller manager gets a file with only the CA that signs.
    Prepare,
    /// Both are accepted.
    Trust,
    /// Every host reaches the goal.
    Probe,
    /// The control plane uses the goal.
    Sign,
    /// The kubelets do too.
    Refresh,
    /// People and their programs do too.
    Hold,
    /// The other is refused.
    Drop,
    /// Its private key is deleted.
    Tidy,
}

/// The public side of a key, or an endpoint.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Credential {
    /// A hash of the key, or the endpoint as `host:port`.
    #[schemars(length(max = 300))]
    pub id: String,
    /// A CA's certificate or a public key, as PEM. For an endpoint, what `kubeadm-config` says, which may be nothing.
    #[schemars(length(max = PEM_LIMIT))]
    pub public: String,
    /// The `keyVersion` that it was made for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: u32,
}

/// All that a node is to have, whatever it has now. A rotation is abandoned by swapping `goal` and `other`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stance {
    pub phase: RotationPhase,
    pub goal: Credential,
    pub other: Credential,
    /// The goal's CA signed by the other. It follows each leaf, for clients that trust only the other.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cross: Option<String>,
    /// Rises with each phase.
    pub pass: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RotationOrder {
    pub subject: Subject,
    /// `None` until there is a new key.
    pub stance: Option<Stance>,
    /// Those for this node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed: Vec<SealedKey>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RotationTask {
    /// Make a key, and seal it to each of these public keys.
    Generate { version: u32, recipients: Vec<String> },
    /// Seal the goal's key to each of these.
    Seal(Vec<String>),
    /// Bring the API's objects up to the stance, and say what the next phase would break. Pods from before `since` may
    /// know only the other key.
    Share {
        #[schemars(with = "Option<String>")]
        since: Option<Timestamp>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RotationReport {
    /// What the node has.
    pub state: RotationState,
    /// The key that it was asked to make.
    #[serde(default, skip_serializing_if = "is_default")]
    pub made: Option<NewKey>,
    /// The private key that it was asked to make or pass on.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_KEYS))]
    pub sealed: Vec<SealedKey>,
    /// The addresses of the API servers behind the `kubernetes` Service.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_KEYS), inner(length(max = 64)))]
    pub servers: Vec<String>,
    /// What the next phase would break.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_CONCERNS), inner(length(max = MESSAGE_LIMIT)))]
    pub concerns: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RotationState {
    /// What keys are sealed to, for this node.
    #[schemars(length(max = 64))]
    pub public_key: String,
    /// The one that its API server announces.
    #[schemars(length(max = 64))]
    pub address: String,
    /// The hash and version of each key that it trusts. The first one signs.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_CREDENTIALS))]
    pub trusted: Vec<TrustedKey>,
    /// Of which two trusted keys, or which of the rotation's two, it has the private half.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Vec<String>", length(max = 2), inner(length(max = 32)))]
    pub holds: BTreeSet<String>,
    /// How its files differ from what the phase asks for.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MESSAGE_LIMIT))]
    pub lacks: Option<String>,
    /// Why the rotation cannot begin there.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MESSAGE_LIMIT))]
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TrustedKey {
    /// A hash of the key.
    #[schemars(length(max = 32))]
    pub id: String,
    /// The `keyVersion` that it was made for.
    pub version: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewKey {
    /// The new one.
    pub new: Credential,
    /// The one that it replaces.
    pub old: Credential,
    /// The new CA signed by the old one, as PEM.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = PEM_LIMIT))]
    pub cross: Option<String>,
    /// The node had it already, from a rotation that the ledger no longer knows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_there: bool,
}
