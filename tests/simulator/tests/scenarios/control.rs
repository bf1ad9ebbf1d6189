use kubeturn_api::{Approval, ClusterConfigSpec, Component, Difference, DrainMode, Duration, NodePhase, Task, Window};
use kubeturn_core::rollout::ClaimStep;
use kubeturn_simulator::{Action, Event, Flaw, Simulation, specs};

use crate::{Outcome, applying, assert_ready, assert_remark, assert_says, cordoned, edit, failing_on, restarted};

fn until_restarts(sim: &mut Simulation, count: usize) -> Outcome {
    sim.run_until(|cluster| cluster.events().filter(|event| matches!(event, Event::Restarting(..))).count() >= count)
}

/// Opens that many minutes from now, for an hour.
fn window(sim: &Simulation, minutes: i64) -> Vec<Window> {
    let start = (sim.cluster.time() + jiff::SignedDuration::from_mins(minutes)).strftime("%R").to_string();
    vec![Window { days: Vec::new(), start, duration: Duration("1h".into()), time_zone: None }]
}

#[test]
fn a_pause_at_any_moment_leaves_no_node_in_mid_change() -> Outcome {
    for moment in (0..150).step_by(3) {
        let mut sim = applying(3, specs::good());
        sim.run_for(moment)?;
        let claim = sim.cluster.api.ledger.claim.as_ref().filter(|claim| claim.step == ClaimStep::Draining);
        let begun = cordoned(&sim).len() + usize::from(claim.is_some_and(|it| !cordoned(&sim).contains(&&*it.node)));
        edit(&mut sim, |spec| spec.rollout.paused = true);
        sim.run_for(400)?;
        assert!(
            sim.cluster.api.ledger.claim.is_none() && sim.cluster.api.nodes.values().all(|node| !node.unschedulable)
        );
        assert_eq!(restarted(&sim, Task::Apply).len(), begun, "paused at {moment}");
        if begun < 3 {
            assert_says(&sim, "Reconciling", "Paused", "rollout.paused");
        } else {
            assert_ready(&sim);
            assert_remark(&sim, "paused");
        }
        edit(&mut sim, |spec| spec.rollout.paused = false);
        sim.settle()?;
        assert_ready(&sim);
    }
    Ok(())
}

#[test]
fn an_approval_is_for_one_revision() -> Outcome {
    let mut sim = applying(3, specs::good());
    edit(&mut sim, |spec| spec.rollout.approval = Approval::Manual);
    sim.run_for(300)?;
    assert_says(&sim, "Reconciling", "AwaitingApproval", "kubeturn approve");
    let plan = sim.cluster.api.status().and_then(|status| status.plan.clone()).expect("no plan");
    assert_eq!((plan.groups.len(), plan.groups[0].count, plan.groups[0].drains), (1, 3, true));
    assert!(plan.outages.is_empty() && cordoned(&sim).is_empty());

    edit(&mut sim, |spec| spec.rollout.approved_revision = plan.revision);
    sim.settle()?;
    assert_ready(&sim);
    assert!(sim.cluster.api.status().is_some_and(|status| status.plan.is_none()));
    edit(&mut sim, |spec| spec.api_server.component.extra_args.clear());
    sim.run_for(300)?;
    assert_says(&sim, "Reconciling", "AwaitingApproval", "");
    assert_eq!(restarted(&sim, Task::Apply).len(), 3);
    Ok(())
}

#[test]
fn a_plan_names_the_outage_that_two_etcd_members_cannot_avoid() -> Outcome {
    let mut sim = applying(2, specs::good());
    edit(&mut sim, |spec| spec.rollout.approval = Approval::Manual);
    sim.run_for(120)?;
    let plan = sim.cluster.api.status().and_then(|status| status.plan.clone()).expect("no plan");
    assert!(plan.outages[0].contains("while etcd restarts"), "{plan:?}");
    Ok(())
}

#[test]
fn a_window_that_closes_lets_the_node_finish_and_opens_by_itself() -> Outcome {
    let mut sim = applying(3, specs::good());
    until_restarts(&mut sim, 1)?;
    let later = window(&sim, 20);
    edit(&mut sim, |spec| spec.rollout.windows = later);
    sim.run_for(900)?;
    assert_says(&sim, "Reconciling", "OutsideWindow", "the next window opens");
    assert_eq!((restarted(&sim, Task::Apply).len(), &sim.cluster.api.ledger.claim), (1, &None));
    sim.run_until(|cluster| cluster.api.is("Ready"))
}

#[test]
fn an_undo_waits_for_no_window_and_no_approval() -> Outcome {
    let mut sim = failing_on(2, Flaw::Crashes);
    until_restarts(&mut sim, 3)?;
    let closed = window(&sim, 600);
    edit(&mut sim, |spec| (spec.rollout.windows, spec.rollout.approval) = (closed, Approval::Manual));
    sim.settle()?;
    assert_says(&sim, "Stalled", "RolledBack", "");
    assert_eq!(restarted(&sim, Task::Undo), ["cp0", "cp1"]);
    Ok(())
}

