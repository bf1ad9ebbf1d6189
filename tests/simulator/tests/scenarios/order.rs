use kubeturn_api::{Component, Task};
use kubeturn_simulator::{Action, specs};

use crate::{Outcome, applying, assert_ready, assert_says, restarted};

#[test]
fn followers_go_by_zone_then_the_controllers_node_then_the_leader() -> Outcome {
    let mut sim = applying(5, specs::good());
    for (host, zone) in sim.cluster.hosts.iter_mut().zip(["a", "b", "c", "a", "b"]) {
        host.zone = zone.into();
    }
    sim.run_controllers_on(&["cp0"]);
    sim.cluster.act(Action::Elect(2));
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(restarted(&sim, Task::Apply), ["cp1", "cp4", "cp3", "cp0", "cp2"]);
    Ok(())
}

#[test]
fn the_leader_goes_last_even_if_the_controller_runs_there() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.run_controllers_on(&["cp0"]);
    sim.cluster.act(Action::Elect(0));
    sim.settle()?;
    assert_eq!(restarted(&sim, Task::Apply), ["cp1", "cp2", "cp0"]);
    Ok(())
}

#[test]
fn a_repair_goes_first_and_needs_no_gate() -> Outcome {
    let mut sim = applying(3, specs::setting(&[Component::Scheduler], "mended"));
    sim.cluster.hosts[2].broken.insert(Component::Scheduler);
    sim.cluster.act(Action::PowerOff(0));
    sim.cluster.act(Action::EtcdAlarm(true));
    sim.run_for(120)?;
    assert_eq!(restarted(&sim, Task::Apply), ["cp2"]);
    assert_says(&sim, "Reconciling", "NodeDown", "cp0");
    Ok(())
}
