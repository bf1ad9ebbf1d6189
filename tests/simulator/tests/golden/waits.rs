//! The waits that a user can ask for.

use kubeturn_simulator::{Action, Simulation};

use crate::addons::NFTABLES;
use crate::control_plane::SCHEDULER;
use crate::workers::MAX_PODS;
use crate::{Run, Scenario, applying, settled};

pub const WAIT_FOR: &str =
    "rollout: {waitFor: [{apiVersion: apps/v1, kind: Deployment, namespace: default, name: workload}]}";

pub const SCENARIOS: &[Scenario] =
    &[("approval", approval), ("pause", pause), ("window", window), ("wait-for", wait_for)];

pub fn approve_the_plan(sim: &mut Simulation) {
    let plan = sim.cluster.api.status().and_then(|status| status.plan.clone()).expect("no plan");
    sim.cluster.act(Action::Approve(plan.revision));
}

fn approval() -> Run {
    let mut sim = applying(1, 2, &[SCHEDULER, MAX_PODS, NFTABLES, "rollout: {approval: Manual}"].join("\n"));
    sim.run_for(60)?;
    sim.cluster.act(Action::Approve("0123456789ab".into()));
    sim.run_for(60)?;
    approve_the_plan(&mut sim);
    settled(sim)
}

fn pause() -> Run {
    let mut sim = applying(2, 0, SCHEDULER);
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.act(Action::Pause(true));
    sim.run_for(120)?;
    sim.cluster.act(Action::Pause(false));
    settled(sim)
}

/// The simulation begins at 22:13:20 UTC. The first window closes before the last node, and the second opens at 400s.
fn window() -> Run {
    let windows = "[{start: '22:13', duration: 1m}, {start: '03:50', duration: 1h, timeZone: Asia/Kolkata}]";
    settled(applying(3, 0, &format!("{SCHEDULER}\nrollout: {{windows: {windows}}}")))
}

fn wait_for() -> Run {
    let mut sim = applying(2, 0, &format!("{SCHEDULER}\n{WAIT_FOR}"));
    sim.run_for(30)?;
    sim.cluster.act(Action::Deploy(2));
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.act(Action::Deploy(1));
    sim.run_for(60)?;
    sim.cluster.act(Action::Deploy(2));
    settled(sim)
}
