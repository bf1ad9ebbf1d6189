//! Seeded runs with every kind of fault at once.

use std::collections::BTreeMap;
use std::ops::Range;

use kubeturn_api::Version;
use kubeturn_simulator::{Event, Violation, chaos};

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
    seeds().try_for_each(|seed| chaos(seed, size(seed), |_| {}).map(drop))
}

#[test]
fn secrets_stay_readable_under_random_faults() -> Result<(), Violation> {
    seeds().try_for_each(|seed| chaos(seed, size(seed), |sim| sim.rekeys = true).map(drop))
}

/// What a run has got to, if the event shows it.
fn milestone(event: &Event) -> Option<String> {
    match event {
        Event::Restarting(node, task) if node.starts_with('w') => Some(format!("a worker restarts for {task:?}")),
        Event::PodStarted { addon, crashes: true, .. } => Some(format!("{addon} crashes")),
        Event::Status(status) if status.conditions[0].message.ends_with(": finishing") => {
            Some(status.conditions[0].message.clone())
        }
        _ => None,
    }
}

#[test]
fn workers_and_addons_keep_the_promises_under_random_faults() -> Result<(), Violation> {
    let mut reached = BTreeMap::<String, usize>::new();
    for seed in seeds() {
        // One host has outages of the API, and three have none.
        let hosts = if seed % 4 == 0 { 3 } else { 1 };
        for milestone in chaos(seed, hosts, |sim| sim.cluster.add_workers(3))?.iter().filter_map(milestone) {
            *reached.entry(milestone).or_default() += 1;
        }
    }
    // Faults that kept every run from the later stages would test nothing there. Each has a change and a failure.
    println!("{reached:#?}");
    assert!(reached.len() == 6 || seeds().count() < 100);
    Ok(())
}

#[test]
fn a_seed_repeats_its_run_and_a_failure_prints_it() {
    let never_settles = || {
        chaos(7, 2, |sim| {
            sim.cluster.hosts[0].versions.images = Version::new(1, 34, 0);
        })
        .map(drop)
        .unwrap_err()
    };
    let printed = format!("{:?}", never_settles());
    assert_eq!(printed, format!("{:?}", never_settles()));
    assert!(printed.ends_with("seed 7: it does not settle") && printed.contains("UpgradeInProgress"));
}
