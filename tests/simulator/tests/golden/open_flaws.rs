//! Decisions that are wrong. They are on record so that only a deliberate fix changes them.

use crate::control_plane::API_SERVER;
use crate::{Run, Scenario, applying};

pub const SCENARIOS: &[Scenario] = &[("hanging-eviction-freezes-everything", hanging_eviction)];

/// The drain's deadline should pass, and status should say what is wrong.
fn hanging_eviction() -> Run {
    let mut sim = applying(2, 0, API_SERVER);
    sim.faults.evictions_hang = true;
    sim.cluster.say("a webhook on evictions stops answering");
    sim.run_for(900)?;
    Ok(sim)
}
