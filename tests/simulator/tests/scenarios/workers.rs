//! The workers' stage of a rollout. Each cluster has one control-plane node.

use std::collections::BTreeSet;

use kubeturn_api::{Duration, Outcome as Answer, Task};
use kubeturn_simulator::specs::{self, LARGE};
use kubeturn_simulator::{Action, Event, Simulation, Violation, WorkerAction, WorkerFlaw};
use serde_json::{Value, json};

use crate::{Outcome, assert_ready, assert_says, cordoned, count, linger, settle};

pub fn with_workers(workers: usize) -> Simulation {
    Simulation::new(0, 1).with_workers(workers)
}

pub fn apply(sim: &mut Simulation, spec: &str) {
    let mut spec = specs::parse(spec);
    // Keeps inspections out of the stories that are not about them.
    spec.drift.interval.get_or_insert(Duration("48h".into()));
    sim.cluster.apply(spec);
}

/// The workers whose kubelet has this `maxPods`.
pub fn having(sim: &Simulation, max_pods: u32) -> Vec<&str> {
    let workers = sim.cluster.workers.iter();
    let having = workers.filter(|(_, worker)| worker.kubelet().get("maxPods") == Some(&max_pods.into()));
    having.map(|(name, _)| name.as_str()).collect()
}

pub fn published(sim: &Simulation) -> &Value {
    &sim.cluster.api.kubelet.config
}

/// The tasks of the Jobs that workers got.
pub fn tasks(sim: &Simulation) -> Vec<Task> {
    sim.cluster.orders().filter(|order| order.worker.is_some()).map(|order| order.task).collect()
}

fn spec(fields: &str, workers: &str) -> String {
    format!("kubelet: {{config: {{{fields}}}}}\nrollout: {{workers: {{{workers}}}}}\n")
}

#[test]
fn registries_and_modes_reach_each_worker_once_and_go_again() {
    let mut sim = with_workers(3);
    let mirror = "containerRuntime: {registries: [{host: a.io, mirrors: [{url: 'http://m'}]}]}";
    let mut told = Vec::new();
    for spec in
        [mirror, &format!("{mirror}\nscheduler: {{removeArgs: [v]}}"), "hardening: {fileModes: CIS}", "drift: {}"]
    {
        let before = sim.cluster.orders().count();
        apply(&mut sim, spec);
        settle(&mut sim).unwrap();
        let orders =
            sim.cluster.orders().skip(before).filter(|order| order.worker.is_some() && order.task == Task::Apply);
        told.push(orders.map(|order| json!(order.settings)).collect::<Vec<_>>());
    }
    let mirror = json!({"containerRuntime": {"registries": [{"host": "a.io", "mirrors": [{"url": "http://m"}]}]}});
    assert_eq!(
        told,
        [vec![mirror; 3], vec![], vec![json!({"hardening": {"fileModes": "CIS"}}); 3], vec![json!({}); 3]]
    );
}

fn enlarge(sim: &mut Simulation, name: &str) {
    sim.cluster.act_on(name, WorkerAction::Label("size", "l"));
}

fn batches(sim: &Simulation) -> Vec<String> {
    sim.cluster.batches.iter().map(kubeturn_core::list).collect()
}

fn cordoned_workers(sim: &Simulation) -> BTreeSet<&str> {
    cordoned(sim).into_iter().filter(|node| sim.cluster.workers.contains_key(*node)).collect()
}

fn is_uncordoned(sim: &Simulation) -> bool {
    sim.cluster.api.nodes.values().all(|node| !node.unschedulable)
}

fn has_no_jobs(sim: &Simulation) -> bool {
    sim.cluster.api.list_jobs(true).next().is_none()
}

