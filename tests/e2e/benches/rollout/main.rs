//! Times kubeturn, with its default settings, against kubeadm's documented procedure on the same cluster.
//!
//! Takes the number of runs, then any names of cases. `--alone` leaves out the procedure by hand, and so misses each
//! target that is a share of it. Fails if a target is missed.

mod cases;
mod follow;
mod report;
mod upgrade;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use cases::{CASES, Case, End};
use follow::follow;
use kubeturn_e2e::{Cluster, Issuer, PodClient, Writer, assert_mentions, until, with};
use report::{Run, Summary};
use serde_json::{Value, json};

struct Bench {
    cluster: Cluster,
    issuer: Issuer,
    /// The spec without `rollout`. It grows, so that each run changes one thing.
    applied: BTreeMap<String, Value>,
    runs: u32,
}

impl Bench {
    /// Until the last run's mirror pods, leases and inspections are over.
    fn rest(&mut self) {
        self.runs += 1;
        self.cluster.wait_healthy();
        until("kubeturn's Jobs to end", || {
            self.cluster
                .pods("kubeturn-system", "app.kubernetes.io/component=agent")
                .iter()
                .all(|pod| pod["status"]["phase"] == "Succeeded")
        });
        // The load balancer takes a server back after two checks.
        std::thread::sleep(Duration::from_secs(2));
    }

    fn by_hand(&mut self, (section, flag): (&str, &str)) -> Run {
        self.rest();
        let (inside, outside, started) = (self.pod_client(), Writer::start(&self.cluster), Instant::now());
        self.cluster.lab(&["run", "by-hand", section, flag, &cases::value(flag, self.runs)]);
        let (seconds, writes) = (started.elapsed().as_secs_f64(), outside.finish());
        Run { seconds, writes, calls: inside.map(PodClient::finish), steps: BTreeMap::new() }
    }

    /// With several API servers the Service always has another.
    fn pod_client(&self) -> Option<PodClient<'_>> {
        (self.cluster.planes().len() == 1).then(|| PodClient::start(&self.cluster, "w1"))
    }

    fn kubeturn(&mut self, case: &Case, is_counted: bool) -> Run {
        self.rest();
        let (cluster, mut parts) = (&self.cluster, self.applied.clone());
        let mut added = (case.spec)(self.runs, &self.issuer);
        let rollout = added.as_object_mut().and_then(|spec| spec.remove("rollout")).unwrap_or(json!({}));
        // A later value of one field takes the place of the earlier.
        parts.insert(added.to_string().replace(char::is_numeric, ""), added);
        let spec = parts.values().cloned().fold(json!({"rollout": rollout}), with);

        let pids = cluster.pids();
        let (inside, outside, started) = (self.pod_client(), Writer::start(cluster), Instant::now());
        cluster.apply(&spec);
        let (status, steps) = follow(cluster, started);
        let (seconds, writes) = (started.elapsed().as_secs_f64(), outside.finish());
        let calls = inside.map(PodClient::finish);
        match case.ends {
            End::Ready | End::Served | End::Reloaded | End::Upgraded => {
                assert_eq!(status.state, "Ready", "{}", status.message);
                self.applied = parts;
            }
            End::Refused => assert_eq!((status.reason.as_str(), cluster.pids()), ("RehearsalFailed", pids.clone())),
            End::RolledBack => assert_eq!(status.reason, "RolledBack", "{}", status.message),
        }
        if case.ends == End::Reloaded && is_counted {
            assert_eq!(cluster.pids(), pids);
            for node in cluster.planes() {
                assert_mentions(
                    &self.issuer.whoami(cluster, &node).expect("no login"),
                    &[&format!("run-{}:", self.runs)],
                );
            }
        }
        // Ready comes after each node has seen it served, so the time is an upper bound.
        for node in cluster.planes().iter().filter(|_| case.ends == End::Served) {
            let name = cases::san(self.runs);
            node.sh(&format!(
                "curl -s --cacert /etc/kubernetes/pki/ca.crt --resolve {name}:6443:127.0.0.1 https://{name}:6443/livez"
            ));
        }
        Run { seconds, writes, calls, steps }
    }
}

fn measure<'a>(planes: usize, cases: &[&'a Case], runs: usize, is_alone: bool) -> Vec<(&'a Case, Summary, Summary)> {
    let cluster = Cluster::up(&format!("bench-{planes}"), planes, 1);
    let issuer = Issuer::start(&cluster.node("w1"));
    let mut bench = Bench { cluster, issuer, applied: BTreeMap::new(), runs: 0 };
    let mut repeat = |case: &Case, is_baseline: bool, is_first: bool| {
        if is_first {
            bench.cluster.install();
        }
        if case.ends == End::Reloaded && !is_baseline {
            bench.kubeturn(case, false);
        }
        let run = |_| {
            let by_hand = case.by_hand.filter(|_| !is_alone);
            let run = if is_baseline { bench.by_hand(by_hand?) } else { bench.kubeturn(case, true) };
            let who = if is_baseline { "by hand" } else { "kubeturn" };
            bench.cluster.say(&format!("== {} {who}: {:.1} s, {}", case.name, run.seconds, run.writes));
            Some(run)
        };
        Summary::of(&(0..runs).filter_map(run).collect::<Vec<_>>())
    };
    // Before kubeturn is installed, which would inspect each hand edit and slow it down.
    let baselines: Vec<_> = cases.iter().map(|case| repeat(case, true, false)).collect();
    let both = cases.iter().zip(baselines).enumerate();
    both.map(|(index, (case, baseline))| (*case, repeat(case, false, index == 0), baseline)).collect()
}

fn main() -> ExitCode {
    let mut args = std::env::args().skip(1).filter(|arg| arg != "--bench");
    let runs = args.next().map_or(3, |runs| runs.parse().expect("the first argument is the number of runs"));
    let (alone, names): (Vec<_>, Vec<_>) = args.partition(|arg| arg == "--alone");
    if let Some(unknown) = names.iter().find(|name| CASES.iter().all(|case| case.name != *name)) {
        eprintln!("there is no case {unknown}; there are {}", CASES.map(|case| case.name).join(", "));
        return ExitCode::FAILURE;
    }
    let mut results = Vec::new();
    for planes in [3, 1] {
        let is_chosen =
            |case: &&Case| case.planes == planes && (names.is_empty() || names.iter().any(|name| name == case.name));
        let (upgrades, cases): (Vec<_>, Vec<_>) =
            CASES.iter().filter(is_chosen).partition(|case| case.ends == End::Upgraded);
        for case in upgrades {
            let by_hand = if alone.is_empty() { runs } else { 0 };
            results.push((case, upgrade::measure(runs, false), upgrade::measure(by_hand, true)));
        }
        if !cases.is_empty() {
            results.extend(measure(planes, &cases, runs, !alone.is_empty()));
        }
    }
    report::print(&results);
    if results.iter().all(|(case, ours, theirs)| (case.is_met)(ours, theirs)) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
