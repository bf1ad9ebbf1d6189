use kubeturn_api::{AcceptedRisk, Component, Guard, OnFailure, Task};
use kubeturn_simulator::{Action, Event, Flaw, specs};

use crate::{Outcome, applying, assert_ready, assert_says, cordoned, count, edit, failing_on, jobs, restarted};

#[test]
fn a_failed_rehearsal_touches_no_node() -> Outcome {
    let mut sim = failing_on(2, Flaw::FailsRehearsal);
    sim.settle()?;
    assert_says(&sim, "Stalled", "RehearsalFailed", "cp2: invalid argument");
    assert!(cordoned(&sim).is_empty());
    Ok(())
}

#[test]
fn when_the_last_node_fails_the_others_are_put_back() -> Outcome {
    let mut sim = failing_on(2, Flaw::Crashes);
    sim.settle()?;
    assert_says(&sim, "Stalled", "RolledBack", "cp2: kube-apiserver exited");
    assert_eq!(restarted(&sim, Task::Undo), ["cp0", "cp1"]);
    assert_eq!(count(&sim, |event| matches!(event, Event::Published(_))), 0);
    Ok(())
}

#[test]
fn a_failure_is_tried_again_only_when_asked() -> Outcome {
    let mut sim = failing_on(0, Flaw::Crashes);
    sim.settle()?;
    let before = jobs(&sim);
    sim.cluster.hosts[0].flaw = None;
    let mut spec = specs::bad();
    spec.rollout.drain.force = true;
    sim.cluster.apply(spec);
    sim.settle()?;
    assert_eq!(jobs(&sim), before);

    sim.cluster.act(Action::Retry);
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn accepting_the_risk_tries_a_refused_change_again() -> Outcome {
    let mut sim = failing_on(1, Flaw::Guarded);
    sim.settle()?;
    assert_says(&sim, "Stalled", "Refused", "apiServer.v");
    let mut spec = specs::bad();
    spec.accept_risks.push(AcceptedRisk { guard: Guard::DropsDefault, field: "apiServer.v".into() });
    sim.cluster.apply(spec);
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn a_retry_does_not_skip_a_node_that_the_cluster_never_saw_healthy() -> Outcome {
    let mut sim = failing_on(2, Flaw::Unreachable);
    sim.run_until(|cluster| cluster.api.reason() == "Settling" && cluster.api.message().starts_with("cp2"))?;
    sim.cluster.act(Action::Retry);
    sim.settle()?;
    assert_says(&sim, "Stalled", "NodeUnhealthy", "cp2");
    Ok(())
}

#[test]
fn a_change_that_keeps_being_interrupted_is_given_up() -> Outcome {
    let mut sim = applying(3, specs::good());
    for _ in 0..3 {
        sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
        sim.cluster.act(Action::KillUnit(0));
        sim.run_until(|cluster| !cluster.hosts[0].is_in_mid_change())?;
    }
    sim.settle()?;
    assert_says(&sim, "Stalled", "Interrupted", "kubeturn.dev/retry");
    Ok(())
}

#[test]
fn a_node_that_is_slow_to_settle_still_rests_after_an_interruption() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.act(Action::KillUnit(0));
    sim.cluster.hosts[0].broken.insert(Component::Scheduler);
    sim.run_until(|cluster| cluster.api.reason() == "Settling")?;
    sim.run_for(60)?;
    sim.cluster.hosts[0].broken.clear();
    sim.run_for(20)?;
    assert_says(&sim, "Reconciling", "Interrupted", "cp0: the host unit was stopped in mid-change");
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn a_failed_restore_stops_everything_until_the_node_recovers() -> Outcome {
    let mut sim = failing_on(2, Flaw::RestoreFails);
    sim.run_until(|cluster| cluster.api.is("Stalled"))?;
    assert_says(&sim, "Stalled", "RestoreFailed", "node restore");
    assert!(restarted(&sim, Task::Undo).is_empty());
    sim.settle()?;
    assert_says(&sim, "Stalled", "RolledBack", "cp2");
    Ok(())
}

#[test]
fn removing_a_node_whose_restore_failed_does_not_resume_the_change() -> Outcome {
    let mut sim = failing_on(1, Flaw::RestoreFails);
    sim.run_until(|cluster| cluster.api.is("Stalled"))?;
    sim.cluster.act(Action::Remove(1));
    sim.settle()?;
    assert_says(&sim, "Stalled", "RestoreFailed", "cp1");
    assert_eq!(restarted(&sim, Task::Apply), ["cp0", "cp1"]);
    Ok(())
}

#[test]
fn a_spec_that_turns_invalid_does_not_stop_the_rollback() -> Outcome {
    let mut sim = failing_on(2, Flaw::Crashes);
    sim.run_until(|cluster| cluster.api.ledger.rollout.failure.is_some())?;
    let mut invalid = specs::bad();
    invalid.rollout.node_timeout = Some(kubeturn_api::Duration("1s".into()));
    sim.cluster.apply(invalid);
    sim.settle()?;
    assert_eq!(restarted(&sim, Task::Undo), ["cp0", "cp1"]);
    assert_says(&sim, "Stalled", "InvalidSpec", "rollout.nodeTimeout");
    Ok(())
}

#[test]
fn halt_keeps_two_nodes_changed_and_lifting_it_leaves_no_trace() -> Outcome {
    let mut sim = failing_on(2, Flaw::Crashes);
    let found = sim.cluster.configuration();
    edit(&mut sim, |spec| spec.rollout.on_failure = OnFailure::Halt);
    sim.settle()?;
    for words in ["cp2: kube-apiserver exited", "onFailure is Halt: cp0, cp1"] {
        assert_says(&sim, "Stalled", "RolledBack", words);
    }
    let changed = sim.cluster.hosts.iter().map(|host| host.runs == specs::settings(&specs::bad()));
    assert_eq!(changed.collect::<Vec<_>>(), [true, true, false]);
    assert!(restarted(&sim, Task::Undo).is_empty());

    edit(&mut sim, |spec| spec.rollout.on_failure = OnFailure::RollBack);
    sim.settle()?;
    assert_says(&sim, "Stalled", "RolledBack", "cp2: kube-apiserver exited");
    assert_eq!(restarted(&sim, Task::Undo), ["cp0", "cp1"]);
    assert_eq!(sim.cluster.configuration(), found);
    assert_eq!(cordoned(&sim), ["cp0", "cp1", "cp2", "cp0", "cp1"], "three changes and two undos");
    assert!(sim.cluster.api.nodes.values().all(|node| !node.unschedulable));
    assert_eq!(count(&sim, |event| matches!(event, Event::Published(_))), 0);
    Ok(())
}

#[test]
fn a_retry_after_a_halt_changes_only_the_node_that_failed() -> Outcome {
    let mut sim = failing_on(2, Flaw::Crashes);
    edit(&mut sim, |spec| spec.rollout.on_failure = OnFailure::Halt);
    sim.settle()?;
    sim.cluster.hosts[2].flaw = None;
    sim.cluster.act(Action::Retry);
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(restarted(&sim, Task::Apply), ["cp0", "cp1", "cp2", "cp2"]);
    assert!(restarted(&sim, Task::Undo).is_empty());
    Ok(())
}

#[test]
fn a_retry_rehearses_again_and_history_has_each_try() -> Outcome {
    let mut sim = applying(2, specs::good());
    sim.settle()?;
    sim.cluster.hosts[0].flaw = Some(Flaw::FailsRehearsal);
    sim.cluster.apply(specs::bad());
    sim.settle()?;
    sim.cluster.act(Action::Retry);
    sim.run_until(|cluster| cluster.api.reason() == "Rehearsing")?;
    sim.settle()?;
    assert_says(&sim, "Stalled", "RehearsalFailed", "invalid argument");
    let history = sim.cluster.api.status().into_iter().flat_map(|status| &status.history);
    let outcomes: Vec<_> = history.map(|entry| &entry.outcome).collect();
    assert_eq!(outcomes, ["RehearsalFailed", "RehearsalFailed", "Applied"]);
    Ok(())
}

#[test]
fn an_undo_that_would_restart_more_than_the_change_did_waits_for_the_gate() -> Outcome {
    let mut sim = applying(3, specs::setting(&[Component::Scheduler], specs::BAD));
    sim.cluster.hosts[1].flaw = Some(Flaw::Crashes);
    sim.run_until(|cluster| cluster.api.ledger.rollout.failure.is_some())?;
    sim.run_until(|cluster| cluster.api.ledger.claim.as_ref().is_some_and(|claim| claim.task == Task::Undo))?;
    sim.cluster.hosts[0].edited.insert(Component::ApiServer);
    sim.cluster.hosts[1..].iter_mut().for_each(|host| host.broken = [Component::ApiServer].into());
    sim.run_for(300)?;
    assert!(restarted(&sim, Task::Undo).is_empty());
    assert_says(&sim, "Reconciling", "RollingBack", "cp0 waits: no other API server is healthy");
    sim.cluster.hosts.iter_mut().for_each(|host| host.broken.clear());
    sim.settle()?;
    assert_eq!(restarted(&sim, Task::Undo), ["cp0"]);
    Ok(())
}
