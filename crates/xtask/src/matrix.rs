//! Runs tests on each Kubernetes version and shape of cluster that the docs list.

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::{
    build::{Profile, build},
    process::Run,
    test::{end_to_end, run},
};

struct Row {
    name: &'static str,
    version: &'static str,
    shape: &'static str,
    /// The tests' own arguments. None means the core set.
    selections: &'static [&'static [&'static str]],
}

/// A shape shares its row with a version, since every combination would take hours.
const ROWS: [Row; 5] = [
    Row { name: "installer", version: "1.31.4", shape: "installer", selections: &[&[]] },
    Row { name: "named-endpoint", version: "1.32.3", shape: "named-endpoint,cgroupfs", selections: &[&[]] },
    Row { name: "floating-address", version: "1.33.4", shape: "floating-address", selections: &[&[], &["the_keeper"]] },
    // kubeadm joins no second control-plane node without an endpoint.
    Row { name: "no-endpoint", version: "1.32.3", shape: "no-endpoint", selections: &[&["static_pods::one_node"]] },
    Row { name: "long-names", version: "1.33.4", shape: "long-names", selections: &[&["static_pods::"]] },
];

pub fn names() -> PossibleValuesParser {
    ROWS.map(|row| row.name).into()
}

/// Goes on after a failure, so that one run fills the whole table.
pub fn matrix(only: Option<&str>) -> Result<()> {
    run(&[("build", &|| build(Profile::Release))])?;
    let mut results = Vec::new();
    for row in ROWS.iter().filter(|row| only.is_none_or(|only| only == row.name)) {
        let mut passed = true;
        for selection in row.selections {
            passed &= end_to_end(selection).env("LAB_K8S", row.version).env("LAB_SHAPE", row.shape).run().is_ok();
        }
        results.push((format!("{:<8}{:<26}", row.version, row.shape), passed));
    }
    for (cell, passed) in &results {
        println!("{cell}{}", if *passed { "ok" } else { "FAILED" });
    }
    ensure!(results.iter().all(|(_, passed)| *passed), "some of the matrix failed");
    Ok(())
}
