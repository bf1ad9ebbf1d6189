//! Carries out an order on the host, in a systemd unit that needs no API.
//!
//! A [`change`] is planned (`plan`), checked against the node's present health (`begin`) and then written by the
//! transaction, which restarts and verifies through `machine`. A [`read_only`] order plans and rehearses, looks for
//! drift (`inspect`) or does a campaign task. Workers and control-plane nodes take the same path.

mod begin;
pub mod change;
mod etcd;
mod inspect;
mod machine;
mod plan;
pub mod read_only;
mod upgrade_check;