#[test]
fn a_canary_for_each_configuration_comes_first_and_then_one_zone_at_a_time() -> Outcome {
    let mut sim = with_workers(10);
    enlarge(&mut sim, "w3");
    enlarge(&mut sim, "w9");
    apply(&mut sim, &(spec("maxPods: 150", "maxUnavailable: 39%") + LARGE));
    assert_eq!(settle(&mut sim)?, "UpToDate");
    assert_eq!(batches(&sim), ["w0", "w3", "w2, w4, w6", "w8", "w1, w5, w7", "w9"]);
    assert_eq!((having(&sim, 250), having(&sim, 150).len()), (vec!["w3", "w9"], 8));
    assert_eq!(tasks(&sim).iter().filter(|task| **task == Task::Rehearse).count(), 2);
    assert_eq!(published(&sim)["maxPods"], 150);
    assert!(cordoned_workers(&sim).is_empty() && has_no_jobs(&sim));
    Ok(())
}

#[test]
fn a_change_to_the_control_plane_sends_nothing_to_workers_and_tells_them_nothing() -> Outcome {
    let mut sim = with_workers(2);
    let flag = "apiServer: {extraArgs: [{name: v, value: '2'}]}\n";
    apply(&mut sim, "{}");
    sim.settle()?;
    sim.forget_trace();
    apply(&mut sim, flag);
    assert_eq!((settle(&mut sim)?, tasks(&sim).len()), ("UpToDate".into(), 0));
    apply(&mut sim, &(spec("maxPods: 150", "") + flag));
    sim.settle()?;
    for order in sim.cluster.orders().filter(|order| order.worker.is_some()) {
        assert!(order.settings.control_plane.is_empty() && order.kubeadm.stored.is_null());
    }
    let orders = tasks(&sim).len();
    assert!(orders > 0);
    apply(&mut sim, &spec("maxPods: 150", ""));
    assert_eq!((settle(&mut sim)?, tasks(&sim).len()), ("UpToDate".into(), orders));
    Ok(())
}

#[test]
fn a_refusal_by_a_worker_stops_the_control_plane_too() -> Outcome {
    let mut sim = with_workers(2);
    apply(&mut sim, &spec("maxPod: 1", ""));
    assert_eq!(settle(&mut sim)?, "Refused");
    assert!(sim.cluster.api.ledger.nodes.is_empty() && sim.cluster.batches.is_empty());
    Ok(())
}

#[test]
fn a_canary_that_fails_or_falls_silent_is_the_only_worker_touched() -> Outcome {
    for (flaw, reason) in [(WorkerFlaw::FailsAt(150), "RolledBack"), (WorkerFlaw::Mute, "NodeSilent")] {
        let mut sim = with_workers(6);
        sim.cluster.worker("w0").flaw = Some(flaw);
        apply(&mut sim, &spec("maxPods: 150", "maxUnavailable: 100%"));
        assert_eq!(linger(&mut sim)?, reason);
        assert_eq!((batches(&sim), &published(&sim)["maxPods"]), (vec!["w0".into()], &json!(null)));
    }
    Ok(())
}

#[test]
fn a_changed_worker_that_registers_again_is_put_back_too() -> Outcome {
    let mut sim = with_workers(4);
    sim.cluster.worker("w1").flaw = Some(WorkerFlaw::FailsAt(150));
    apply(&mut sim, &spec("maxPods: 150", ""));
    sim.run_until(|cluster| cluster.api.ledger.workers.failure.is_some())?;
    sim.cluster.act_on("w2", WorkerAction::DeleteNode);
    sim.run_for(120)?;
    assert_eq!(having(&sim, 150), ["w2"]);
    sim.cluster.act_on("w2", WorkerAction::Register);
    assert_eq!(settle(&mut sim)?, "RolledBack");
    assert_eq!((having(&sim, 150).len(), sim.cluster.workers["w3"].writes), (0, 0));
    Ok(())
}

#[test]
fn a_later_failure_puts_the_changed_workers_back_unless_told_to_halt() -> Outcome {
    for (on_failure, left) in [("RollBack", vec![]), ("Halt", vec!["w0", "w2"])] {
        let mut sim = with_workers(4);
        sim.cluster.worker("w1").flaw = Some(WorkerFlaw::FailsAt(150));
        apply(&mut sim, &format!("{{kubelet: {{config: {{maxPods: 150}}}}, rollout: {{onFailure: {on_failure}}}}}"));
        assert_eq!(settle(&mut sim)?, "RolledBack");
        assert_eq!((having(&sim, 150), sim.cluster.workers["w3"].writes), (left, 0));

        sim.cluster.worker("w1").flaw = None;
        sim.cluster.act(Action::Retry);
        assert_eq!((settle(&mut sim)?, having(&sim, 150).len()), ("UpToDate".into(), 4));
    }
    Ok(())
}

