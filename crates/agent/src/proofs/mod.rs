//! Tries the cluster's [jobs](kubeturn_core::proofs), before a change and after it.

pub mod live;
pub mod objects;
pub mod rehearsed;
mod session;
mod viewer;
pub mod witness;
