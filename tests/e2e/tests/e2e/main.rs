//! Every test boots a real cluster of its own. Run them with `cargo xtask test`.

mod addons;
mod bad_changes;
mod certificates;
mod control;
mod core;
mod drain;
mod drift;
mod encryption;
mod examples;
mod export;
mod faults;
mod files;
mod hosts;
mod kubelet;
mod leaving;
mod packaging;
mod plan;
mod released;
mod repair;
mod stand_in;
mod trust;
mod upgrade;
mod workload;
