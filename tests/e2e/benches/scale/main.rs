//! Measures the real controller against a real API server with thousands of Node objects.
//!
//! Those nodes have no kubelet, and their agents are stand-ins that answer every order with success at once. So this
//! shows what the controller costs, and not how long a rollout takes.

mod idle;
mod meter;
mod stand_in;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use idle::Idle;
use kubeturn_e2e::{Cluster, until};
use meter::Meter;
use serde_json::{Value, json};

const SIZES: [u32; 2] = [500, 5000];

struct Cost {
    memory: f64,
    requests_per_node: f64,
    cpu_ms_per_node: f64,
    jobs_left: usize,
    /// Only at the largest size.
    idle: Option<Idle>,
}

fn spec() -> Value {
    let large = json!({"matchLabels": {"size": "large"}});
    json!({
        "kubelet": {"config": {"maxPods": 150}},
        "overrides": [{"name": "large", "nodeSelector": large, "kubelet": {"config": {"maxPods": 250}}}],
    })
}

/// With real nodes and real agents.
fn small_lab() -> (f64, Idle) {
    let cluster = Cluster::up("bench-small", 3, 2);
    cluster.install();
    meter::count_requests(&cluster);
    cluster.roll(&spec());
    let meter = Meter::find(&cluster);
    await_rest(&meter, || {});
    let idle = idle::measure(&cluster, &meter, || {});
    (meter.peak_megabytes(), idle)
}

fn await_rest(meter: &Meter, mut answer: impl FnMut()) {
    until("the controller to come to rest", || {
        let before = meter.requests("writes");
        std::thread::sleep(Duration::from_secs(5));
        answer();
        meter.requests("writes") <= before
    });
}

fn large(nodes: u32) -> Cost {
    let cluster = Cluster::up(&format!("bench-{nodes}"), 1, 0);
    cluster.install();
    meter::count_requests(&cluster);
    stand_in::add_nodes(&cluster, nodes);
    // A new process, so that its first list of all nodes counts.
    let meter = Meter::find(&cluster).restart();

    let (started, requests) = (Instant::now(), meter.requests("reads") + meter.requests("writes"));
    cluster.apply(&spec());
    let mut agents = stand_in::Agents::new(&cluster);
    let status = loop {
        agents.answer();
        match cluster.status() {
            Some(status) if status.state != "Reconciling" => break status,
            _ => std::thread::sleep(Duration::from_millis(500)),
        }
    };
    assert_eq!((&*status.state, &status.whole["nodes"]["updated"]), ("Ready", &json!(nodes + 1)), "{}", status.message);
    assert_eq!(agents.workers_changed(), nodes as usize);
    cluster.say(&format!("Ready after {} s", started.elapsed().as_secs()));
    await_rest(&meter, || agents.answer());
    let (cpu, jobs_left) = (meter.cpu_ms(), agents.jobs().len());
    let requests = meter.requests("reads") + meter.requests("writes") - requests;
    let idle = (nodes == SIZES[1]).then(|| idle::measure(&cluster, &meter, || agents.answer()));
    Cost {
        memory: meter.peak_megabytes(),
        requests_per_node: requests / f64::from(nodes),
        cpu_ms_per_node: cpu / f64::from(nodes),
        jobs_left,
        idle,
    }
}

fn main() -> ExitCode {
    // Side by side, since most of their time is quiet.
    let ((small, small_idle), costs) = std::thread::scope(|scope| {
        let small = scope.spawn(small_lab);
        let costs = SIZES.map(large);
        (small.join().expect("the small lab failed"), costs)
    });
    println!("\n| Nodes | Agents | Peak memory | Requests per node | CPU per node | Jobs left |");
    println!("|---|---|---|---|---|---|\n| 5 | real | {small:.1} MB | | | |");
    for (nodes, Cost { memory, requests_per_node, cpu_ms_per_node, jobs_left, .. }) in SIZES.iter().zip(&costs) {
        println!(
            "| {nodes} | stand-ins | {memory:.1} MB | {requests_per_node:.1} | {cpu_ms_per_node:.1} ms | {jobs_left} |"
        );
    }
    let [few, many] = &costs;
    let large_idle = many.idle.as_ref().expect("it was measured");
    println!("\n| Nodes, in ten quiet minutes | Reads | Writes | Jobs | CPU |\n|---|---|---|---|---|");
    for (nodes, Idle { reads, writes, jobs, cpu_ms }) in [(5, &small_idle), (SIZES[1], large_idle)] {
        println!("| {nodes} | {reads} | {writes} | {jobs} | {:.2} s |", cpu_ms / 1000.0);
    }
    let targets = [
        ("at most 20 MB on the small lab", small <= 20.0),
        ("under 40 MB at 5,000 nodes", many.memory < 40.0),
        ("requests per node do not grow", many.requests_per_node <= few.requests_per_node),
        ("CPU per node does not grow", many.cpu_ms_per_node <= few.cpu_ms_per_node),
        ("no Job is left", costs.iter().all(|cost| cost.jobs_left == 0)),
        ("at rest, at most one Job in 10 s", small_idle.jobs <= 1 && large_idle.jobs <= 61),
    ];
    for (target, is_met) in targets {
        println!("{}: {target}", if is_met { "met" } else { "MISSED" });
    }
    if targets.iter().all(|(_, is_met)| *is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
