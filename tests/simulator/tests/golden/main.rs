//! The controller's decisions in fixed scenarios must be those in `traces/`.
//! `KUBETURN_REWRITE_TRACES=1` rewrites the files instead.

mod addons;
mod control_plane;
mod misreads;
mod upkeep;
mod waits;
mod workers;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use kubeturn_simulator::{Simulation, Violation, specs};
use similar::TextDiff;

type Run = Result<Simulation, Violation>;
/// The name of its file, and its story.
type Scenario = (&'static str, fn() -> Run);

const GROUPS: [(&str, &[Scenario]); 6] = [
    ("addons", addons::SCENARIOS),
    ("control-plane", control_plane::SCENARIOS),
    ("misreads", misreads::SCENARIOS),
    ("upkeep", upkeep::SCENARIOS),
    ("waits", waits::SCENARIOS),
    ("workers", workers::SCENARIOS),
];

fn applying(hosts: usize, workers: usize, spec: &str) -> Simulation {
    let mut sim = Simulation::new(0, hosts).with_workers(workers);
    sim.cluster.apply(specs::parse(spec));
    sim
}

fn settled(mut sim: Simulation) -> Run {
    sim.settle()?;
    Ok(sim)
}

/// A cluster that runs the spec already. Its trace begins here.
fn running(hosts: usize, workers: usize, spec: &str) -> Run {
    let mut sim = settled(applying(hosts, workers, spec))?;
    sim.forget_trace();
    sim.cluster.say(&format!("the cluster runs {}", serde_json::json!(specs::parse(spec))));
    Ok(sim)
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("traces")
}

fn file(group: &str, name: &str) -> PathBuf {
    folder().join(group).join(format!("{name}.txt"))
}

#[test]
fn the_decisions_are_those_on_record() -> Result<(), Box<dyn std::error::Error>> {
    let rewrites = std::env::var_os("KUBETURN_REWRITE_TRACES").is_some_and(|value| value == "1");
    let mut diffs = Vec::new();
    for (group, scenarios) in GROUPS {
        for (name, run) in scenarios {
            let story = run().map_err(|violation| eprintln!("{group}/{name}: {violation:?}"));
            let Ok(story) = story.map(|sim| sim.cluster.story()) else {
                diffs.push(format!("{group}/{name} breaks a promise; see above"));
                continue;
            };
            let path = file(group, name);
            if rewrites {
                fs::create_dir_all(folder().join(group))?;
                fs::write(&path, &story)?;
            }
            let recorded = fs::read_to_string(&path).unwrap_or_default();
            if recorded != story {
                let diff = TextDiff::from_lines(&recorded, &story);
                diffs.push(diff.unified_diff().header(&format!("traces/{group}/{name}.txt"), "this run").to_string());
            }
        }
    }
    let advice = "If the decisions are meant to change, run this test with KUBETURN_REWRITE_TRACES=1.";
    assert!(diffs.is_empty(), "\n{}\n{advice}", diffs.join("\n"));
    assert_eq!(files_without_a_scenario()?, BTreeSet::new(), "no scenario makes these files");
    Ok(())
}

fn files_without_a_scenario() -> std::io::Result<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for group in fs::read_dir(folder())? {
        for entry in fs::read_dir(group?.path())? {
            files.insert(entry?.path());
        }
    }
    for (group, scenarios) in GROUPS {
        for (name, _) in scenarios {
            files.remove(&file(group, name));
        }
    }
    Ok(files)
}
