//! The addons' stages of a rollout. `settle` checks that no canary or probe is left, and that every pod runs.

use std::collections::BTreeSet;

use kubeturn_core::addons::Addon;
use kubeturn_core::addons::objects::{Kind, Request};
use kubeturn_simulator::specs::{self, BAD_ADDRESS};
use kubeturn_simulator::{Action, Event, Simulation, WorkerAction};

use crate::{Outcome, linger, settle, until_it_says};

const GOOD: &str = "{kubeProxy: {config: {mode: nftables}}, \
    coreDNS: {upstreams: [192.0.2.53], replicas: 3, resources: {limits: {memory: 0.25Gi}}}}";

/// One control-plane node and three workers.
fn applying(spec: &str) -> Simulation {
    let mut sim = Simulation::new(0, 1).with_workers(3);
    sim.cluster.apply(specs::parse(spec));
    sim
}

/// The nodes whose kube-proxy was restarted.
fn restarted(sim: &Simulation) -> BTreeSet<&str> {
    let nodes = sim.cluster.events().filter_map(|event| match event {
        Event::PodStarted { addon: Addon::KubeProxy, node, .. } => Some(node.as_str()),
        _ => None,
    });
    nodes.collect()
}

#[test]
fn both_change_come_to_rest_and_go_back() -> Outcome {
    let mut sim = applying(GOOD);
    let found = sim.cluster.api.addon_settings();
    assert_eq!((settle(&mut sim)?, restarted(&sim).len()), ("UpToDate".into(), 4));
    let writes = sim.writes;
    sim.run_for(100)?;
    assert_eq!(sim.writes, writes);

    // The API respells a quantity, and a rollback in between must not lose track of it.
    sim.cluster.api.edit_addon_spec(Addon::CoreDns, |spec| {
        spec["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"] = "256Mi".into();
    });
    sim.cluster.apply(specs::parse(&GOOD.replace("192.0.2.53", BAD_ADDRESS)));
    assert_eq!(settle(&mut sim)?, "RolledBack");
    sim.cluster.apply(specs::parse("{}"));
    assert_eq!((settle(&mut sim)?, sim.cluster.api.addon_settings()), ("UpToDate".into(), found));
    Ok(())
}

