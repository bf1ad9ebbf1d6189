//! What runs on a node.
//!
//! The Job is only a [`courier`]: it hands the order to the host and relays reports. A systemd unit does the
//! work and needs no API. It [prepares](prepare) a change, then runs it as a [`transaction`] that ends all old
//! or all new.

mod certificates;
pub mod commands;
mod content;
mod control_plane;
mod delivery;
mod encryption;
mod errand;
mod host;
mod inspection;
pub mod joining;
pub mod kubelet;
mod layout;
mod preflight;
mod prepare;
mod proofs;
mod rehearsal;
pub mod removal;
mod render;
mod service_probe;
mod stand_in;
mod tenure;
pub mod transaction;
mod verify;
mod worker;

pub use content::Content;
pub use delivery::courier::courier;
pub use delivery::receive::receive;
pub use errand::errand;
pub use host::enter;
pub use proofs::witness::testify;
pub use rehearsal::stage::stage;
pub use service_probe::probe_service;
