//! Operations that take several passes over the nodes, such as turning Secrets encryption on, replacing a CA or upgrading Kubernetes.
//!
//! A campaign goes through named [phases](Phase). A phase is a pass, or tasks that change no node's configuration.
//! A pass is an ordinary rollout of the revision that the nodes have already, with orders that carry something more.
//! So gates, drains and deadlines need no code here.
//!
//! After each phase comes a roll call: every control-plane node says afresh what it runs, and no server may be
//! unaccounted for. The campaign picks its next phase from those answers, so it needs no memory of where a crash
//! left it.

mod campaign;
mod encryption;
pub(super) mod engine;
mod passes;
mod rotation;
mod tasks;
mod upgrade;

pub use campaign::{Campaign, Ctx, Phase, Reach, Undo};
pub use passes::{begin_pass, forget_phase};
pub use upgrade::upgraded_by_hand;

/// Every campaign that kubeturn has.
pub const ALL: &[&dyn Campaign] = &[&encryption::Encryption, &rotation::Rotations, &upgrade::Upgrade];
