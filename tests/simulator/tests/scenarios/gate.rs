use kubeturn_api::{Component, Task, Version};
use kubeturn_simulator::{Action, Cluster, Event, Misread, specs};

use crate::{Outcome, applying, assert_ready, assert_says, cordoned, count, restarted};

fn waits(harm: impl Fn(&mut Cluster), reason: &str, words: &str, cure: impl Fn(&mut Cluster)) -> Outcome {
    let mut sim = applying(3, specs::good());
    harm(&mut sim.cluster);
    sim.run_for(300)?;
    assert_says(&sim, "Reconciling", reason, words);
    assert!(cordoned(&sim).is_empty());
    cure(&mut sim.cluster);
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn nothing_starts_while_another_node_is_down() -> Outcome {
    waits(|c| c.act(Action::PowerOff(2)), "NodeDown", "cp2 is not Ready", |c| c.act(Action::PowerOn(2)))
}

#[test]
fn nothing_starts_while_etcd_has_an_alarm() -> Outcome {
    waits(|c| c.act(Action::EtcdAlarm(true)), "ClusterUnhealthy", "NOSPACE", |c| c.act(Action::EtcdAlarm(false)))
}

#[test]
fn nothing_starts_while_versions_disagree() -> Outcome {
    let upgrade = |nodes| {
        move |c: &mut Cluster| c.hosts.iter_mut().take(nodes).for_each(|h| h.versions.images = Version::new(1, 34, 0))
    };
    waits(upgrade(1), "UpgradeInProgress", "cp0 has v1.34.0", upgrade(3))
}

#[test]
fn nothing_starts_while_components_that_the_change_leaves_alone_are_down() -> Outcome {
    let harm = |c: &mut Cluster| c.hosts[1..].iter_mut().for_each(|host| host.broken = [Component::Scheduler].into());
    waits(harm, "ClusterUnhealthy", "kube-scheduler on", |c| c.hosts.iter_mut().for_each(|host| host.broken.clear()))
}

#[test]
fn a_rollout_does_not_end_without_a_host_whose_node_was_deleted() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.run_until(|cluster| cluster.hosts[1].is_in_mid_change())?;
    sim.cluster.act(Action::DeleteNode(2));
    sim.run_for(120)?;
    assert_says(&sim, "Reconciling", "ClusterUnhealthy", "etcd member cp2 has no Node");
    assert_eq!(count(&sim, |event| matches!(event, Event::Published(_))), 0);
    sim.cluster.act(Action::Remove(2));
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn two_controllers_agree_on_what_they_wait_for() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.run_controllers_on(&["cp0", "cp1"]);
    sim.cluster.hosts.iter_mut().for_each(|host| host.broken = [Component::Scheduler].into());
    sim.run_for(60)?;
    let writes = sim.writes;
    sim.run_for(60)?;
    assert_eq!(sim.writes, writes);
    Ok(())
}

#[test]
fn a_nodes_own_probes_stand_in_for_the_kubelets_only_briefly() -> Outcome {
    let mut sim = applying(3, specs::setting(&[Component::Scheduler], "good"));
    sim.run_until(|cluster| cluster.events().any(|event| matches!(event, Event::Restarting(..))))?;
    sim.cluster.hosts[0].unprobed.insert(Component::Scheduler);
    sim.run_for(300)?;
    assert_eq!(cordoned(&sim), ["cp0", "cp1"]);
    assert_says(&sim, "Reconciling", "ClusterUnhealthy", "kube-scheduler on cp0");
    sim.cluster.hosts[0].unprobed.clear();
    sim.settle()
}

#[test]
fn one_slow_probe_does_not_make_a_repair_that_skips_a_wait() -> Outcome {
    let mut spec = specs::setting(&[Component::ApiServer], "good");
    spec.rollout.wait_for.push(specs::awaited());
    let mut sim = applying(3, spec);
    sim.run_for(30)?;
    sim.misread_next_reconcile(Misread::SlowServer(2));
    sim.run_for(120)?;
    assert_says(&sim, "Reconciling", "WaitingFor", "");
    assert!(cordoned(&sim).is_empty());
    Ok(())
}

#[test]
fn one_slow_probe_after_the_drain_does_not_skip_the_gate() -> Outcome {
    let mut sim = applying(3, specs::setting(&[Component::ApiServer], "good"));
    sim.run_until(|cluster| cluster.events().any(|event| matches!(event, Event::Evicted(_))))?;
    sim.cluster.hosts[1].broken = [Component::Scheduler].into();
    sim.misread_next_reconcile(Misread::SlowServer(0));
    sim.run_for(120)?;
    assert!(!restarted(&sim, Task::Apply).contains(&"cp0"));
    Ok(())
}

#[test]
fn servers_that_stay_out_of_reach_are_repaired_although_their_kubelets_see_them_healthy() -> Outcome {
    let mut sim = applying(3, specs::setting(&[Component::ApiServer], "good"));
    sim.faults.unreachable_servers = vec![0, 1];
    sim.run_for(25)?;
    assert!(cordoned(&sim).is_empty());
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    assert_eq!(count(&sim, |event| matches!(event, Event::Evicted(_))), 0);
    Ok(())
}
