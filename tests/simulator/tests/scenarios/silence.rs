use kubeturn_api::Task;
use kubeturn_simulator::{Action, Simulation, Violation, specs};

use crate::{Outcome, applying, assert_ready, assert_says, cordoned, restarted};

/// `cp0` loses power in mid-change. An annotation left from earlier must not release it.
fn silenced() -> Result<Simulation, Violation> {
    let mut sim = applying(3, specs::good());
    sim.cluster.act(Action::ReleaseClaim);
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.act(Action::PowerOff(0));
    sim.run_until(|cluster| cluster.api.is("Stalled"))?;
    assert_says(&sim, "Stalled", "NodeSilent", "kubeturn.dev/release-claim");
    assert_eq!(cordoned(&sim), ["cp0"]);
    Ok(sim)
}

#[test]
fn a_silent_node_that_returns_is_tried_again() -> Outcome {
    let mut sim = silenced()?;
    sim.cluster.act(Action::PowerOn(0));
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(restarted(&sim, Task::Apply), ["cp0", "cp0", "cp1", "cp2"]);
    Ok(())
}

#[test]
fn the_annotation_releases_the_claim_but_does_not_open_the_gate() -> Outcome {
    let mut sim = silenced()?;
    sim.cluster.act(Action::ReleaseClaim);
    sim.run_for(60)?;
    assert!(sim.cluster.api.ledger.claim.is_none() && !sim.cluster.api.nodes["cp0"].unschedulable);
    assert_says(&sim, "Reconciling", "NodeDown", "cp0");
    sim.cluster.act(Action::PowerOn(0));
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn the_claim_ends_only_when_both_the_node_and_its_member_are_gone() -> Outcome {
    let mut sim = silenced()?;
    sim.cluster.act(Action::DeleteNode(0));
    sim.run_for(300)?;
    assert_says(&sim, "Stalled", "NodeSilent", "cp0");
    sim.cluster.act(Action::Remove(0));
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn a_short_timeout_still_leaves_a_node_its_time_to_prove_the_change() -> Outcome {
    let mut spec = specs::good();
    spec.rollout.node_timeout = Some(kubeturn_api::Duration("30s".into()));
    let mut sim = applying(3, spec);
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.act(Action::PowerOff(0));
    // 150 s for the proofs and 30 s for the restore, each with `minReady`, and two minutes.
    sim.run_for(290)?;
    assert!(sim.cluster.api.is("Reconciling"));
    sim.run_for(40)?;
    assert_says(&sim, "Stalled", "NodeSilent", "cp0");
    Ok(())
}
