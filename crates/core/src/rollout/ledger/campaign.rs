//! The record that the campaigns share. It is for the phase in hand, and starts afresh with each pass.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::failure::Delay;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CampaignRecord {
    /// The UIDs of the Nodes that have answered the roll call.
    pub answered: BTreeSet<String>,
    /// The addresses of the API servers that they saw.
    pub servers: BTreeSet<String>,
    /// Since they answered, a rotation has brought the API's objects up to its phase.
    #[serde(rename = "isShared", skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
    /// The next task waits for this.
    #[serde(rename = "rest")]
    pub delay: Option<Delay>,
    /// Tasks that came to nothing.
    #[serde(rename = "rests")]
    pub failed_attempts: u32,
    /// How often a node was found without this pass after it had taken it.
    pub relapses: u32,
}

impl CampaignRecord {
    pub(in crate::rollout) fn forget_roll_call(&mut self) {
        self.answered.clear();
        self.servers.clear();
        self.is_shared = false;
    }
}
