//! Seeded runs with every kind of fault at once.

use std::ops::Range;

use kubeturn_simulator::{Violation, chaos};

use crate::SIZES;

fn seeds() -> Range<u64> {
    let Ok(given) = std::env::var("KUBETURN_SEEDS") else { return 0..160 };
    let range = given.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range.expect("KUBETURN_SEEDS should look like 0..5000")
}

fn size(seed: u64) -> usize {
    SIZES[usize::from(seed.to_le_bytes()[0]) % SIZES.len()]
}

#[test]
fn the_promises_hold_under_random_faults() -> Result<(), Violation> {
    seeds().try_for_each(|seed| chaos(seed, size(seed), |_| {}))
}

#[test]
fn secrets_stay_readable_under_random_faults() -> Result<(), Violation> {
    seeds().try_for_each(|seed| chaos(seed, size(seed), |sim| sim.rekeys = true))
}

#[test]
fn workers_and_addons_keep_the_promises_under_random_faults() -> Result<(), Violation> {
    // One host has outages of the API, and three have none.
    seeds().try_for_each(|seed| chaos(seed, if seed % 4 == 0 { 3 } else { 1 }, |sim| sim.cluster.add_workers(3)))
}

#[test]
fn a_seed_repeats_its_run_and_a_failure_prints_it() {
    let never_settles = || chaos(7, 2, |sim| sim.cluster.hosts[0].version = "v1.34.0".into()).unwrap_err();
    let printed = format!("{:?}", never_settles());
    assert_eq!(printed, format!("{:?}", never_settles()));
    assert!(printed.ends_with("seed 7: it does not settle") && printed.contains("UpgradeInProgress"));
}