#[test]
fn workers_that_are_down_use_the_budget_and_catch_up() -> Outcome {
    let mut sim = with_workers(4);
    sim.cluster.act_on("w2", WorkerAction::PowerOff);
    sim.cluster.act_on("w3", WorkerAction::Label("kubernetes.io/os", "windows"));
    apply(&mut sim, &spec("maxPods: 150", ""));
    assert_eq!(linger(&mut sim)?, "NodeDown");
    assert!(sim.cluster.api.message().ends_with("not Ready: w2") && sim.cluster.batches.is_empty());
    apply(&mut sim, &spec("maxPods: 150", "maxUnavailable: 2"));
    assert_eq!(linger(&mut sim)?, "NodeDown");
    assert_eq!((batches(&sim), &published(&sim)["maxPods"]), (vec!["w0".into(), "w1".into()], &json!(150)));
    sim.cluster.act_on("w2", WorkerAction::PowerOn);
    assert_eq!(settle(&mut sim)?, "UpToDate");
    crate::assert_remark(&sim, "do not run Linux: w3");
    assert_eq!(having(&sim, 150), ["w0", "w1", "w2"]);
    Ok(())
}

#[test]
fn a_pool_catches_up_after_a_power_cut_and_after_a_worker_was_down() -> Outcome {
    let pool = |pods: u32, workers: &str| {
        let selector = "nodeSelector: {matchLabels: {size: l}}";
        format!("overrides: [{{name: l, {selector}, kubelet: {{config: {{maxPods: {pods}}}}}}}]\n") + &spec("", workers)
    };
    let mut sim = with_workers(3);
    enlarge(&mut sim, "w0");
    enlarge(&mut sim, "w1");
    // It is not Ready either, and must use up no budget.
    sim.cluster.act_on("w2", WorkerAction::Label("kubernetes.io/os", "windows"));
    sim.cluster.act_on("w2", WorkerAction::PowerOff);

    apply(&mut sim, &pool(120, ""));
    sim.run_until(|cluster| cluster.workers["w0"].is_in_mid_change())?;
    sim.cluster.act_on("w0", WorkerAction::PowerOff);
    sim.run_for(30)?;
    sim.cluster.act_on("w0", WorkerAction::PowerOn);
    sim.run_until(|cluster| cluster.api.reason() == "Interrupted")?;
    assert!(having(&sim, 120).is_empty());
    sim.settle()?;
    assert_ready(&sim);
    crate::assert_remark(&sim, "do not run Linux: w2");
    assert_eq!(having(&sim, 120), ["w0", "w1"]);

    sim.cluster.act_on("w1", WorkerAction::PowerOff);
    apply(&mut sim, &pool(130, ""));
    sim.run_for(300)?;
    assert_says(
        &sim,
        "Reconciling",
        "NodeDown",
        "maxUnavailable allows 1, and that is used up by workers that are not Ready: w1",
    );
    assert_eq!(having(&sim, 120), ["w0", "w1"]);

    apply(&mut sim, &pool(130, "maxUnavailable: 2, drain: Always"));
    sim.run_until(|cluster| cluster.api.reason() == "Draining")?;
    sim.run_for(300)?;
    assert_says(&sim, "Reconciling", "NodeDown", "on their return: w1");
    assert_eq!(having(&sim, 130), ["w0"]);
    assert!(sim.cluster.api.nodes["w0"].released > 0);

    sim.cluster.act_on("w1", WorkerAction::PowerOn);
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!((having(&sim, 130), is_uncordoned(&sim)), (vec!["w0", "w1"], true));
    Ok(())
}

