//! Every test boots a real cluster of its own. Run them with `cargo xtask test`.

mod bad_changes;
mod core;
mod drain;
mod faults;
mod hosts;
mod repair;
mod trust;
mod workload;
