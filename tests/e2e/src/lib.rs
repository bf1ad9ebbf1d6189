//! Drives a lab cluster as a user would: with kubectl, helm and a shell on the nodes.
#![expect(clippy::missing_panics_doc, reason = "a helper fails its test by panicking")]

mod baseline;
mod cli;
mod cluster;
mod config;
pub mod health;
mod issuer;
mod lifecycle;
mod monitor;
mod node;
mod pod_client;
mod proxy;
mod restore;
mod shape;
pub mod suite;

use std::time::{Duration, Instant};

pub use cli::Ran;
pub use cluster::{Cluster, Layout, root};
pub use config::{Status, arg, args, default_stand_in, resource, with};
pub use issuer::Issuer;
pub use monitor::{Monitor, Record, Writer};
pub use node::{COMPONENTS, Node};
pub use pod_client::PodClient;
pub use proxy::Proxy;
pub use shape::{Shape, pki};

/// Far above any expected wait, so that only a hang reaches it.
const PATIENCE: Duration = Duration::from_mins(8);

/// Polls until `check` returns something.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_secs(1));
    }
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in: {text}");
    }
}
