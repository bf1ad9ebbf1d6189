//! Decisions about certificates: which names each must have, when they are due and what to warn of.

pub mod authorities;
pub mod copies;
pub mod expiry;
pub mod names;
pub mod renewer;
pub mod serving;
