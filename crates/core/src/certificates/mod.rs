//! Decisions about certificates: which names each must have, when they are due and what to warn of.

pub mod expiry;
pub mod names;
