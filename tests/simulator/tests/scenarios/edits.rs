//! The user changes their mind in mid-rollout.

use kubeturn_api::{ClusterConfigSpec, Component, Outcome as Answer};
use kubeturn_simulator::{Action, Event, Simulation, Violation, specs};

use crate::{Outcome, applying, assert_ready, count};

fn spec(value: &str) -> ClusterConfigSpec {
    specs::setting(&[Component::ApiServer], value)
}

/// The hosts that run this value.
fn having(sim: &Simulation, value: &str) -> Vec<usize> {
    let settings = specs::settings(&spec(value));
    (0..sim.cluster.hosts.len()).filter(|index| sim.cluster.hosts[*index].runs == settings).collect()
}

/// Runs until a host is in mid-change, and returns it. Status must say `Reconciling` all the way.
fn next_in_hand(sim: &mut Simulation) -> Result<usize, Violation> {
    for _ in 0..100 {
        sim.tick()?;
        assert!(sim.cluster.api.is("Reconciling"));
        if let Some(index) = sim.cluster.hosts.iter().position(kubeturn_simulator::Host::is_in_mid_change) {
            return Ok(index);
        }
    }
    Err(sim.violation("no host is changed"))
}

fn times_published(sim: &Simulation, value: &str) -> usize {
    count(
        sim,
        |event| matches!(event, Event::Published(stored) if stored.config["apiServer"]["extraArgs"][0]["value"] == value),
    )
}

#[track_caller]
fn assert_converged(sim: &Simulation, value: &str) {
    assert_ready(sim);
    assert_eq!(having(sim, value), [0, 1, 2]);
    assert_eq!(sim.cluster.api.kubeadm.config["apiServer"]["extraArgs"][0]["value"], value);
    assert!(sim.cluster.api.nodes.values().all(|node| !node.unschedulable));
}

#[test]
fn the_node_in_hand_finishes_with_its_target_and_only_the_last_edit_is_published() -> Outcome {
    let mut sim = applying(3, spec("2"));
    sim.settle()?;
    sim.cluster.apply(spec("3"));
    let host = next_in_hand(&mut sim)?;
    sim.forget_trace();
    sim.cluster.apply(spec("4"));
    sim.tick()?;
    sim.cluster.apply(spec("5"));
    sim.run_until(|cluster| !cluster.hosts[host].is_in_mid_change())?;
    let name = &sim.cluster.hosts[host].name;
    assert_eq!(count(&sim, |event| matches!(event, Event::Reported(node, Answer::Succeeded) if node == name)), 1);
    assert_eq!(having(&sim, "3"), [host]);

    sim.settle()?;
    assert_converged(&sim, "5");
    assert_eq!(["3", "4", "5"].map(|value| times_published(&sim, value)), [0, 0, 1]);
    assert!(sim.cluster.orders().all(|order| order.settings != specs::settings(&spec("4"))));
    Ok(())
}

#[test]
fn deleting_the_resource_finishes_the_node_in_hand_and_begins_no_other() -> Outcome {
    let mut sim = applying(3, spec("2"));
    sim.settle()?;
    sim.cluster.apply(spec("5"));
    let host = next_in_hand(&mut sim)?;
    sim.cluster.act(Action::DeleteResource);
    sim.settle()?;
    assert!(sim.cluster.api.nodes.values().all(|node| !node.unschedulable));
    assert_eq!((having(&sim, "5"), having(&sim, "2").len(), times_published(&sim, "5")), (vec![host], 2, 0));

    sim.cluster.apply(spec("5"));
    sim.settle()?;
    assert_converged(&sim, "5");
    Ok(())
}
