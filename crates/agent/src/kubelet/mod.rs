//! Changes the kubelet, on any node, through one configuration drop-in and one systemd drop-in.

mod facts;
mod inspect;
mod plan;
mod rehearsal;
pub mod sandbox;
mod service;
mod setup;
mod verify;

use std::path::PathBuf;

use kubeturn_core::document::tree::Tree;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use inspect::inspect;
pub use plan::{FOLDER, Plan, plan};
pub use rehearsal::rehearse;
pub use service::{last_error_about, reset};
pub use setup::{Setup, room_for_pods};
pub use verify::Watch;

/// The kubelet's part of the node's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Owned {
    /// What a worker reports that it runs.
    pub name: String,
    pub drop_in: Option<PathBuf>,
    /// `config.yaml` with nothing of kubeturn's in it.
    pub found: Option<Tree>,
}

/// The kubelet's part of an open change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    /// systemd's name for the run from before the change. While that lasts, an undo needs no restart.
    pub invocation: String,
    /// Checkpoints that fit only one side of the change. They go at each restart, an undo's too.
    pub stale_state: Vec<PathBuf>,
    /// What changes, for messages.
    pub fields: Vec<String>,
}
