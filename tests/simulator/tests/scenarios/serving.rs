use kubeturn_api::{Approval, ClusterConfigSpec, Task};
use kubeturn_core::certificates::serving::sets_flag;
use kubeturn_core::serving_requests::{Content, Request};
use kubeturn_simulator::{Action, Cluster, Flaw, Simulation, WorkerAction, specs};

use crate::{Outcome, assert_ready, assert_remark, assert_says, linger, restarted};

fn on() -> ClusterConfigSpec {
    specs::parse("certificates: {kubeletServing: true}")
}

fn servers_that_verify(cluster: &Cluster) -> usize {
    cluster.hosts.iter().filter(|host| sets_flag(&host.runs)).count()
}

fn all_kubelets_ask(cluster: &Cluster) -> bool {
    cluster.hosts.iter().all(|host| host.runs.kubelet.config.get("serverTLSBootstrap") == Some(&true.into()))
        && cluster.workers.values().all(|worker| worker.kubelet().contains_key("serverTLSBootstrap"))
}

/// Runs for this many seconds, and checks at each that no server distrusts a kubelet.
fn run_safely(sim: &mut Simulation, seconds: i64) -> Outcome {
    for _ in 0..seconds {
        sim.run_for(1)?;
        let is_safe = servers_that_verify(&sim.cluster) == 0 || all_kubelets_ask(&sim.cluster);
        assert!(is_safe, "{:?}", sim.violation("a server verifies a kubelet that is self-signed"));
    }
    Ok(())
}

#[test]
fn no_server_verifies_a_self_signed_kubelet_whenever_the_user_changes_their_mind() -> Outcome {
    for seconds in (0..200).step_by(9) {
        let mut sim = Simulation::new(0, 3).with_workers(2);
        for (spec, lasts) in [(on(), seconds), (ClusterConfigSpec::default(), seconds / 2), (on(), 300)] {
            sim.cluster.apply(spec);
            run_safely(&mut sim, lasts)?;
        }
        assert_ready(&sim);
        assert_eq!(servers_that_verify(&sim.cluster), 3);
        sim.cluster.apply(ClusterConfigSpec::default());
        run_safely(&mut sim, 300)?;
        assert_ready(&sim);
        assert!(sim.cluster.workers.values().all(|worker| worker.kubelet().is_empty()));
    }
    Ok(())
}

#[test]
fn one_approval_and_one_line_of_history_cover_both_steps_and_a_worker_that_is_down_holds_up_the_second() -> Outcome {
    let mut sim = Simulation::new(0, 3).with_workers(2);
    let mut spec = on();
    spec.rollout.approval = Approval::Manual;
    spec.rollout.workers = specs::parse("rollout: {workers: {maxUnavailable: 2}}").rollout.workers;
    sim.cluster.act_on("w1", WorkerAction::PowerOff);
    sim.cluster.apply(spec);
    assert_eq!(linger(&mut sim)?, "AwaitingApproval");
    let status = sim.cluster.api.status().unwrap().clone();
    let (goal, plan) = (status.target_revision.unwrap(), status.plan.unwrap());
    assert!(plan.revision == goal && plan.groups.iter().any(|group| group.restarts == ["kube-apiserver"]));

    sim.cluster.act(Action::Approve(goal.clone()));
    linger(&mut sim)?;
    assert_says(&sim, "Reconciling", "NodeDown", "w1");
    assert_eq!(servers_that_verify(&sim.cluster), 0);
    sim.cluster.act_on("w1", WorkerAction::PowerOn);
    run_safely(&mut sim, 300)?;
    assert_ready(&sim);
    let history = &sim.cluster.api.status().unwrap().history;
    assert_eq!(history.iter().map(|entry| &entry.revision).collect::<Vec<_>>(), [&goal]);
    Ok(())
}

#[test]
fn a_request_is_told_of_while_the_field_is_off_and_approved_once_it_is_on() -> Outcome {
    let mut sim = Simulation::new(0, 1).with_workers(2);
    sim.cluster.apply(ClusterConfigSpec::default());
    let created = sim.cluster.time();
    let request = |name: &str| Request {
        name: format!("for-{name}"),
        resource_version: String::new(),
        created,
        user: "system:node:w0".into(),
        groups: vec!["system:nodes".into()],
        usages: vec!["server auth".into()],
        content: Ok(Content { common_name: "system:node:w0".into(), names: [name.into()].into() }),
    };
    sim.cluster.api.requests = vec![request("w0"), request("w1")];
    sim.run_for(20)?;
    assert_remark(&sim, "for-w0 of w0, for-w1 of w0. With certificates.kubeletServing: true");
    assert_eq!(sim.cluster.api.requests.len(), 2);

    sim.cluster.apply(on());
    sim.run_for(300)?;
    assert_eq!(sim.cluster.api.requests, [request("w1")]);
    assert_remark(&sim, "w0 asks for w1, which belongs to the Node w1");
    Ok(())
}

#[test]
fn a_change_that_fails_after_a_half_step_is_undone_once() -> Outcome {
    let mut sim = Simulation::new(0, 3).with_workers(1);
    sim.cluster.act_on("w0", WorkerAction::PowerOff);
    sim.cluster.hosts[1].flaw = Some(Flaw::Crashes);
    sim.cluster.apply(on());
    assert_eq!(linger(&mut sim)?, "NodeDown");
    sim.cluster.apply(specs::bad());
    assert_eq!((linger(&mut sim)?, restarted(&sim, Task::Undo)), ("RolledBack".into(), vec!["cp0"]));
    Ok(())
}

#[test]
fn a_spec_that_follows_a_failed_second_step_reaches_the_workers_before_any_server_verifies() -> Outcome {
    let mut sim = Simulation::new(0, 1).with_workers(1);
    sim.cluster.apply(ClusterConfigSpec { certificates: on().certificates, ..specs::bad() });
    for _ in 0..300 {
        sim.run_for(1)?;
        if all_kubelets_ask(&sim.cluster) {
            sim.cluster.hosts[0].flaw = Some(Flaw::FailsRehearsal);
        }
    }
    assert_eq!(linger(&mut sim)?, "RehearsalFailed");

    sim.cluster.apply(specs::parse("{certificates: {kubeletServing: true}, kubelet: {config: {maxPods: 90}}}"));
    for _ in 0..300 {
        sim.run_for(1)?;
        assert!(servers_that_verify(&sim.cluster) == 0 || sim.cluster.workers["w0"].kubelet().contains_key("maxPods"));
    }
    assert_ready(&sim);
    assert_eq!(servers_that_verify(&sim.cluster), 1);
    Ok(())
}