#[test]
fn nodes_that_join_return_or_are_relabelled_converge_and_fail_alone() -> Outcome {
    let mut sim = with_workers(3);
    apply(&mut sim, &(spec("maxPods: 150", "") + LARGE));
    sim.settle()?;
    sim.cluster.act_on("w0", WorkerAction::Join);
    sim.cluster.act_on("new", WorkerAction::Join);
    sim.cluster.worker("new").flaw = Some(WorkerFlaw::FailsAt(150));
    enlarge(&mut sim, "w1");
    assert_eq!(settle(&mut sim)?, "RolledBack");
    assert_eq!((having(&sim, 150), having(&sim, 250)), (vec!["w0", "w2"], vec!["w1"]));
    assert_eq!(sim.cluster.workers["new"].writes, 1);
    enlarge(&mut sim, "new");
    assert_eq!(settle(&mut sim)?, "UpToDate");
    Ok(())
}

#[test]
fn a_worker_is_drained_as_its_change_and_the_mode_demand() -> Outcome {
    let cases = [
        ("maxPods: 150", "WhenNeeded", 0),
        ("maxPods: 150", "Always", 2),
        ("cpuManagerPolicy: static", "WhenNeeded", 2),
        ("cpuManagerPolicy: static", "Never", 0),
    ];
    for (field, mode, drained) in cases {
        let mut sim = with_workers(2);
        apply(&mut sim, &spec(field, &format!("drain: {mode}")));
        assert_eq!(settle(&mut sim)?, "UpToDate");
        let emptied = count(&sim, |event| matches!(event, Event::Evicted(node) if node.starts_with('w')));
        assert_eq!((cordoned_workers(&sim).len(), emptied), (drained, drained), "{field} {mode}");
        assert!(is_uncordoned(&sim));
    }
    Ok(())
}

#[test]
fn a_blocked_drain_gives_way_to_the_other_workers() -> Outcome {
    let mut sim = with_workers(3);
    sim.cluster.act_on("w0", WorkerAction::SpendBudget(true));
    apply(&mut sim, &spec("maxPods: 150", "drain: Always"));
    linger(&mut sim)?;
    assert_eq!(having(&sim, 150), ["w1", "w2"]);
    sim.cluster.act_on("w0", WorkerAction::SpendBudget(false));
    assert_eq!(settle(&mut sim)?, "UpToDate");
    Ok(())
}

#[test]
fn a_worker_with_no_room_for_the_agent_is_drained() -> Outcome {
    let mut sim = with_workers(2);
    sim.cluster.worker("w1").flaw = Some(WorkerFlaw::Full);
    apply(&mut sim, &spec("maxPods: 150", ""));
    assert_eq!(settle(&mut sim)?, "UpToDate");
    assert_eq!(cordoned_workers(&sim), ["w1"].into());
    Ok(())
}

#[test]
fn an_interrupted_canary_stays_the_canary() -> Outcome {
    let mut sim = with_workers(4);
    sim.cluster.worker("w0").flaw = Some(WorkerFlaw::Answers(Answer::Interrupted));
    apply(&mut sim, &spec("maxPods: 150", "maxUnavailable: 4"));
    assert_eq!(settle(&mut sim)?, "Interrupted");
    assert_eq!(batches(&sim), ["w0"]);
    Ok(())
}

#[test]
fn a_pool_that_cannot_be_drained_does_not_starve_the_others() -> Outcome {
    let mut sim = with_workers(8);
    for name in ["w4", "w5", "w6", "w7"] {
        enlarge(&mut sim, name);
        sim.cluster.act_on(name, WorkerAction::SpendBudget(true));
    }
    apply(&mut sim, &(spec("maxPods: 150", "drain: Always") + LARGE));
    linger(&mut sim)?;
    assert_eq!(having(&sim, 150).len(), 4);
    Ok(())
}

