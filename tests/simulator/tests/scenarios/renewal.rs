use kubeturn_api::{ClusterConfigSpec, Duration, Task};
use kubeturn_core::addons::Addon;
use kubeturn_simulator::{Action, Event, Flaw, Simulation, specs};

use crate::{Outcome, applying, assert_ready, assert_says, failing_on, restarted};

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
    sim.cluster.hosts[2].version = "v1.32.0".into();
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
    assert!(warning(&sim).contains("rotate the CA"), "{}", warning(&sim));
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
