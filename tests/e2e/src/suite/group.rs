//! Tests that take turns on one cluster.

use std::thread;
use std::time::Instant;

use super::memory::Memory;
use super::summary::{Outcome, Row};
use crate::baseline::Baseline;
use crate::{Cluster, Layout, Shape};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Set {
    /// One good change and one undo of each kind. CI runs these.
    Core,
    Full,
    /// Compiles kubeturn afresh, which would starve the clusters beside it.
    Packaging,
}

pub struct Test {
    pub(super) name: &'static str,
    pub(super) set: Set,
    spends_cluster: bool,
    /// False if this run's shape lacks what it is about.
    pub(super) can_run: bool,
    body: Box<dyn Fn(&Cluster) + Send + Sync>,
}

impl Test {
    /// The test is named after its function and the modules around it.
    pub fn new(set: Set, body: impl Fn(&Cluster) + Send + Sync + 'static) -> Self {
        let path = std::any::type_name_of_val(&body);
        let name = path.split_once("::").map_or(path, |(_crate, name)| name);
        Self { name, set, spends_cluster: false, can_run: true, body: Box::new(body) }
    }

    /// For a test that does what cannot be taken back, such as a join. The next test gets a new cluster.
    #[must_use]
    pub fn spends_cluster(self) -> Self {
        Self { spends_cluster: true, ..self }
    }

    /// It is reported as skipped on a cluster of this shape.
    #[must_use]
    pub fn not_on(self, shape: Shape) -> Self {
        Self { can_run: self.can_run && !shape.is_on(), ..self }
    }

    /// It is reported as skipped on any other.
    #[must_use]
    pub fn only_on(self, shape: Shape) -> Self {
        Self { can_run: self.can_run && shape.is_on(), ..self }
    }
}

pub struct Group {
    pub name: &'static str,
    pub layout: Layout,
    pub tests: Vec<Test>,
}

/// A cluster that is ready for a test.
struct Bench {
    cluster: Cluster,
    /// Taken when the first test that has to restore the cluster begins.
    baseline: Option<Baseline>,
}

impl Group {
    pub(super) fn run(&self, memory: &Memory) -> Vec<Row> {
        let (mut rows, mut bench) = (Vec::new(), None);
        for (index, test) in self.tests.iter().enumerate() {
            let is_reused = !test.spends_cluster && index + 1 < self.tests.len();
            println!("---> {} on {}", test.name, self.name);
            memory.forget(test.name);
            let started = Instant::now();
            let passed = succeeds(test.name, || self.run_test(test, &mut bench, is_reused));
            let took = started.elapsed();

            if passed {
                memory.remember(test.name, took);
            } else if let Some(bench) = &mut bench {
                bench.cluster.explain();
            }
            let row = Row { name: test.name, outcome: if passed { Outcome::Passed } else { Outcome::Failed }, took };
            println!("<--- {row}");
            rows.push(row);
            if !passed || !is_reused {
                bench = None;
            }
        }
        rows
    }

    /// Boots the cluster if need be. A test that leaves it changed fails.
    fn run_test(&self, test: &Test, bench: &mut Option<Bench>, is_reused: bool) {
        let Bench { cluster, baseline } =
            bench.get_or_insert_with(|| Bench { cluster: Cluster::start(self.name, &self.layout), baseline: None });
        cluster.begin_test();
        if is_reused && baseline.is_none() {
            *baseline = Some(Baseline::take(cluster));
        }
        (test.body)(cluster);
        if let (true, Some(baseline)) = (is_reused, baseline) {
            cluster.restore(baseline);
        }
    }
}

/// In a thread of that name, so that a panic's message says whose it is.
fn succeeds(name: &str, work: impl FnOnce() + Send) -> bool {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name(name.into()).spawn_scoped(scope, work);
        thread.expect("cannot start a thread").join().is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example(_: &Cluster) {}

    #[test]
    fn a_test_is_named_after_its_function() {
        assert_eq!(Test::new(Set::Core, example).name, "suite::group::tests::example");
    }

    #[test]
    fn a_panic_is_a_failure() {
        assert!(succeeds("passes", || {}));
        assert!(!succeeds("fails", || panic!("as it should")));
    }
}
