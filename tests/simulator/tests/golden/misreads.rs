//! Reads that fail, and probes that give a wrong answer once.

use kubeturn_simulator::Misread;

use crate::addons::UPSTREAMS;
use crate::control_plane::API_SERVER;
use crate::{Run, Scenario, applying, settled};

pub const SCENARIOS: &[Scenario] =
    &[("failed-reads", failed_reads), ("slow-server-beside", slow_server_beside), ("lost-queries", lost_queries)];

fn failed_reads() -> Run {
    let mut sim = applying(2, 0, API_SERVER);
    for misread in [Misread::Fails, Misread::Forbidden, Misread::TimesOut, Misread::Hangs] {
        sim.run_for(10)?;
        sim.misread_next_reconcile(misread);
    }
    settled(sim)
}

/// Another server seems down just as the drained node is about to restart.
fn slow_server_beside() -> Run {
    let mut sim = applying(3, 0, API_SERVER);
    sim.run_until(|cluster| cluster.api.nodes["cp0"].unschedulable)?;
    sim.misread_next_reconcile(Misread::SlowServer(1));
    settled(sim)
}

fn lost_queries() -> Run {
    let mut sim = applying(1, 2, UPSTREAMS);
    for moment in ["is being queried", "1 of 3 new pods answer"] {
        sim.run_until(|cluster| cluster.api.message().contains(moment))?;
        sim.misread_next_reconcile(Misread::LostQueries);
    }
    settled(sim)
}