#[test]
fn upstreams_edit_the_specs_own_corefile_and_either_may_go_first() -> Outcome {
    let (own, upstreams) =
        (r#"corefile: ".:53 {\n  log\n  forward . /etc/resolv.conf\n}\n""#, "upstreams: [192.0.2.53]");
    for (first, last) in [(own, upstreams), (upstreams, own)] {
        let mut sim = applying("{}");
        let found = sim.cluster.api.addon_settings();
        for fields in [first, &format!("{own}, {upstreams}"), last, ""] {
            sim.cluster.apply(specs::parse(&format!("coreDNS: {{{fields}}}")));
            assert_eq!(settle(&mut sim)?, "UpToDate");
            let file = sim.cluster.api.addons[&Addon::CoreDns].file();
            assert_eq!(
                ["log", "192.0.2.53"].map(|word| file.contains(word)),
                [own, upstreams].map(|it| fields.contains(it))
            );
        }
        assert_eq!(sim.cluster.api.addon_settings(), found);
    }
    Ok(())
}

#[test]
fn a_bad_change_is_undone_however_long_the_controller_is_away_at_any_step() -> Outcome {
    for spec in [
        format!("kubeProxy: {{config: {{bindAddress: {BAD_ADDRESS}}}}}"),
        format!("coreDNS: {{upstreams: [{BAD_ADDRESS}], replicas: 3}}"),
        format!("kubeProxy: {{{}}}", specs::resolver_patch(BAD_ADDRESS)),
        format!("coreDNS: {{{}}}", specs::resolver_patch(BAD_ADDRESS)),
    ] {
        let mut sim = applying(&spec);
        let found = sim.cluster.api.addon_settings();
        while !sim.cluster.api.is("Stalled") {
            let before = sim.clone();
            sim.tick()?;
            for write in before.writes..sim.writes {
                let mut fork = before.clone();
                fork.faults.planned = Some((write, kubeturn_simulator::Fate::Crash));
                fork.tick()?;
                fork.cluster.now += 3600;
                assert_ne!(settle(&mut fork)?, "UpToDate");
                assert_eq!(fork.cluster.api.addon_settings(), found, "{spec}, away at write {write}");
                assert!(restarted(&fork).len() <= 1, "{spec}, away at write {write}");
            }
            assert!(sim.cluster.now < 600, "{:?}", sim.violation("it does not stall"));
        }
    }
    Ok(())
}

#[test]
fn another_clients_value_stays_and_the_rest_is_undone() -> Outcome {
    let mut sim = applying("coreDNS: {upstreams: [192.0.2.53], replicas: 3}");
    let mut expected = sim.cluster.api.addon_settings();
    until_it_says(&mut sim, "coredns: restarting")?;
    sim.cluster.api.edit_addon_spec(Addon::CoreDns, |spec| spec["replicas"] = 4.into());
    expected["coredns"]["spec"]["replicas"] = 4.into();
    assert_eq!((settle(&mut sim)?, sim.cluster.api.addon_settings()), ("Overwritten".into(), expected));
    Ok(())
}

#[test]
fn lost_packets_undo_a_change_only_if_they_last() -> Outcome {
    for (seconds, reason) in [(5, "UpToDate"), (20, "RolledBack")] {
        let mut sim = applying("coreDNS: {upstreams: [192.0.2.53]}");
        until_it_says(&mut sim, "1 of 2 new pods answer")?;
        sim.cluster.act(Action::DropPackets(true));
        sim.run_for(seconds)?;
        assert!(sim.cluster.story().contains("gives no answer"));
        sim.cluster.act(Action::DropPackets(false));
        assert_eq!(settle(&mut sim)?, reason);
    }
    Ok(())
}

#[test]
fn the_canary_must_program_a_second_service() -> Outcome {
    let mut sim = applying(GOOD);
    while restarted(&sim).len() < 2 && sim.cluster.now < 600 {
        sim.tick()?;
    }
    let is_new_service = |event: &Event| matches!(event, Event::AddonWritten(request) if matches!(**request, Request::Create(Kind::ProbeService, _)));
    assert_eq!((restarted(&sim).len(), crate::count(&sim, is_new_service)), (2, 2));
    Ok(())
}

#[test]
fn a_node_that_leaves_in_mid_change_undoes_nothing() -> Outcome {
    let mut sim = applying(GOOD);
    until_it_says(&mut sim, "Service on w2")?;
    sim.cluster.act_on("w2", WorkerAction::DeleteNode);
    assert_eq!(settle(&mut sim)?, "UpToDate");
    Ok(())
}

#[test]
fn a_value_that_is_there_already_restarts_kube_proxy_only_if_it_was_put_there_by_hand() -> Outcome {
    for (is_by_hand, restarts) in [(false, 0), (true, 4)] {
        let mut sim = applying("kubeProxy: {config: {mode: iptables}}");
        if is_by_hand {
            sim.cluster.api.edit_addon_file(Addon::KubeProxy, "mode: iptables\n");
        }
        assert_eq!((settle(&mut sim)?, restarted(&sim).len()), ("UpToDate".into(), restarts));
    }
    Ok(())
}

#[test]
fn a_later_edit_is_drift() -> Outcome {
    for (policy, reason) in [("Report", "Drifted"), ("Correct", "UpToDate")] {
        let mut sim =
            applying(&format!("{{coreDNS: {{upstreams: [192.0.2.53], replicas: 3}}, drift: {{policy: {policy}}}}}"));
        let found = sim.cluster.api.addons[&Addon::CoreDns].file().to_owned();
        sim.settle()?;
        let applied = sim.cluster.api.addon_settings();
        sim.cluster.api.edit_addon_spec(Addon::CoreDns, |spec| spec["replicas"] = 4.into());
        sim.cluster.api.edit_addon_file(Addon::CoreDns, &found);
        sim.tick()?;
        for words in ["coreDNS.replicas is 4 and should be 3", "should be \"forward . 192.0.2.53"] {
            assert!(sim.cluster.api.message().contains(words), "{}", sim.cluster.api.message());
        }
        assert_eq!(linger(&mut sim)?, reason);
        assert_eq!(sim.cluster.api.addon_settings() == applied, policy == "Correct");
    }
    Ok(())
}

#[test]
fn kube_proxy_gets_its_update_strategy_back_when_its_file_is_ruined_in_mid_change() -> Outcome {
    let mut sim = applying("kubeProxy: {config: {mode: nftables}}");
    let strategy =
        |sim: &Simulation| sim.cluster.api.addons[&Addon::KubeProxy].workload["spec"]["updateStrategy"].clone();
    let found = strategy(&sim);
    until_it_says(&mut sim, "restarting on w0")?;
    sim.cluster.api.edit_addon_file(Addon::KubeProxy, "just words");
    sim.run_for(120)?;
    assert_eq!((strategy(&sim), restarted(&sim)), (found.clone(), ["w0"].into()));

    sim.cluster.api.edit_addon_file(Addon::KubeProxy, "mode: iptables\n");
    sim.run_for(60)?;
    assert_eq!(sim.cluster.api.reason(), "Overwritten");
    sim.cluster.act(Action::Retry);
    assert_eq!((settle(&mut sim)?, strategy(&sim)), ("UpToDate".into(), found));
    Ok(())
}

#[test]
fn a_probe_that_is_made_after_its_change_has_ended_is_deleted() -> Outcome {
    let mut sim = applying("kubeProxy: {config: {mode: nftables}}");
    sim.run_until(|cluster| cluster.api.message().contains("trying a new Service"))?;
    sim.faults.planned = Some((sim.writes, kubeturn_simulator::Fate::Delayed(400)));
    sim.settle()
}

#[test]
fn a_worker_that_joins_as_a_bad_file_is_written_is_put_back_too() -> Outcome {
    let mut sim = applying(&format!("kubeProxy: {{config: {{bindAddress: {BAD_ADDRESS}}}}}"));
    let mut tries = 0;
    while !sim.cluster.api.is("Stalled") {
        let mut branch = sim.clone();
        branch.cluster.act_on("late", WorkerAction::Join);
        assert_eq!(settle(&mut branch)?, "RolledBack");
        sim.tick()?;
        tries += 1;
    }
    assert!(tries > 5, "{tries}");
    Ok(())
}
