//! Measures the real controller against a real API server with thousands of Node objects.
//!
//! Those nodes have no kubelet, and their agents are stand-ins that answer every order with success at once. So this
//! shows what the controller costs, and not how long a rollout takes.

mod meter;
mod stand_in;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use kubeturn_e2e::{Cluster, until};
use meter::Meter;
use serde_json::{Value, json};

const SIZES: [u32; 2] = [500, 5000];
/// Longer than the controller sleeps at rest.
const REST: Duration = Duration::from_secs(70);

struct Cost {
    memory: f64,
    requests_per_node: f64,
    cpu_ms_per_node: f64,
    jobs_left: usize,
    writes_at_rest: f64,
}

fn spec() -> Value {
    let large = json!({"matchLabels": {"size": "large"}});
    json!({
        "kubelet": {"config": {"maxPods": 150}},
        "overrides": [{"name": "large", "nodeSelector": large, "kubelet": {"config": {"maxPods": 250}}}],
    })
}

/// With real nodes and real agents.
fn small_lab() -> f64 {
    let cluster = Cluster::up("bench-small", 3, 1);
    cluster.install();
    cluster.roll(&spec());
    Meter::find(&cluster).peak_megabytes()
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
    until("the controller to come to rest", || {
        let before = meter.requests("writes");
        std::thread::sleep(Duration::from_secs(5));
        agents.answer();
        meter.requests("writes") <= before
    });
    let (cpu, writes) = (meter.cpu_ms(), meter.requests("writes"));
    let requests = meter.requests("reads") + writes - requests;
    std::thread::sleep(REST);
    Cost {
        memory: meter.peak_megabytes(),
        requests_per_node: requests / f64::from(nodes),
        cpu_ms_per_node: cpu / f64::from(nodes),
        jobs_left: agents.jobs().len(),
        writes_at_rest: meter.requests("writes") - writes,
    }
}

fn main() -> ExitCode {
    let small = small_lab();
    let costs = SIZES.map(large);
    println!("\n| Nodes | Agents | Peak memory | Requests per node | CPU per node | Jobs left | Writes at rest |");
    println!("|---|---|---|---|---|---|---|\n| 4 | real | {small:.1} MB | | | | |");
    for (nodes, Cost { memory, requests_per_node, cpu_ms_per_node, jobs_left, writes_at_rest }) in
        SIZES.iter().zip(&costs)
    {
        println!(
            "| {nodes} | stand-ins | {memory:.1} MB | {requests_per_node:.1} | {cpu_ms_per_node:.1} ms | {jobs_left} | \
             {writes_at_rest} |"
        );
    }
    let [few, many] = &costs;
    let targets = [
        ("at most 20 MB on the small lab", small <= 20.0),
        ("at most 100 MB at 5,000 nodes", many.memory <= 100.0),
        ("requests per node do not grow", many.requests_per_node <= few.requests_per_node),
        ("CPU per node does not grow", many.cpu_ms_per_node <= few.cpu_ms_per_node),
        ("no Job is left", costs.iter().all(|cost| cost.jobs_left == 0)),
        ("no write at rest", costs.iter().all(|cost| cost.writes_at_rest < 1.0)),
    ];
    for (target, is_met) in targets {
        println!("{}: {target}", if is_met { "met" } else { "MISSED" });
    }
    if targets.iter().all(|(_, is_met)| *is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