#[test]
fn an_edit_that_has_to_wait_does_not_end_a_rollback() -> Outcome {
    let mut sim = failing_on(2, Flaw::Crashes);
    sim.run_until(|cluster| cluster.api.reason() == "RollingBack")?;
    let mut next = specs::good();
    next.rollout.approval = Approval::Manual;
    sim.cluster.apply(next);
    sim.run_for(600)?;
    assert_says(&sim, "Reconciling", "AwaitingApproval", "");
    assert_eq!(restarted(&sim, Task::Undo), ["cp0", "cp1"]);
    Ok(())
}

/// Sets the verbosity of the schedulers, and drains no node for it.
fn scheduling(verbosity: &str) -> ClusterConfigSpec {
    let mut spec = specs::setting(&[Component::Scheduler], verbosity);
    spec.rollout.control_plane.drain = DrainMode::Never;
    spec
}

fn updated(sim: &Simulation) -> &str {
    sim.cluster.api.status().and_then(|status| status.nodes.as_ref()).map_or("", |nodes| &nodes.summary)
}

#[test]
fn the_annotations_approve_one_revision_and_pause_between_nodes() -> Outcome {
    let mut sim = applying(2, scheduling("2"));
    edit(&mut sim, |spec| spec.rollout.approval = Approval::Manual);
    sim.run_for(120)?;
    let plan = sim.cluster.api.status().and_then(|status| status.plan.clone()).expect("no plan");
    let [group] = &plan.groups[..] else { panic!("{plan:?}") };
    assert_eq!((&*group.stage, group.nodes.join(" ")), ("control plane", "cp0 cp1".into()));
    assert_eq!(group.restarts, ["kube-scheduler"]);
    assert_eq!(group.changes, [Difference::new("scheduler.v", "2", "unset")]);
    assert!(plan.outages.is_empty());
    assert_eq!(sim.cluster.api.node_states["cp1"].phase, Some(NodePhase::Pending));

    sim.cluster.act(Action::Approve("0123456789ab".into()));
    sim.run_for(120)?;
    assert_says(&sim, "Reconciling", "AwaitingApproval", &plan.revision);
    assert!(cordoned(&sim).is_empty() && restarted(&sim, Task::Apply).is_empty());

    sim.cluster.act(Action::Approve(plan.revision.clone()));
    sim.run_until(|cluster| cluster.api.reason() == "Applying")?;
    sim.cluster.act(Action::Pause(true));
    sim.run_for(300)?;
    assert_says(&sim, "Reconciling", "Paused", "kubeturn resume");
    assert_eq!((restarted(&sim, Task::Apply), updated(&sim)), (vec!["cp0"], "1/2"));
    assert!(sim.cluster.api.nodes.values().all(|node| !node.unschedulable));
    sim.cluster.act(Action::Pause(false));
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!((restarted(&sim, Task::Apply), updated(&sim)), (vec!["cp0", "cp1"], "2/2"));

    // The annotation is still there, and names the revision before.
    edit(&mut sim, |spec| spec.scheduler = scheduling("3").scheduler);
    sim.run_for(300)?;
    assert_says(&sim, "Reconciling", "AwaitingApproval", "");
    assert!(!sim.cluster.api.message().contains(&plan.revision));
    assert_eq!(restarted(&sim, Task::Apply).len(), 2);
    Ok(())
}

#[test]
fn a_change_waits_for_its_window_and_then_for_an_object() -> Outcome {
    let mut sim = applying(2, scheduling("3"));
    // Kolkata's clocks are 330 minutes ahead.
    let [later, open] = [180, -60].map(|minutes| Window {
        duration: Duration("2h".into()),
        time_zone: Some("Asia/Kolkata".into()),
        ..window(&sim, 330 + minutes).remove(0)
    });
    edit(&mut sim, |spec| spec.rollout.windows = vec![later]);
    sim.run_for(300)?;
    assert_says(&sim, "Reconciling", "OutsideWindow", "Asia/Kolkata");

    edit(&mut sim, |spec| (spec.rollout.windows, spec.rollout.wait_for) = (vec![open], vec![specs::awaited()]));
    sim.run_for(300)?;
    assert_says(&sim, "Reconciling", "WaitingFor", "Deployment default/workload does not exist");
    sim.cluster.act(Action::Deploy(1));
    sim.run_for(300)?;
    assert_says(&sim, "Reconciling", "WaitingFor", "has 1 of 2 pods available");
    assert!(cordoned(&sim).is_empty() && restarted(&sim, Task::Apply).is_empty());

    sim.cluster.act(Action::Deploy(2));
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(restarted(&sim, Task::Apply), ["cp0", "cp1"]);
    Ok(())
}
