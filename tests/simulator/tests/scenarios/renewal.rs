use kubeturn_api::{ClusterConfigSpec, Duration, Task, Version};
use kubeturn_core::addons::Addon;
use kubeturn_simulator::{Action, Event, Flaw, Simulation, WorkerAction, specs};

use crate::{Outcome, applying, assert_ready, assert_remark, assert_says, failing_on, jobs, linger, restarted};

const DAY: i64 = 24 * 3600;

fn renewing(mut spec: ClusterConfigSpec, before: &str) -> ClusterConfigSpec {
    spec.certificates.renew_before = Some(Duration(before.into()));
    spec
}

fn warning(sim: &Simulation) -> String {
    let conditions = sim.cluster.api.status().into_iter().flat_map(|s| &s.conditions);
    conditions.filter(|condition| condition.type_ == "CertificateWarning").map(|c| c.message.clone()).collect()
}

#[test]
fn with_renewal_off_status_warns_and_the_annotation_renews_once() -> Outcome {
    let mut sim = applying(3, ClusterConfigSpec::default());
    sim.cluster.hosts[1].leaves_end = 20 * DAY;
    sim.settle()?;
    assert_ready(&sim);
    assert!(warning(&sim).starts_with("cp1: scheduler.conf expires at"), "{}", warning(&sim));
    assert!(restarted(&sim, Task::Renew).is_empty());

    sim.cluster.act(Action::RenewCertificates);
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!((restarted(&sim, Task::Renew).len(), warning(&sim)), (3, String::new()));
    Ok(())
}

#[test]
fn a_stalled_spec_and_a_node_that_is_down_do_not_stop_renewal() -> Outcome {
    let mut sim = failing_on(0, Flaw::FailsRehearsal);
    sim.cluster.hosts[1].leaves_end = 20 * DAY;
    sim.settle()?;
    sim.cluster.hosts[2].versions.images = Version::new(1, 32, 0);
    sim.cluster.act(Action::PowerOff(2));
    sim.run_for(60)?;
    sim.cluster.apply(renewing(specs::bad(), "720h"));
    sim.run_for(120)?;
    assert!(restarted(&sim, Task::Renew).is_empty(), "an unfinished upgrade may use half of the margin");
    sim.cluster.now += 6 * DAY;
    sim.run_for(120)?;
    assert_eq!(restarted(&sim, Task::Renew), ["cp1"]);
    assert!(restarted(&sim, Task::Apply).is_empty());
    assert_says(&sim, "Stalled", "RehearsalFailed", "cp0");
    Ok(())
}

#[test]
fn an_expiring_ca_is_reported_and_does_not_make_renewal_loop() -> Outcome {
    let mut sim = applying(1, renewing(ClusterConfigSpec::default(), "720h"));
    (sim.cluster.hosts[0].leaves_end, sim.cluster.hosts[0].ca_ends) = (5 * DAY, 10 * DAY);
    sim.settle()?;
    assert_eq!(restarted(&sim, Task::Renew), ["cp0"]);
    assert!(warning(&sim).contains("set certificates.authorities.extendBefore"), "{}", warning(&sim));
    Ok(())
}

#[test]
fn a_margin_that_would_loop_is_refused_but_due_certificates_are_still_renewed() -> Outcome {
    let mut sim = applying(2, renewing(ClusterConfigSpec::default(), "8760h"));
    sim.cluster.hosts[0].leaves_end = DAY;
    sim.settle()?;
    assert_says(&sim, "Stalled", "InvalidSpec", "renewal would never end");
    assert_eq!(restarted(&sim, Task::Renew), ["cp0"]);
    Ok(())
}

#[test]
fn an_interrupted_renewal_is_tried_again_and_fails_no_rollout() -> Outcome {
    let mut sim = applying(3, renewing(specs::good(), "720h"));
    sim.cluster.hosts[0].leaves_end = DAY;
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.act(Action::KillUnit(0));
    sim.run_for(600)?;
    assert_ready(&sim);
    assert_eq!((restarted(&sim, Task::Renew), warning(&sim)), (vec!["cp0", "cp0"], String::new()));
    Ok(())
}

#[test]
fn a_write_that_keeps_being_refused_stalls_and_does_not_stop_renewal() -> Outcome {
    let bad_corefile = format!("coreDNS: {{upstreams: [{}]}}", specs::BAD_ADDRESS);
    for (config_map, spec, ending) in [
        ("kubeadm-config", "apiServer: {extraArgs: [{name: v, value: good}]}", "UpToDate"),
        ("kubelet-config", "kubelet: {config: {maxPods: 150}}", "UpToDate"),
        ("coredns", &bad_corefile, "RolledBack"),
    ] {
        let mut sim = applying(3, specs::parse(spec));
        if config_map == "coredns" {
            // The change gets through, and its undo does not.
            sim.run_until(|cluster| cluster.api.addons[&Addon::CoreDns].file().contains(specs::BAD_ADDRESS))?;
        }
        sim.faults.refused_config_map = Some(config_map);
        sim.run_until(|cluster| cluster.api.reason() == "Retrying")?;
        sim.cluster.act(Action::RenewCertificates);
        sim.run_for(900)?;
        assert_eq!(restarted(&sim, Task::Renew).len(), 3, "{config_map}");
        assert_says(&sim, "Stalled", "WriteRefused", config_map);
        sim.forget_trace();
        // Inspections save the ledger meanwhile.
        sim.cluster.act(Action::RestartKubelet("cp0".into()));
        sim.run_for(120)?;
        let is_other =
            |event: &Event| matches!(event, Event::Status(status) if status.conditions[0].reason != "WriteRefused");
        assert_eq!(crate::count(&sim, is_other), 0, "{config_map}");
        sim.faults.refused_config_map = None;
        assert_eq!(crate::settle(&mut sim)?, ending);
    }
    Ok(())
}

