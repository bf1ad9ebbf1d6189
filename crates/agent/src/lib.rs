//! What runs on a node.
//!
//! The agent's Job only relays: it hands an order to the host and brings reports back (`delivery`). A systemd unit on
//! the host does the work, and needs no API (`orders`). It has each kind of change plan its files (`changes`), and
//! writes them in one [`transaction`] that ends all old or all new.
//!
//! A `rehearsal` tries a change beforehand. Afterwards `verify` checks the control plane's processes, and `proofs`
//! checks that the cluster still does its jobs. [`commands`] are for a person on the node. `pki` reads and issues
//! certificates, for a change or for a rescue.

mod changes;
pub mod commands;
mod content;
mod delivery;
mod host;
mod layout;
mod orders;
mod pki;
mod proofs;
mod rehearsal;
pub mod transaction;
mod verify;
mod work;

pub use content::Content;
pub use delivery::receiver::receive;
pub use delivery::relay::relay;
pub use host::enter;
pub use host::stand_in::call;
pub use orders::change::{restore_at_boot, run_change, unpark};
pub use orders::read_only::run_read_only;
pub use pki::create::{lifetime_seconds, request_like};
pub use pki::issue::is_signed_by;
pub use proofs::service_probe::probe_service;
pub use proofs::witness::run_witness;
pub use rehearsal::daemon::rehearse_daemon;
pub use rehearsal::inside::rehearse_control_plane;
