//! Changes to static pods, and what follows when they fail.

use kubeturn_api::OnFailure;
use kubeturn_simulator::{Action, Flaw, Simulation, specs};

use crate::{Run, Scenario, applying, running, settled};

pub const SCHEDULER: &str = "scheduler: {extraArgs: [{name: v, value: '2'}]}";
pub const API_SERVER: &str = "apiServer: {extraArgs: [{name: v, value: '2'}]}";

pub const SCENARIOS: &[Scenario] = &[
    ("change", change),
    ("one-node", one_node),
    ("emptied-spec", emptied_spec),
    ("failed-rehearsal", failed_rehearsal),
    ("undo", undo),
    ("halt-and-retry", halt_and_retry),
    ("failed-restore", failed_restore),
    ("blocked-drain", blocked_drain),
    ("closed-gate", closed_gate),
    ("power-cut", power_cut),
    ("edit-and-delete", edit_and_delete),
];

fn flawed(flaw: Flaw, on_failure: OnFailure) -> Simulation {
    let (mut sim, mut spec) = (Simulation::new(0, 3), specs::bad());
    spec.rollout.on_failure = on_failure;
    sim.cluster.hosts[2].flaw = Some(flaw);
    sim.cluster.say("cp2 cannot take the bad value");
    sim.cluster.apply(spec);
    sim
}

fn change() -> Run {
    let mut sim = Simulation::new(0, 3);
    sim.cluster.apply(specs::good());
    settled(sim)
}

fn one_node() -> Run {
    settled(applying(1, 0, API_SERVER))
}

fn emptied_spec() -> Run {
    let mut sim = running(2, 0, API_SERVER)?;
    sim.cluster.apply(specs::parse("{}"));
    settled(sim)
}

fn failed_rehearsal() -> Run {
    settled(flawed(Flaw::FailsRehearsal, OnFailure::RollBack))
}

fn undo() -> Run {
    settled(flawed(Flaw::Crashes, OnFailure::RollBack))
}

fn halt_and_retry() -> Run {
    let mut sim = settled(flawed(Flaw::Crashes, OnFailure::Halt))?;
    sim.cluster.hosts[2].flaw = None;
    sim.cluster.say("cp2 is mended");
    sim.cluster.act(Action::Retry);
    settled(sim)
}

fn failed_restore() -> Run {
    settled(flawed(Flaw::RestoreFails, OnFailure::RollBack))
}

fn blocked_drain() -> Run {
    let mut sim = applying(2, 0, SCHEDULER);
    sim.cluster.act(Action::SpendBudget(true));
    sim.run_for(45)?;
    sim.cluster.act(Action::SpendBudget(false));
    settled(sim)
}

fn closed_gate() -> Run {
    let mut sim = applying(3, 0, SCHEDULER);
    sim.cluster.act(Action::PowerOff(2));
    sim.run_for(30)?;
    sim.cluster.act(Action::EtcdAlarm(true));
    sim.cluster.act(Action::PowerOn(2));
    sim.run_for(30)?;
    sim.cluster.act(Action::EtcdAlarm(false));
    settled(sim)
}

fn power_cut() -> Run {
    let mut sim = applying(3, 0, API_SERVER);
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.act(Action::PowerOff(0));
    sim.run_until(|cluster| cluster.api.is("Stalled"))?;
    sim.cluster.act(Action::PowerOn(0));
    settled(sim)
}

fn edit_and_delete() -> Run {
    let mut sim = applying(2, 0, API_SERVER);
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.apply(specs::parse(SCHEDULER));
    sim.run_until(|cluster| !cluster.hosts[0].is_in_mid_change())?;
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.act(Action::DeleteResource);
    sim.run_for(120)?;
    sim.cluster.apply(specs::parse(SCHEDULER));
    settled(sim)
}
