//! One story per test. The simulator checks the promises throughout.

mod addon_patches;
mod addons;
mod campaign;
mod control;
mod drain;
mod drift;
mod edits;
mod encryption;
mod failed_reads;
mod failure;
mod gate;
mod least_action;
mod leaving;
mod order;
mod renewal;
mod restarts;
mod rotation;
mod serving;
mod silence;
mod status;
mod surroundings;
mod upgrade;
mod worker_drift;
mod workers;

use kubeturn_api::{ClusterConfigSpec, Task};
use kubeturn_simulator::{Event, Flaw, Simulation, Violation, specs};

type Outcome = Result<(), Violation>;

fn applying(nodes: usize, spec: ClusterConfigSpec) -> Simulation {
    let mut sim = Simulation::new(0, nodes);
    sim.cluster.apply(spec);
    sim
}

/// Three nodes, of which one cannot take the spec.
fn failing_on(host: usize, flaw: Flaw) -> Simulation {
    let mut sim = applying(3, specs::bad());
    sim.cluster.hosts[host].flaw = Some(flaw);
    sim
}

fn edit(sim: &mut Simulation, change: impl FnOnce(&mut ClusterConfigSpec)) {
    let mut spec = sim.cluster.api.spec().expect("no resource").clone();
    change(&mut spec);
    sim.cluster.apply(spec);
}

/// Returns the reason in status.
fn settle(sim: &mut Simulation) -> Result<String, Violation> {
    sim.settle()?;
    Ok(sim.cluster.api.reason().into())
}

/// The same for a cluster that does not come to rest: it runs for longer than any deadline.
fn linger(sim: &mut Simulation) -> Result<String, Violation> {
    sim.run_for(2000)?;
    Ok(sim.cluster.api.reason().into())
}

/// Status may have moved on again by the end of that tick.
fn until_it_says(sim: &mut Simulation, words: &str) -> Outcome {
    let says = |event: &Event| matches!(event, Event::Status(status) if status.conditions[0].message.contains(words));
    sim.run_until(|cluster| cluster.events().any(says))
}

/// The nodes that restarted for this task, in order.
fn restarted(sim: &Simulation, task: Task) -> Vec<&str> {
    let nodes = sim.cluster.events().filter_map(|event| match event {
        Event::Restarting(node, done) if *done == task => Some(node.as_str()),
        _ => None,
    });
    nodes.collect()
}

fn cordoned(sim: &Simulation) -> Vec<&str> {
    sim.cluster
        .events()
        .filter_map(|e| if let Event::Cordoned(node) = e { Some(node.as_str()) } else { None })
        .collect()
}

fn count(sim: &Simulation, wanted: impl Fn(&Event) -> bool) -> usize {
    sim.cluster.events().filter(|event| wanted(event)).count()
}

fn jobs(sim: &Simulation) -> usize {
    count(sim, |event| matches!(event, Event::JobCreated(..)))
}

#[track_caller]
fn assert_says(sim: &Simulation, condition: &str, reason: &str, words: &str) {
    let api = &sim.cluster.api;
    let says = api.is(condition) && api.reason() == reason && api.message().contains(words);
    assert!(says, "{:?}", sim.violation(format!("expected {condition}, {reason} and '{words}'")));
}

/// Each as its reason and message.
fn remarks(sim: &Simulation) -> Vec<String> {
    let remarks = sim.cluster.api.status().into_iter().flat_map(|status| &status.remarks);
    remarks.map(|remark| format!("{}: {}", remark.reason, remark.message)).collect()
}

#[track_caller]
fn assert_remark(sim: &Simulation, words: &str) {
    assert!(remarks(sim).iter().any(|remark| remark.contains(words)), "no {words:?} in {:?}", remarks(sim));
}

#[track_caller]
fn assert_ready(sim: &Simulation) {
    assert_says(sim, "Ready", "UpToDate", "");
}
