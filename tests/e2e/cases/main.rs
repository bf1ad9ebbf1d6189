//! The end-to-end tests, and the cluster that each one runs on. Run them with `cargo xtask test`.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod addon_patches;
mod addons;
mod bad_changes;
mod certificates;
mod control;
mod daily_loop;
mod drain;
mod drift;
mod encryption;
mod etcd;
mod examples;
mod export;
mod failed_reads;
mod faults;
mod files;
mod groups;
mod hardening;
mod hosts;
mod kubelet;
mod kubelet_files;
mod leaving;
mod lifetimes;
mod pace;
mod packaging;
mod plan;
mod policies;
mod registries;
mod released;
mod repair;
mod rotation;
mod serving;
mod stand_in;
mod static_pods;
mod surroundings;
mod trust;
mod upgrade;
mod versions;
mod workload;

fn main() -> std::process::ExitCode {
    kubeturn_e2e::suite::main(groups::all())
}