/// Three control-plane nodes and two workers, whose CA has this many days left.
fn with_old_ca(days: i64, more: &str) -> Simulation {
    let mut sim = Simulation::new(0, 3).with_workers(2);
    for host in &mut sim.cluster.hosts {
        (host.ca_ends, host.leaves_end) = (days * DAY, days * DAY);
    }
    for worker in sim.cluster.workers.values_mut() {
        worker.ca_ends = days * DAY;
    }
    sim.cluster.apply(specs::parse(&format!("certificates: {{authorities: {{extendBefore: 8760h}}}}\n{more}")));
    sim
}

fn ca_ends(sim: &Simulation) -> Vec<i64> {
    let workers = sim.cluster.workers.values().map(|worker| worker.ca_ends);
    sim.cluster.hosts.iter().map(|host| host.ca_ends).chain(workers).collect()
}

#[test]
fn one_node_extends_the_ca_and_every_other_takes_that_copy_despite_a_kill_and_a_worker_that_is_down() -> Outcome {
    let mut sim = with_old_ca(100, "rollout: {workers: {maxUnavailable: 2}}");
    sim.run_until(|cluster| cluster.hosts[1].is_in_mid_change())?;
    sim.cluster.act(Action::KillUnit(1));
    sim.cluster.act_on("w1", WorkerAction::PowerOff);
    linger(&mut sim)?;
    sim.cluster.act_on("w1", WorkerAction::PowerOn);
    linger(&mut sim)?;
    assert_ready(&sim);
    let ends = ca_ends(&sim);
    assert!(ends[0] >= 3650 * DAY && ends.iter().all(|end| *end == ends[0]), "{ends:?}");
    assert!(sim.cluster.hosts.iter().all(|host| host.leaves_end >= 365 * DAY));
    assert_eq!((restarted(&sim, Task::Renew).len(), restarted(&sim, Task::Apply)), (4, vec!["w0", "w1"]));
    assert_remark(&sim, "OldCaCopies: ca now lasts until");
    assert_eq!(warning(&sim), "");
    Ok(())
}

#[test]
fn in_its_last_month_an_extension_waits_neither_for_a_pause_nor_for_a_node_that_is_down() -> Outcome {
    let mut sim = with_old_ca(40, "rollout: {paused: true}");
    linger(&mut sim)?;
    assert!(warning(&sim).contains("no longer-lived copy has come here yet"), "{}", warning(&sim));
    assert!(restarted(&sim, Task::Renew).is_empty());
    sim.cluster.act(Action::PowerOff(2));
    sim.run_for(60)?;
    sim.cluster.now += 11 * DAY;
    linger(&mut sim)?;
    let lasts: Vec<_> = ca_ends(&sim).into_iter().map(|end| end > 3650 * DAY).collect();
    assert_eq!(lasts, [true, true, false, true, true]);
    Ok(())
}

#[test]
fn a_copy_that_someone_has_extended_on_the_control_plane_reaches_the_workers() -> Outcome {
    let mut sim = with_old_ca(100, "");
    for host in &mut sim.cluster.hosts {
        host.ca_ends = 2000 * DAY;
    }
    linger(&mut sim)?;
    assert_ready(&sim);
    assert_eq!((ca_ends(&sim), restarted(&sim, Task::Renew)), (vec![2000 * DAY; 5], vec![]));
    Ok(())
}

#[test]
fn a_worker_without_settings_lists_its_certificates_once_and_again_when_its_kubelet_should_have_rotated() -> Outcome {
    let mut sim = Simulation::new(0, 1).with_workers(30);
    sim.cluster.workers.get_mut("w7").unwrap().kubelet_ends = 35 * DAY;
    sim.cluster.apply(ClusterConfigSpec::default());
    linger(&mut sim)?;
    assert_ready(&sim);
    let earliest = sim.cluster.api.status().unwrap().earliest_expiry.clone().unwrap();
    assert_eq!(
        (&*earliest.node, &*earliest.name, jobs(&sim), warning(&sim)),
        ("w7", "kubelet.conf", 31, String::new())
    );

    sim.forget_trace();
    sim.cluster.now += 6 * DAY;
    linger(&mut sim)?;
    assert_eq!(sim.cluster.orders().filter(|order| order.worker.is_some()).count(), 1);
    assert!(warning(&sim).starts_with("w7: kubelet.conf expires at"), "{}", warning(&sim));
    Ok(())
}