#[test]
fn a_worker_that_refused_is_no_part_of_a_later_undo_and_blocks_no_other_change() -> Outcome {
    let mut sim = with_workers(2);
    apply(&mut sim, &spec("maxPods: 120", ""));
    sim.settle()?;
    sim.cluster.act_on("w1", WorkerAction::PowerOff);
    apply(&mut sim, &spec("maxPods: 130", "maxUnavailable: 2"));
    linger(&mut sim)?;
    sim.cluster.worker("w1").flaw = Some(WorkerFlaw::Answers(Answer::Refused));
    sim.cluster.act_on("w1", WorkerAction::PowerOn);
    assert_eq!(settle(&mut sim)?, "Refused");

    apply(&mut sim, &(spec("maxPods: 130", "") + "scheduler: {extraArgs: [{name: v, value: '2'}]}"));
    assert_eq!(settle(&mut sim)?, "Refused");
    assert_eq!(sim.cluster.api.ledger.applied, sim.cluster.api.ledger.rollout.revision);

    sim.cluster.worker("w0").flaw = Some(WorkerFlaw::FailsAt(140));
    apply(&mut sim, &spec("maxPods: 140", ""));
    assert_eq!(settle(&mut sim)?, "RolledBack");
    assert!(!tasks(&sim).contains(&Task::Undo));
    Ok(())
}

#[test]
fn a_node_cannot_use_up_the_attempt_numbers() -> Outcome {
    let mut sim = with_workers(1);
    sim.cluster.api.edit_node("w0", |node| node.released = u64::MAX);
    apply(&mut sim, &spec("maxPods: 150", ""));
    assert_eq!(settle(&mut sim)?, "UpToDate");
    assert!(sim.cluster.api.ledger.attempt <= sim.cluster.time().as_second().unsigned_abs());
    Ok(())
}

#[test]
fn a_budget_that_allows_nothing_is_refused() -> Outcome {
    for budget in ["0", "0%", "-1", "101%", "half"] {
        let mut sim = with_workers(1);
        apply(&mut sim, &spec("", &format!("maxUnavailable: {budget}")));
        assert_eq!(settle(&mut sim)?, "InvalidSpec", "{budget}");
    }
    Ok(())
}

#[test]
fn workers_wait_for_an_object_and_those_in_hand_finish() -> Outcome {
    let mut sim = with_workers(6);
    sim.cluster.act(Action::Deploy(2));
    let mut wish = specs::parse(&spec("maxPods: 150", "maxUnavailable: 2"));
    wish.rollout.wait_for.push(specs::awaited());
    sim.cluster.apply(wish);
    sim.run_until(|cluster| cluster.batches.len() == 2)?;
    sim.cluster.act(Action::Deploy(1));
    assert_eq!(linger(&mut sim)?, "WaitingFor");
    assert_eq!((having(&sim, 150).len(), sim.cluster.api.ledger.workers.claims.len()), (3, 0));
    sim.cluster.act(Action::Deploy(2));
    assert_eq!(settle(&mut sim)?, "UpToDate");
    Ok(())
}

/// Six workers of which one is flawed, while the spec keeps changing, the watches lag and writes go astray.
fn in_turmoil(seed: u64) -> Result<Simulation, Violation> {
    let (mut sim, mut rng) = (Simulation::new(seed, 1).with_workers(6), fastrand::Rng::with_seed(seed));
    sim.cluster.worker("w4").flaw = Some(WorkerFlaw::FailsAt(2));
    (sim.faults.lagging_watch, sim.faults.write) = (0.3, 0.03);
    for _ in 0..200 {
        match rng.u8(..120) {
            pods @ 0..=2 => {
                apply(&mut sim, &(spec(&format!("maxPods: {pods}"), "maxUnavailable: 2, drain: Always") + LARGE));
            }
            3 => sim.cluster.act(Action::DeleteResource),
            4 => enlarge(&mut sim, "w1"),
            _ => {}
        }
        sim.tick()?;
        let api = &sim.cluster.api;
        let cordoned = api.nodes.values().filter(|node| node.unschedulable && !node.is_control_plane);
        let in_hand = api.ledger.workers.claims.iter().filter(|(_, claim)| claim.task.writes());
        let disturbed: BTreeSet<_> = cordoned.map(|node| &node.name).chain(in_hand.map(|(name, _)| name)).collect();
        if disturbed.len() > 2 {
            return Err(sim.violation(format!("the budget is broken: {disturbed:?}")));
        }
    }
    sim.faults = kubeturn_simulator::Faults::default();
    Ok(sim)
}

