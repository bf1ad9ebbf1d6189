//! Decisions that are wrong. They are on record so that only a deliberate fix changes them.

use kubeturn_core::addons::Addon;
use kubeturn_simulator::{Action, Fate, Misread, WorkerFlaw, specs};

use crate::addons::NFTABLES;
use crate::control_plane::API_SERVER;
use crate::upkeep::ENCRYPTED;
use crate::waits::WAIT_FOR;
use crate::workers::MAX_PODS;
use crate::{Run, Scenario, applying, running};

pub const SCENARIOS: &[Scenario] =
    &[("hanging-eviction-freezes-everything", hanging_eviction), ("late-probe-is-left", late_probe)];

/// The drain's deadline should pass, and status should say what is wrong.
fn hanging_eviction() -> Run {
    let mut sim = applying(2, 0, API_SERVER);
    sim.faults.evictions_hang = true;
    sim.cluster.say("a webhook on evictions stops answering");
    sim.run_for(900)?;
    Ok(sim)
}

/// The Service should be deleted, although it is made after the change has ended.
fn late_probe() -> Run {
    let mut sim = applying(1, 0, NFTABLES);
    sim.run_until(|cluster| cluster.api.message().contains("trying a new Service"))?;
    sim.faults.planned = Some((sim.writes, Fate::Delayed(120)));
    sim.settle()?;
    let left = sim.cluster.api.addons[&Addon::KubeProxy].probes.services.len();
    sim.cluster.say(&format!("probe Services left: {left}"));
    Ok(sim)
}
