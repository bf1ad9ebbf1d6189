use kubeturn_api::{ClusterConfigSpec, DrainMode, Task};
use kubeturn_simulator::{Action, Event, specs};

use crate::{Outcome, applying, assert_ready, cordoned, count, jobs, restarted};

fn is_more_than_status(event: &Event) -> bool {
    !matches!(event, Event::Applied(_) | Event::Did(_) | Event::Status(_))
}

#[test]
fn an_empty_first_spec_only_looks_at_the_nodes() -> Outcome {
    let mut sim = applying(3, ClusterConfigSpec::default());
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(sim.cluster.orders().filter(|order| order.task == Task::Inspect).count(), 3);
    assert_eq!(
        (jobs(&sim), cordoned(&sim).len(), count(&sim, |event| matches!(event, Event::Published(_)))),
        (3, 0, 0)
    );
    Ok(())
}

#[test]
fn editing_the_rollout_section_or_deleting_the_resource_starts_nothing() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.settle()?;
    let before = count(&sim, is_more_than_status);
    let mut spec = specs::good();
    spec.rollout.control_plane.drain = DrainMode::Never;
    sim.cluster.apply(spec);
    sim.settle()?;
    assert_ready(&sim);
    sim.cluster.act(Action::DeleteResource);
    sim.settle()?;
    assert_eq!(count(&sim, is_more_than_status), before);
    Ok(())
}

#[test]
fn a_node_that_would_not_change_is_not_cordoned() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.cluster.hosts[1].runs = specs::settings(&specs::good());
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(cordoned(&sim), ["cp0", "cp2"]);
    Ok(())
}

#[test]
fn emptying_the_spec_puts_kubeadm_config_back() -> Outcome {
    let mut sim = applying(3, specs::good());
    let found = sim.cluster.api.kubeadm.config.clone();
    sim.settle()?;
    assert_ne!(sim.cluster.api.kubeadm.config, found);
    sim.cluster.apply(ClusterConfigSpec::default());
    sim.settle()?;
    assert_eq!(sim.cluster.api.kubeadm.config, found);
    assert_eq!(restarted(&sim, Task::Apply).len(), 6);
    Ok(())
}