#[test]
fn edits_crashes_and_lagging_watches_never_break_the_budget() -> Outcome {
    for seed in 0..48 {
        let mut sim = in_turmoil(seed)?;
        apply(&mut sim, "{}");
        assert_eq!(settle(&mut sim)?, "UpToDate", "seed {seed}");
        assert!(sim.cluster.batches.iter().all(|batch| batch.len() <= 2), "seed {seed}");
        assert!(sim.cluster.workers.values().all(|worker| worker.kubelet().is_empty()), "seed {seed}");
        assert_eq!(published(&sim), &json!({"kind": "KubeletConfiguration"}), "seed {seed}");
        assert!(is_uncordoned(&sim) && has_no_jobs(&sim), "seed {seed}");
        assert!(sim.cluster.api.ledger.workers.published.is_empty(), "seed {seed}");
    }
    Ok(())
}

#[test]
fn a_node_that_no_drain_will_empty_is_told_so_from_its_rehearsal_on() -> Outcome {
    for (workers, rollout, expected) in [
        (0, "", &["cp0"][..]),
        (1, "", &["w0"]),
        (2, "", &[]),
        (2, "workers: {drain: Never}", &["w0", "w1"]),
        (2, "controlPlane: {drain: Never}", &["cp0"]),
    ] {
        let mut sim = with_workers(workers);
        apply(&mut sim, &format!("kubelet: {{config: {{maxPods: 50}}}}\nrollout: {{{rollout}}}"));
        sim.settle()?;
        let orders: Vec<_> = sim.cluster.orders().filter(|order| order.task != Task::Inspect).collect();
        assert!(orders.iter().any(|order| order.task == Task::Rehearse));
        for order in orders {
            assert_eq!(order.keeps_pods, expected.contains(&&*order.node), "{workers} workers, {rollout}: {order:?}");
        }
    }
    Ok(())
}

#[test]
fn the_plan_promises_no_drain_to_the_only_worker() -> Outcome {
    for (workers, drains) in [(1, false), (2, true)] {
        let mut sim = with_workers(workers);
        apply(&mut sim, "{kubelet: {config: {cpuManagerPolicy: static}}, rollout: {approval: Manual}}");
        sim.run_until(|cluster| cluster.api.reason() == "AwaitingApproval")?;
        let plan = sim.cluster.api.status().and_then(|status| status.plan.clone()).unwrap();
        assert_eq!(plan.groups.iter().find(|group| group.stage == "workers").unwrap().drains, drains);
    }
    Ok(())
}

#[test]
fn the_plan_and_the_rollout_drain_a_worker_only_if_its_pods_can_go_elsewhere() -> Outcome {
    // The taints of cp0, w0 and w1, and the workers that are drained.
    for (taints, drained) in [
        (["plane", "", ""], &["w0", "w1"][..]),
        (["plane", "", "gpu"], &["w1"]),
        (["plane", "gpu", "gpu"], &["w0", "w1"]),
        (["plane", "gpu", "arm"], &[]),
        (["", "gpu", "arm"], &["w0", "w1"]),
    ] {
        let mut sim = with_workers(2);
        for (name, taint) in ["cp0", "w0", "w1"].into_iter().zip(taints) {
            sim.cluster.api.edit_node(name, |node| node.taints = taint.split_whitespace().map(String::from).collect());
        }
        apply(&mut sim, "{kubelet: {config: {maxPods: 90}}, rollout: {approval: Manual, workers: {drain: Always}}}");
        sim.run_until(|cluster| cluster.api.reason() == "AwaitingApproval")?;
        let plan = sim.cluster.api.status().and_then(|status| status.plan.clone()).expect("a plan");
        let groups = plan.groups.iter().filter(|group| group.stage == "workers" && group.drains);
        assert_eq!(groups.flat_map(|group| &group.nodes).collect::<Vec<_>>(), drained, "planned with {taints:?}");

        sim.cluster.act(Action::Approve(plan.revision));
        assert_eq!(settle(&mut sim)?, "UpToDate");
        let evicted = sim.cluster.events().filter_map(|event| match event {
            Event::Evicted(node) if node != "cp0" => Some(node),
            _ => None,
        });
        assert_eq!(evicted.collect::<Vec<_>>(), drained, "rolled out with {taints:?}");
    }
    Ok(())
}

