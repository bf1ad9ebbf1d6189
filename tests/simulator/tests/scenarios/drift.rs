use kubeturn_api::{ClusterConfigSpec, Component, DriftPolicy, Task, Version};
use kubeturn_simulator::{Action, Simulation, Violation, specs};

use crate::{Outcome, applying, assert_ready, assert_says, jobs, restarted};

fn spec(policy: DriftPolicy) -> ClusterConfigSpec {
    let mut spec = specs::good();
    spec.drift.policy = policy;
    spec
}

fn settled(policy: DriftPolicy) -> Result<Simulation, Violation> {
    let mut sim = applying(3, spec(policy));
    sim.settle()?;
    Ok(sim)
}

fn edit(sim: &mut Simulation, host: usize) {
    sim.cluster.hosts[host].edited.insert(Component::ApiServer);
}

/// The nodes that restarted after the first rollout.
fn repaired(sim: &Simulation) -> Vec<&str> {
    restarted(sim, Task::Apply).split_off(3)
}

#[test]
fn drift_is_reported_at_once_and_left_alone_until_the_user_asks() -> Outcome {
    let mut sim = settled(DriftPolicy::Report)?;
    edit(&mut sim, 1);
    sim.run_for(20)?;
    assert_says(&sim, "Drifted", "Drifted", "cp1: apiServer.v is unset and should be good");
    sim.settle()?;
    assert!(repaired(&sim).is_empty());
    sim.cluster.act(Action::Retry);
    sim.run_for(10)?;
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(repaired(&sim), ["cp1"]);
    Ok(())
}

#[test]
fn an_edit_that_is_taken_back_clears_the_condition() -> Outcome {
    let mut sim = settled(DriftPolicy::Report)?;
    edit(&mut sim, 1);
    sim.run_for(20)?;
    sim.cluster.hosts[1].edited.clear();
    sim.run_for(20)?;
    assert_ready(&sim);
    Ok(())
}

fn edited_four_times() -> Result<Simulation, Violation> {
    let mut sim = settled(DriftPolicy::Correct)?;
    for _ in 0..4 {
        assert_ready(&sim);
        edit(&mut sim, 0);
        sim.run_for(600)?;
    }
    Ok(sim)
}

#[test]
fn a_retry_repairs_a_field_that_was_given_up() -> Outcome {
    let mut sim = edited_four_times()?;
    assert_says(&sim, "Stalled", "DriftPersists", "apiServer.v is unset and should be good");
    sim.cluster.act(Action::Retry);
    sim.run_for(600)?;
    assert_ready(&sim);
    assert_eq!(repaired(&sim), ["cp0"; 4]);
    Ok(())
}

#[test]
fn a_field_is_repaired_three_times_a_day() -> Outcome {
    let mut sim = edited_four_times()?;
    assert_says(&sim, "Stalled", "DriftPersists", "given up after 3 repairs in a day");
    assert!(sim.cluster.api.is("Drifted"));
    edit(&mut sim, 2);
    sim.run_for(600)?;
    assert_eq!(repaired(&sim), ["cp0", "cp0", "cp0", "cp2"]);
    sim.cluster.now += 24 * 3600;
    sim.run_for(600)?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn an_upgrade_is_waited_out_and_what_it_dropped_is_put_back_whatever_the_policy() -> Outcome {
    // The second is `kubeadm upgrade` to the version that the cluster has.
    for version in ["v1.34.0", "v1.33.0"] {
        let mut sim = settled(DriftPolicy::Report)?;
        for index in 0..3 {
            let now = sim.cluster.now;
            edit(&mut sim, index);
            let host = &mut sim.cluster.hosts[index];
            (host.upgrade, host.versions.images) = (Some((now, true)), Version::read(version).expect("no version"));
            sim.run_for(120)?;
            assert_says(&sim, "Reconciling", "UpgradeInProgress", &format!("kubeadm upgrade is running on cp{index}"));
            assert!(repaired(&sim).is_empty());
            sim.cluster.hosts[index].upgrade = Some((now, false));
        }
        sim.run_for(600)?;
        assert_ready(&sim);
        assert_eq!(repaired(&sim).len(), 3);

        edit(&mut sim, 0);
        sim.run_for(600)?;
        assert_says(&sim, "Drifted", "Drifted", "cp0");
    }
    Ok(())
}

#[test]
fn an_upgrade_that_drops_nothing_restarts_nothing() -> Outcome {
    let mut sim = settled(DriftPolicy::Correct)?;
    sim.cluster.hosts.iter_mut().for_each(|host| host.versions.images = Version::new(1, 34, 0));
    sim.run_for(600)?;
    assert_ready(&sim);
    assert!(repaired(&sim).is_empty());
    Ok(())
}

#[test]
fn a_host_that_joins_again_under_its_old_node_is_new() -> Outcome {
    let mut sim = settled(DriftPolicy::Report)?;
    sim.cluster.act(Action::Rejoin(1));
    sim.run_for(600)?;
    assert_ready(&sim);
    assert_eq!(repaired(&sim), ["cp1"]);
    Ok(())
}

#[test]
fn each_node_is_inspected_once_in_an_interval() -> Outcome {
    let mut sim = settled(DriftPolicy::Report)?;
    let before = jobs(&sim);
    for _ in 0..24 {
        sim.run_for(1800)?;
    }
    assert_eq!(jobs(&sim) - before, 3);
    Ok(())
}

#[test]
fn a_change_that_a_person_took_back_returns_only_when_asked() -> Outcome {
    let mut sim = settled(DriftPolicy::Correct)?;
    edit(&mut sim, 1);
    sim.cluster.hosts[1].is_taken_back = true;
    sim.run_for(600)?;
    assert_says(&sim, "Stalled", "TakenBack", "node restore --last on cp1");
    assert!(repaired(&sim).is_empty());
    sim.cluster.act(Action::Retry);
    sim.run_for(600)?;
    assert_ready(&sim);
    assert_eq!(repaired(&sim), ["cp1"]);
    Ok(())
}
