//! The short-lived pods with which a node proves its change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A short-lived pod that shows what works on a node. It comes from a Job, as an agent does.
// The variants have plain comments because a schema cannot describe the values of an enum one by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Witness {
    // It is privileged and on the host's network, with an agent's token.
    Agent,
    // It is on the pod network, like a workload.
    Pod,
    // The same, and the scheduler has to place it.
    Scheduled,
}

/// A node's request for a witness, which only the controller may create.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Summons {
    /// The kind of pod.
    pub witness: Witness,
    /// Rises each time that the node wants a new one.
    pub number: u8,
}

impl Summons {
    /// The name of its Job, and the value of that Job's label.
    pub fn name(self, attempt: u64) -> String {
        format!("kubeturn-witness-{attempt}-{:?}-{}", self.witness, self.number).to_lowercase()
    }
}
