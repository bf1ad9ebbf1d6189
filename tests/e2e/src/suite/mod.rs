//! Runs the end-to-end tests on a few shared clusters.
//!
//! A [`Group`] is a cluster and the tests that use it, one after another. Several groups run side by side. Between
//! two tests the cluster is restored and compared with how it booted.

mod group;
mod memory;
mod schedule;
mod summary;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;

pub use group::{Group, Set, Test};
use memory::Memory;
use summary::{Outcome, Row};

/// Runs kubeturn's end-to-end tests. `cargo xtask test` builds what they need first.
#[derive(Parser)]
struct Options {
    /// `full` includes `core`, and leaves out the tests that have passed on this binary and test code
    #[arg(long, value_enum, default_value = "core")]
    set: Set,
    /// Forget what has passed
    #[arg(long)]
    fresh: bool,
    /// How many control-plane nodes the clusters that run at once may have. Seven keep two cores busy
    #[arg(long, env = "LAB_CONTROL_PLANES", default_value_t = 7)]
    control_planes: usize,
    /// Only print the tests' names
    #[arg(long)]
    list: bool,
    /// Instead of a set, the tests whose names contain one of these
    names: Vec<String>,
}

impl Options {
    fn wants(&self, test: &Test) -> bool {
        if self.names.is_empty() {
            test.set == self.set || (test.set, self.set) == (Set::Core, Set::Full)
        } else {
            self.names.iter().any(|name| test.name.contains(name))
        }
    }

    fn resumes(&self) -> bool {
        self.set == Set::Full && self.names.is_empty()
    }
}

/// Groups start in the order given, so the longest should come first.
pub fn main(mut groups: Vec<Group>) -> ExitCode {
    let options = Options::parse();
    for group in &mut groups {
        group.tests.retain(|test| options.wants(test));
    }
    let names: Vec<_> = groups.iter().flat_map(|group| &group.tests).map(|test| test.name).collect();
    if let Some(unknown) = options.names.iter().find(|part| !names.iter().any(|name| name.contains(*part))) {
        eprintln!("no end-to-end test matches `{unknown}`");
        return ExitCode::FAILURE;
    }
    if options.list {
        println!("{}", names.join("\n"));
        return ExitCode::SUCCESS;
    }

    let memory = Memory::open();
    if options.fresh {
        memory.forget_all();
    }
    let mut rows = Vec::new();
    for group in &mut groups {
        let unfit = group.tests.extract_if(.., |test| !test.can_run);
        rows.extend(unfit.map(|test| Row { name: test.name, outcome: Outcome::NotForThisShape, took: Duration::ZERO }));
    }
    if options.resumes() {
        for group in &mut groups {
            rows.extend(take_out_passed(group, &memory));
        }
    }

    groups.retain(|group| !group.tests.is_empty());

    let started = Instant::now();
    save_idle_cpu();
    let size_of = |group: &Group| group.layout.planes;
    let results = schedule::run(groups, options.control_planes, size_of, |group| group.run(&memory));
    rows.extend(results.into_iter().flatten());
    rows.sort_by_key(|row| row.name);
    print!("{}", summary::table(&rows, started.elapsed()));
    if rows.iter().any(|row| row.outcome == Outcome::Failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn take_out_passed(group: &mut Group, memory: &Memory) -> Vec<Row> {
    let mut rows = Vec::new();
    group.tests.retain(|test| {
        let Some(took) = memory.recall(test.name) else { return true };
        rows.push(Row { name: test.name, outcome: Outcome::PassedEarlier, took });
        false
    });
    rows
}

/// Lets the kernel fire timers up to 15 ms late, here and in every node. An idle control plane then needs a third
/// less CPU, most of which goes on waking Go's runtime.
pub fn save_idle_cpu() {
    std::fs::write("/proc/self/timerslack_ns", "15000000").expect("cannot set the timer slack");
}
