//! Replacing CAs, the service-account key and the endpoint.

use kubeturn_api::{Approval, ClusterConfigSpec, Subject, Task};
use kubeturn_simulator::{Action, Material, Simulation, Violation, WorkerAction, specs};

use crate::{Outcome, assert_ready, assert_says, edit, linger, restarted};

fn waiting(subject: Subject) -> Result<Simulation, Violation> {
    let mut sim = Simulation::new(0, 3).with_workers(2);
    sim.cluster.apply(specs::rotating(subject, 1));
    sim.run_until(|cluster| cluster.api.reason() == "AwaitingApproval")?;
    Ok(sim)
}

fn trusted(sim: &Simulation, subject: Subject) -> usize {
    sim.cluster.hosts[0].material.of[&subject].trusted.len()
}

#[test]
fn nothing_is_dropped_until_this_very_wait_is_approved() -> Outcome {
    let mut sim = waiting(Subject::ServiceAccountKey)?;
    let words = "the change of the service-account key is in phase 5 of 7: wait for approval";
    assert_says(&sim, "Reconciling", "AwaitingApproval", words);
    sim.cluster.act(Action::Approve(sim.cluster.api.ledger.applied.id.clone()));
    sim.run_for(3000)?;
    assert_eq!(trusted(&sim, Subject::ServiceAccountKey), 2);

    sim.cluster.approves = true;
    sim.settle()?;
    assert_ready(&sim);
    sim.cluster.approves = false;
    sim.cluster.apply(specs::rotating(Subject::ServiceAccountKey, 2));
    sim.run_for(3000)?;
    assert_eq!(trusted(&sim, Subject::ServiceAccountKey), 2);
    Ok(())
}

#[test]
fn a_worker_that_is_down_holds_it_up_and_is_named() -> Outcome {
    let mut sim = Simulation::new(0, 3).with_workers(2);
    sim.cluster.approves = true;
    sim.cluster.act_on("w1", WorkerAction::PowerOff);
    sim.cluster.apply(specs::rotating(Subject::ClusterCa, 1));
    linger(&mut sim)?;
    assert_says(
        &sim,
        "Reconciling",
        "NodeDown",
        "w1; the change of the cluster CA is in phase 3 of 8: trust both keys",
    );
    sim.cluster.act_on("w1", WorkerAction::PowerOn);
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn a_node_that_loses_the_phase_during_the_wait_gets_it_again() -> Outcome {
    let mut sim = waiting(Subject::ClusterCa)?;
    // As if restored from a backup.
    let first = Material::default().of[&Subject::ClusterCa].used.clone();
    sim.cluster.hosts[1].material.of.get_mut(&Subject::ClusterCa).unwrap().used = first;
    sim.cluster.hosts[1].material.private_keys.clear();
    sim.forget_trace();
    sim.cluster.approves = true;
    sim.settle()?;
    assert_eq!(restarted(&sim, Task::Apply)[0], "cp1");
    Ok(())
}

#[test]
fn a_lower_version_and_a_former_endpoint_start_nothing() -> Outcome {
    let mut sim = Simulation::new(0, 3).with_workers(1);
    sim.cluster.approves = true;
    for spec in [(Subject::EtcdCa, 2), (Subject::Endpoint, 1), (Subject::Endpoint, 2)] {
        sim.cluster.apply(specs::rotating(spec.0, spec.1));
        sim.settle()?;
    }
    sim.forget_trace();
    for spec in [specs::rotating(Subject::EtcdCa, 1), ClusterConfigSpec::default(), specs::rotating(Subject::EtcdCa, 2)]
    {
        sim.cluster.apply(spec);
        sim.settle()?;
        assert_ready(&sim);
    }
    sim.cluster.apply(specs::rotating(Subject::Endpoint, 1));
    sim.settle()?;
    assert_says(&sim, "Stalled", "Refused", "api1.example:6443, which the cluster has left for api2.example:6443");
    assert!(restarted(&sim, Task::Apply).is_empty());

    edit(&mut sim, |spec| {
        spec.accept_risks =
            specs::parse("acceptRisks: [{guard: FormerEndpoint, field: controlPlaneEndpoint}]").accept_risks;
    });
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn the_plan_lists_each_phase_and_what_restarts_in_it() -> Outcome {
    let mut sim = Simulation::new(0, 3);
    let mut spec = specs::rotating(Subject::EtcdCa, 1);
    spec.rollout.approval = Approval::Manual;
    sim.cluster.apply(spec);
    linger(&mut sim)?;
    let plan = sim.cluster.api.status().unwrap().plan.clone().unwrap();
    let lines: Vec<_> =
        plan.groups.iter().map(|group| format!("{}; {}", group.stage, group.restarts.join(" "))).collect();
    let expected = [
        "etcd CA, phase 1 of 6: make the new key; ",
        "etcd CA, phase 2 of 6: trust both keys; etcd kube-apiserver",
        "etcd CA, phase 3 of 6: sign with the new key; etcd kube-apiserver",
        "etcd CA, phase 4 of 6: wait for approval; ",
        "etcd CA, phase 5 of 6: stop trusting the old key; etcd kube-apiserver",
        "etcd CA, phase 6 of 6: delete the old key; ",
    ];
    assert_eq!(lines, expected);
    assert_eq!(plan.groups[4].changes[0].field, "the point of no return");

    sim.cluster.act(Action::Approve(plan.revision));
    sim.cluster.approves = true;
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn encryption_and_a_rotation_take_turns() -> Outcome {
    let mut sim = Simulation::new(0, 3);
    sim.cluster.approves = true;
    sim.cluster.apply(ClusterConfigSpec {
        secrets_encryption: specs::encrypted(1).secrets_encryption,
        ..specs::rotating(Subject::EtcdCa, 1)
    });
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn a_key_of_the_users_own_is_not_taken_for_the_old_one_after_the_ledger_is_lost() -> Outcome {
    let mut sim = waiting(Subject::EtcdCa)?;
    sim.cluster.approves = true;
    sim.settle()?;
    sim.cluster.act(Action::DeleteResource);
    sim.cluster.act(Action::DeleteLedger);
    for host in &mut sim.cluster.hosts {
        host.material.of.get_mut(&Subject::EtcdCa).unwrap().trusted.insert("own".into());
    }
    sim.forget_trace();
    sim.cluster.apply(specs::rotating(Subject::EtcdCa, 1));
    sim.settle()?;
    assert_eq!((trusted(&sim, Subject::EtcdCa), restarted(&sim, Task::Apply)), (2, vec![]));
    Ok(())
}

#[test]
fn the_old_ca_leaves_the_clusters_objects_although_a_worker_is_down() -> Outcome {
    let mut sim = waiting(Subject::ClusterCa)?;
    sim.cluster.act_on("w1", WorkerAction::PowerOff);
    sim.cluster.approves = true;
    sim.run_for(1000)?;
    assert_says(&sim, "Reconciling", "NodeDown", "phase 7 of 8");
    sim.cluster.act_on("w2", WorkerAction::Join);
    assert_eq!(sim.cluster.worker("w2").material.of[&Subject::ClusterCa].trusted.len(), 1);
    Ok(())
}

#[test]
fn a_new_ca_is_abandoned_on_a_cluster_that_resolves_no_outside_names() -> Outcome {
    let mut sim = waiting(Subject::ClusterCa)?;
    sim.cluster.is_offline = true;
    sim.cluster.apply(ClusterConfigSpec::default());
    sim.run_until(|cluster| cluster.api.reason() != "AwaitingApproval")?;
    sim.cluster.approves = true;
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(trusted(&sim, Subject::ClusterCa), 1);
    Ok(())
}