/// w0 is drained and in mid-change when its Jobs stop running, and status has said so.
fn with_a_silent_worker(budget: u32) -> Result<Simulation, Violation> {
    let mut sim = with_workers(3);
    apply(&mut sim, &spec("maxPods: 150", &format!("drain: Always, maxUnavailable: {budget}")));
    sim.run_until(|cluster| cluster.workers["w0"].is_in_mid_change())?;
    sim.cluster.worker("w0").flaw = Some(WorkerFlaw::Mute);
    sim.run_until(|cluster| cluster.api.reason() == "NodeSilent")?;
    Ok(sim)
}

#[test]
fn a_silent_worker_keeps_its_cordon_and_its_place_through_a_retry_and_a_new_revision() -> Outcome {
    let mut sim = with_a_silent_worker(1)?;
    sim.cluster.act(Action::Retry);
    assert_eq!(linger(&mut sim)?, "NodeSilent");
    apply(&mut sim, &spec("maxPods: 160", "drain: Always, maxUnavailable: 1"));
    assert_eq!(linger(&mut sim)?, "NodeSilent");
    assert!(sim.cluster.api.nodes["w0"].unschedulable && having(&sim, 160).is_empty());

    // Its report is of the earlier revision, and fails nothing.
    sim.cluster.act(Action::DeleteJobs);
    sim.cluster.worker("w0").flaw = None;
    assert_eq!((settle(&mut sim)?, having(&sim, 160).len()), ("UpToDate".into(), 3));
    Ok(())
}

#[test]
fn a_new_revision_passes_a_silent_worker_if_the_budget_allows_and_the_annotation_releases_it() -> Outcome {
    let mut sim = with_a_silent_worker(2)?;
    apply(&mut sim, &spec("maxPods: 160", "drain: Always, maxUnavailable: 2"));
    assert_eq!((linger(&mut sim)?, having(&sim, 160)), ("NodeSilent".into(), vec!["w1", "w2"]));
    assert!(sim.cluster.api.nodes["w0"].unschedulable && published(&sim)["maxPods"] == 160);
    sim.cluster.act(Action::ReleaseClaim);
    sim.run_for(30)?;
    assert!(is_uncordoned(&sim));
    Ok(())
}

#[test]
fn a_drain_that_has_begun_is_not_cut_short_when_the_other_workers_lose_their_room() -> Outcome {
    let mut sim = with_workers(2);
    apply(&mut sim, &spec("cpuManagerPolicy: static", "maxUnavailable: 2"));
    sim.run_until(|cluster| cluster.api.ledger.workers.claims.values().any(|claim| claim.task == Task::Apply))?;
    sim.cluster.api.spends_budget_on_cordon = true;
    sim.run_until(|cluster| cluster.api.reason() == "DrainBlocked")?;
    sim.cluster.api.edit_node("w1", |node| node.taints = ["network=down".into()].into());
    sim.run_for(120)?;
    assert_eq!((sim.cluster.api.reason(), sim.cluster.workers["w0"].writes), ("DrainBlocked", 0));
    Ok(())
}

#[test]
fn a_retry_does_not_publish_what_silenced_the_only_worker() -> Outcome {
    let mut sim = with_workers(1);
    apply(&mut sim, &spec("maxPods: 150", ""));
    sim.run_until(|cluster| cluster.workers["w0"].is_in_mid_change())?;
    sim.cluster.worker("w0").flaw = Some(WorkerFlaw::Mute);
    sim.run_until(|cluster| cluster.api.reason() == "NodeSilent")?;
    sim.cluster.act(Action::Retry);
    assert_eq!((linger(&mut sim)?, &published(&sim)["maxPods"]), ("NodeSilent".into(), &Value::Null));
    Ok(())
}
