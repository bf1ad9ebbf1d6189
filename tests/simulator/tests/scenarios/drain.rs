use kubeturn_api::Task;
use kubeturn_simulator::{Action, Event, specs};

use crate::{Outcome, applying, assert_ready, assert_says, cordoned, count, restarted};

const BLOCKED: &str = "pod shop/web-cp0 cannot be evicted: the disruption budget web";

fn is_eviction(event: &Event) -> bool {
    matches!(event, Event::Evicted(_))
}

#[test]
fn a_single_node_is_cordoned_but_not_drained() -> Outcome {
    let mut sim = applying(1, specs::good());
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!((cordoned(&sim), count(&sim, is_eviction)), (vec!["cp0"], 0));
    Ok(())
}

#[test]
fn evicted_pods_are_steered_away_from_the_nodes_that_are_still_to_be_drained() -> Outcome {
    let mut sim = applying(3, specs::good());
    for (drained, later) in [("cp0", vec!["cp1", "cp2"]), ("cp1", vec!["cp2"]), ("cp2", vec![])] {
        sim.run_until(|cluster| cluster.api.nodes[drained].unschedulable)?;
        let avoided = sim.cluster.api.nodes.values().filter(|node| node.is_avoided && node.name != drained);
        assert_eq!(avoided.map(|node| &node.name).collect::<Vec<_>>(), later);
    }
    sim.settle()?;
    assert!(sim.cluster.api.nodes.values().all(|node| !node.is_avoided));
    Ok(())
}

#[test]
fn a_node_cordoned_beforehand_is_drained_and_stays_cordoned() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.tick()?;
    sim.cluster.act(Action::Cordon(1));
    sim.settle()?;
    assert_eq!((cordoned(&sim), count(&sim, is_eviction)), (vec!["cp0", "cp2"], 3));
    assert!(sim.cluster.api.nodes["cp1"].unschedulable);
    Ok(())
}

#[test]
fn a_budget_that_opens_only_after_the_cordon_lets_the_drain_through() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.cluster.act(Action::SpendBudget(true));
    sim.run_until(|cluster| cluster.api.nodes["cp0"].unschedulable)?;
    sim.run_for(60)?;
    assert_says(&sim, "Reconciling", "DrainBlocked", BLOCKED);
    sim.cluster.act(Action::SpendBudget(false));
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(cordoned(&sim), ["cp0", "cp1", "cp2"]);
    Ok(())
}

#[test]
fn a_blocked_drain_names_the_pod_uncordons_and_tries_again() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.cluster.api.spends_budget_on_cordon = true;
    crate::until_it_says(&mut sim, BLOCKED)?;
    assert!(sim.cluster.api.nodes["cp0"].unschedulable);
    assert_says(&sim, "Reconciling", "DrainBlocked", BLOCKED);
    sim.run_until(|cluster| !cluster.api.nodes["cp0"].unschedulable)?;
    assert_says(&sim, "Reconciling", "DrainBlocked", BLOCKED);
    assert!(restarted(&sim, Task::Apply).is_empty());

    sim.cluster.act(Action::SpendBudget(false));
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(cordoned(&sim), ["cp0", "cp0", "cp1", "cp2"]);
    Ok(())
}

#[test]
fn a_webhook_that_never_answers_blocks_the_drain_and_nothing_else() -> Outcome {
    let mut sim = applying(2, specs::good());
    sim.faults.evictions_hang = true;
    crate::until_it_says(&mut sim, "cannot be evicted: the API gave no answer; will try again")?;
    sim.cluster.act(Action::RenewCertificates);
    sim.run_for(200)?;
    assert_eq!(crate::restarted(&sim, kubeturn_api::Task::Renew).len(), 2);
    sim.faults.evictions_hang = false;
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}
