//! Kubelets that restart, and the other reasons to inspect a worker out of turn.

use kubeturn_api::{DRIFTED, Task};
use kubeturn_core::rollout::JobState;
use kubeturn_simulator::{Action, Simulation, Violation, WorkerAction, WorkerFlaw};

use crate::workers::{apply, having, tasks, with_workers};
use crate::{Outcome, assert_ready, assert_remark, jobs, settle};

const DRIFT: &str = "w1: kubelet.config.maxPods is 90 and should be 150";

fn rolled_out(workers: usize) -> Result<Simulation, Violation> {
    let mut sim = with_workers(workers);
    apply(&mut sim, "{kubelet: {config: {maxPods: 150}}, rollout: {workers: {maxUnavailable: 100%}}}");
    assert_eq!(settle(&mut sim)?, "UpToDate");
    assert!(!tasks(&sim).contains(&Task::Inspect), "kubeturn's own restart brought an inspection");
    sim.forget_trace();
    Ok(sim)
}

fn restart(sim: &mut Simulation, node: &str) {
    sim.cluster.act(Action::RestartKubelet(node.into()));
}

fn inspections(sim: &Simulation) -> Vec<u32> {
    sim.cluster.workers.values().map(|worker| worker.inspections).collect()
}

#[test]
fn a_worker_whose_kubelet_restarts_is_inspected_within_a_minute() -> Outcome {
    let mut sim = rolled_out(3)?;
    sim.cluster.act_on("w1", WorkerAction::EditMaxPods(90));
    restart(&mut sim, "w1");
    sim.run_for(60)?;
    assert!(sim.cluster.api.message().starts_with(DRIFT), "{}", sim.cluster.api.message());
    assert_eq!((settle(&mut sim)?, inspections(&sim)), ("Drifted".into(), vec![0, 1, 0]));
    Ok(())
}

#[test]
fn so_is_a_control_plane_node() -> Outcome {
    let mut sim = rolled_out(1)?;
    restart(&mut sim, "cp0");
    sim.run_for(60)?;
    sim.settle()?;
    assert_eq!(sim.cluster.orders().map(|o| (&*o.node, o.compare.is_some())).collect::<Vec<_>>(), [("cp0", true)]);
    Ok(())
}

#[test]
fn a_node_that_flaps_gets_no_job() -> Outcome {
    let mut sim = rolled_out(1)?;
    for _ in 0..20 {
        sim.cluster.act(Action::Flap("cp0".into()));
        sim.cluster.act(Action::Flap("w0".into()));
        sim.run_for(20)?;
    }
    assert_eq!(jobs(&sim), 0);
    Ok(())
}

#[test]
fn a_kubelet_that_restarts_again_and_again_gets_few_jobs_and_its_last_start_counts() -> Outcome {
    for (node, flaw, most) in [("w1", None, 12), ("cp0", None, 12), ("w1", Some(WorkerFlaw::Mute), 4)] {
        let mut sim = rolled_out(2)?;
        sim.cluster.worker("w1").flaw = flaw;
        for _ in 0..180 {
            restart(&mut sim, node);
            sim.run_for(20)?;
        }
        assert!((1..=most).contains(&jobs(&sim)), "{node} got {} Jobs in an hour", jobs(&sim));
        if flaw.is_some() {
            assert_ready(&sim);
            assert_remark(&sim, "may have drifted: w1");
        }
        sim.cluster.worker("w1").flaw = None;
        sim.cluster.act_on("w1", WorkerAction::EditMaxPods(90));
        restart(&mut sim, "w1");
        sim.run_for(960)?;
        assert_eq!(sim.cluster.api.reason(), "Drifted");
    }
    Ok(())
}

#[test]
fn when_every_kubelet_restarts_twenty_are_inspected_at_a_time() -> Outcome {
    let mut sim = rolled_out(50)?;
    sim.cluster.workers.clone().keys().for_each(|name| restart(&mut sim, name));
    for _ in 0..12 {
        sim.tick()?;
        assert!(sim.cluster.api.list_jobs(true).filter(|job| job.state == JobState::Active).count() <= 20);
    }
    sim.settle()?;
    assert_eq!(inspections(&sim), [1; 50]);
    assert!(sim.cluster.api.ledger.drift.extra.is_empty());
    Ok(())
}

#[test]
fn a_retry_inspects_every_worker_once_and_puts_back_the_drifted_ones() -> Outcome {
    let mut sim = rolled_out(30)?;
    for name in ["w1", "w9"] {
        sim.cluster.act_on(name, WorkerAction::EditMaxPods(90));
    }
    sim.cluster.worker("w2").flaw = Some(WorkerFlaw::Mute);
    sim.cluster.act(Action::Retry);
    sim.tick()?;
    sim.run_until(|cluster| cluster.api.is("Ready"))?;
    assert_eq!(having(&sim, 150).len(), 30);
    assert_remark(&sim, "may have drifted: w2");
    sim.settle()?;
    assert_eq!(inspections(&sim).iter().sum::<u32>(), 29);
    assert_eq!(tasks(&sim).iter().filter(|task| task.writes()).count(), 2);

    // It was one repair, and not a new policy.
    sim.cluster.act_on("w1", WorkerAction::EditMaxPods(90));
    restart(&mut sim, "w1");
    assert_eq!(settle(&mut sim)?, "Drifted");
    Ok(())
}

#[test]
fn a_plan_inspects_workers_and_shows_their_drift() -> Outcome {
    let mut sim = rolled_out(3)?;
    assert_eq!(sim.cluster.plan().unwrap().groups, []);
    sim.cluster.act_on("w1", WorkerAction::EditMaxPods(90));
    sim.cluster.worker("w2").flaw = Some(WorkerFlaw::Mute);
    let plan = sim.cluster.plan().unwrap();
    let [group] = &plan.groups[..] else { panic!("{plan:?}") };
    assert_eq!((&*group.stage, &group.nodes[..]), (DRIFTED, &["w1".to_owned()][..]));
    assert_eq!(group.changes[0].at("w1").to_string(), DRIFT);
    assert!(plan.notes[0].ends_with("may have drifted: w2"), "{plan:?}");
    assert_ready(&sim);
    Ok(())
}

#[test]
fn in_a_large_cluster_a_plan_begins_with_the_kubelets_that_restarted() -> Outcome {
    let mut sim = rolled_out(30)?;
    sim.cluster.act_on("w9", WorkerAction::EditMaxPods(90));
    restart(&mut sim, "w9");
    let plan = sim.cluster.plan().unwrap();
    assert_eq!(plan.groups[0].nodes, ["w9"]);
    assert!(plan.notes[0].starts_with("20 workers were inspected"), "{plan:?}");
    Ok(())
}
