//! Runs the two static-pod tests on each Kubernetes version and shape of cluster that the docs list.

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
    /// `LAB_SHAPE` for each of [`TESTS`].
    shapes: [&'static str; 2],
}

const TESTS: [&str; 2] = ["static_pods::one_node", "static_pods::three_nodes"];

/// A shape shares its row with a version, since every combination would take hours.
const ROWS: [Row; 4] = [
    Row { name: "1.31", version: "1.31.4", shapes: ["external-etcd"; 2] },
    // kubeadm joins no second control-plane node without an endpoint.
    Row { name: "1.32", version: "1.32.3", shapes: ["no-endpoint", ""] },
    Row { name: "1.33", version: "1.33.4", shapes: ["long-names"; 2] },
    Row { name: "1.34", version: "1.34.3", shapes: [""; 2] },
];

pub fn names() -> PossibleValuesParser {
    ROWS.map(|row| row.name).into()
}

/// Goes on after a failure, so that one run fills the whole table.
pub fn matrix(only: Option<&str>) -> Result<()> {
    run(&[("find the tests", &|| end_to_end(&TESTS).arg("--list").run()), ("build", &|| build(Profile::Release))])?;
    let mut results = Vec::new();
    for row in ROWS.iter().filter(|row| only.is_none_or(|only| only == row.name)) {
        for (test, shape) in TESTS.into_iter().zip(row.shapes) {
            let passed = end_to_end(&[test]).env("LAB_K8S", row.version).env("LAB_SHAPE", shape).run().is_ok();
            results.push((format!("{:<8}{shape:<15}{test:<26}", row.version), passed));
        }
    }
    for (cell, passed) in &results {
        println!("{cell}{}", if *passed { "ok" } else { "FAILED" });
    }
    ensure!(results.iter().all(|(_, passed)| *passed), "some of the matrix failed");
    Ok(())
}
