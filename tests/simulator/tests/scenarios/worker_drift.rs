//! Workers and kubeadm's ConfigMaps, changed by other means.

use kubeturn_api::{DriftPolicy, Task};
use kubeturn_simulator::{Simulation, Violation, WorkerAction};

use crate::workers::{apply, having, published, tasks, with_workers};
use crate::{Outcome, edit, linger};

fn rolled_out(workers: usize, drift: &str) -> Result<Simulation, Violation> {
    let mut sim = with_workers(workers);
    let settings = "kubelet: {config: {maxPods: 150}}\nscheduler: {extraArgs: [{name: v, value: '2'}]}";
    apply(&mut sim, &format!("{settings}\ndrift: {{{drift}}}"));
    assert_eq!(linger(&mut sim)?, "UpToDate");
    Ok(sim)
}

#[test]
fn workers_are_inspected_in_turn_and_only_a_drifted_one_is_repaired() -> Outcome {
    let mut sim = rolled_out(4, "interval: 10m")?;
    sim.cluster.act_on("w2", WorkerAction::EditMaxPods(90));
    assert_eq!(linger(&mut sim)?, "Drifted");
    assert!(sim.cluster.api.message().starts_with("w2: kubelet.config.maxPods is 90 and should be 150"));
    let counts: Vec<_> = sim.cluster.workers.values().map(|worker| worker.inspections).collect();
    assert!(counts.iter().all(|count| (5..=7).contains(count)), "{counts:?}");

    edit(&mut sim, |spec| spec.drift.policy = DriftPolicy::Correct);
    assert_eq!(linger(&mut sim)?, "UpToDate");
    assert_eq!(sim.cluster.workers.values().map(|worker| worker.writes).collect::<Vec<_>>(), [1, 1, 2, 1]);
    Ok(())
}

#[test]
fn a_worker_that_keeps_drifting_is_given_up() -> Outcome {
    let mut sim = rolled_out(2, "interval: 5m, policy: Correct")?;
    for expected in ["UpToDate", "UpToDate", "UpToDate", "DriftPersists"] {
        sim.cluster.act_on("w0", WorkerAction::EditMaxPods(90));
        assert_eq!(linger(&mut sim)?, expected);
    }
    Ok(())
}

#[test]
fn a_worker_that_the_spec_has_nothing_for_only_lists_its_certificates() -> Outcome {
    let mut sim = with_workers(2);
    apply(&mut sim, "drift: {interval: 1m}");
    linger(&mut sim)?;
    assert_eq!(tasks(&sim).len(), 2);
    assert!(sim.cluster.workers.values().all(|worker| worker.inspections == 0));
    Ok(())
}

#[test]
fn another_machine_under_the_same_node_is_new() -> Outcome {
    let mut sim = with_workers(2);
    apply(&mut sim, "kubelet: {config: {maxPods: 150}}");
    sim.settle()?;
    sim.cluster.act_on("w1", WorkerAction::ReplaceMachine);
    assert_eq!(having(&sim, 150), ["w0"]);
    sim.run_for(100)?;
    assert_eq!(having(&sim, 150), ["w0", "w1"]);
    Ok(())
}

#[test]
fn kubeadms_config_maps_are_compared_on_every_pass() -> Outcome {
    for (policy, reason) in [("Report", "Drifted"), ("Correct", "UpToDate")] {
        let mut sim = rolled_out(1, &format!("policy: {policy}"))?;
        let applied = sim.cluster.configuration();
        sim.cluster.api.edit_kubeadm_config(|config| config["scheduler"]["extraArgs"][0]["value"] = "4".into());
        sim.cluster.api.edit_kubelet_config(|config| config["maxPods"] = 90.into());
        sim.tick()?;
        for words in [
            r#"kubeadm-config: scheduler.extraArgs[v] is "4" and should be "2""#,
            "kubelet-config: kubelet.config.maxPods is 90 and should be 150",
        ] {
            assert!(sim.cluster.api.message().contains(words), "{}", sim.cluster.api.message());
        }
        assert_eq!(linger(&mut sim)?, reason);
        assert_eq!(sim.cluster.configuration() == applied, policy == "Correct");
    }
    Ok(())
}

#[test]
fn a_worker_whose_join_began_before_a_field_left_is_told_of_it() -> Outcome {
    let mut sim = rolled_out(1, "")?;
    apply(&mut sim, "{}");
    sim.run_for(200)?;
    assert!(published(&sim)["maxPods"].is_null());
    sim.run_for(300)?;
    sim.cluster.act_on("late", WorkerAction::Join);
    sim.settle()?;
    let order = sim.cluster.orders().find(|order| order.node == "late" && order.task == Task::Apply).unwrap();
    assert_eq!(order.published[0].values, [150]);
    assert!(sim.cluster.api.ledger.workers.published.is_empty());
    Ok(())
}
