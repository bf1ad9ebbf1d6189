//! A fault at every step of the control plane's stage.

use kubeturn_api::{Component, DriftPolicy};
use kubeturn_simulator::{Event, Fate, Flaw, Misread, Simulation, Violation, specs};

use crate::{SIZES, at_every_pass, at_every_write};

fn rollout(nodes: usize) -> Simulation {
    let mut sim = Simulation::new(0, nodes);
    sim.cluster.apply(specs::good());
    sim
}

fn rollback(nodes: usize, failing: usize) -> Simulation {
    let mut sim = Simulation::new(0, nodes);
    sim.cluster.hosts[failing].flaw = Some(Flaw::Crashes);
    sim.cluster.apply(specs::bad());
    sim
}

#[test]
fn a_rollout_survives_a_crash_between_any_two_writes() -> Result<(), Violation> {
    SIZES.into_iter().try_for_each(|nodes| at_every_write(rollout(nodes), Fate::Crash, "Ready"))
}

#[test]
fn a_repair_survives_a_crash_between_any_two_writes() -> Result<(), Violation> {
    let (mut sim, mut spec) = (Simulation::new(0, 3), specs::good());
    spec.drift.policy = DriftPolicy::Correct;
    sim.cluster.apply(spec);
    sim.run_for(600)?;
    sim.cluster.hosts[1].edited.insert(Component::Etcd);
    sim.run_until(|cluster| !cluster.api.is("Ready"))?;
    at_every_write(sim, Fate::Crash, "Ready")
}

#[test]
fn a_rollback_survives_a_crash_between_any_two_writes() -> Result<(), Violation> {
    SIZES.into_iter().try_for_each(|nodes| {
        at_every_write(rollback(nodes, 0), Fate::Crash, "Stalled")?;
        at_every_write(rollback(nodes, nodes - 1), Fate::Crash, "Stalled")
    })
}

#[test]
fn any_reply_may_be_lost_and_any_write_delayed() -> Result<(), Violation> {
    // The delay carries a write into the next node's turn.
    [Fate::LostReply, Fate::Delayed(45)].into_iter().try_for_each(|fate| {
        at_every_write(rollout(3), fate, "Ready")?;
        at_every_write(rollback(2, 1), fate, "Stalled")
    })
}

#[test]
fn any_read_may_fail_or_hang_and_any_probe_may_be_wrong() -> Result<(), Violation> {
    [Misread::Forbidden, Misread::Hangs, Misread::SlowServer(0), Misread::SlowServer(1)].into_iter().try_for_each(
        |misread| {
            at_every_pass(rollout(3), misread, "Ready")?;
            at_every_pass(rollback(2, 1), misread, "Stalled")
        },
    )
}

/// One write is held up while a new zone label changes which node is first, and arrives as that node restarts.
fn overtaken(write: usize, ignores_ledger_version: bool) -> Result<(), Violation> {
    let mut sim = rollout(3);
    sim.cluster.api.ignores_ledger_version = ignores_ledger_version;
    sim.faults.planned = Some((write, Fate::Delayed(25)));
    sim.run_until(|cluster| cluster.events().any(|event| matches!(event, Event::Befell(_))))?;
    sim.cluster.hosts[1].zone = "a".into();
    sim.settle()
}

#[test]
fn without_the_ledgers_version_check_two_nodes_are_disturbed() -> Result<(), Violation> {
    let broken: Vec<_> = (0..16).filter_map(|write| Some(overtaken(write, true).err()?.what)).collect();
    assert!(broken.iter().any(|what| what.starts_with("more than one control-plane node is disturbed")), "{broken:?}");
    (0..16).try_for_each(|write| overtaken(write, false))
}
