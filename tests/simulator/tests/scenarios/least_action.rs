use kubeturn_api::{Approval, ClusterConfigSpec, Component, DrainMode, Task};
use kubeturn_simulator::{Action, Event, Flaw, Simulation, specs};

use crate::{Outcome, applying, assert_ready, assert_says, cordoned, count, jobs, restarted};

fn is_more_than_status(event: &Event) -> bool {
    !matches!(event, Event::Applied(_) | Event::Did(_) | Event::Status(_))
}

#[test]
fn an_empty_first_spec_only_looks_at_the_nodes() -> Outcome {
    let mut sim = applying(3, ClusterConfigSpec::default());
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(sim.cluster.orders().filter(|order| order.task == Task::Inspect).count(), 3);
    assert_eq!(
        (jobs(&sim), cordoned(&sim).len(), count(&sim, |event| matches!(event, Event::Published(_)))),
        (3, 0, 0)
    );
    Ok(())
}

#[test]
fn editing_the_rollout_section_or_deleting_the_resource_starts_nothing() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.settle()?;
    let before = count(&sim, is_more_than_status);
    let mut spec = specs::good();
    spec.rollout.control_plane.drain = DrainMode::Never;
    sim.cluster.apply(spec);
    sim.settle()?;
    assert_ready(&sim);
    sim.cluster.act(Action::DeleteResource);
    sim.settle()?;
    assert_eq!(count(&sim, is_more_than_status), before);
    Ok(())
}

#[test]
fn a_node_that_would_not_change_is_not_cordoned() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.cluster.hosts[1].runs = specs::settings(&specs::good());
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(cordoned(&sim), ["cp0", "cp2"]);
    Ok(())
}

#[test]
fn emptying_the_spec_puts_kubeadm_config_back() -> Outcome {
    let mut sim = applying(3, specs::good());
    let found = sim.cluster.api.kubeadm.config.clone();
    sim.settle()?;
    assert_ne!(sim.cluster.api.kubeadm.config, found);
    sim.cluster.apply(ClusterConfigSpec::default());
    sim.settle()?;
    assert_eq!(sim.cluster.api.kubeadm.config, found);
    assert_eq!(restarted(&sim, Task::Apply).len(), 6);
    Ok(())
}

/// The nodes that were told to start the static pods themselves.
fn whole_rehearsals(sim: &Simulation) -> Vec<&str> {
    let orders = sim.cluster.orders().filter(|order| order.task == Task::Rehearse && !order.shares_rehearsal);
    orders.map(|order| order.node.as_str()).collect()
}

#[test]
fn nodes_with_the_same_inputs_share_one_rehearsal() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(whole_rehearsals(&sim), ["cp0"]);
    Ok(())
}

#[test]
fn a_node_with_other_inputs_rehearses_alone_before_any_cordon() -> Outcome {
    let mut sim = applying(3, specs::bad());
    sim.cluster.hosts[2].flaw = Some(Flaw::FailsRehearsal);
    sim.settle()?;
    assert_says(&sim, "Stalled", "RehearsalFailed", "cp2");
    assert_eq!((whole_rehearsals(&sim), cordoned(&sim)), (vec!["cp0", "cp2"], vec![]));
    Ok(())
}

fn with_replicas() -> ClusterConfigSpec {
    ClusterConfigSpec { core_dns: specs::parse("coreDNS: {replicas: 3}").core_dns, ..specs::good() }
}

#[test]
fn a_revision_that_touches_no_host_starts_no_job_and_still_waits_for_approval() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.settle()?;
    let (before, applied) = (jobs(&sim), sim.cluster.api.ledger.applied.id.clone());
    let mut spec = with_replicas();
    spec.rollout.approval = Approval::Manual;
    sim.cluster.apply(spec);
    sim.run_for(100)?;
    assert_says(&sim, "Reconciling", "AwaitingApproval", "");
    assert_eq!(sim.cluster.api.status().and_then(|status| status.nodes.as_ref()).map(|nodes| nodes.updated), Some(3));
    assert_eq!((jobs(&sim), &sim.cluster.api.ledger.applied.id), (before, &applied));

    sim.cluster.apply(with_replicas());
    sim.settle()?;
    assert_ready(&sim);
    assert!(sim.cluster.orders().skip(before).all(|order| order.task == Task::Inspect));
    Ok(())
}

#[test]
fn a_node_that_has_drifted_takes_a_revision_that_would_not_touch_it() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.settle()?;
    sim.cluster.hosts[1].edited.insert(Component::ApiServer);
    sim.run_until(|cluster| cluster.api.is("Drifted"))?;
    sim.cluster.apply(with_replicas());
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(restarted(&sim, Task::Apply)[3..], ["cp1"]);
    Ok(())
}

#[test]
fn a_lone_node_gets_a_stand_in_unless_it_cannot_run_one_and_then_the_plan_says_why() -> Outcome {
    for (nodes, wish, lacks_nft, has_stand_in, outage) in [
        (1, None, false, true, ""),
        (
            1,
            None,
            true,
            false,
            "about 10 s while its only server restarts, since no stand-in can run there: nft is not",
        ),
        (1, Some(false), false, false, "standIn is false"),
        (3, None, false, false, ""),
        (3, Some(true), false, true, ""),
    ] {
        let mut spec = specs::setting(&[Component::ApiServer], "good");
        spec.rollout.control_plane.stand_in = wish;
        spec.rollout.approval = Approval::Manual;
        let mut sim = applying(nodes, spec.clone());
        sim.cluster.hosts[0].lacks_nft = lacks_nft;
        sim.run_for(100)?;
        let said = sim.cluster.api.status().and_then(|status| status.plan.clone()).unwrap().outages.concat();
        assert!(said.contains(outage) && said.is_empty() == outage.is_empty(), "{nodes} {wish:?}: {said}");

        spec.rollout.approval = Approval::Automatic;
        sim.cluster.apply(spec);
        sim.settle()?;
        assert_ready(&sim);
        let order = sim.cluster.orders().find(|order| order.task == Task::Apply).unwrap();
        assert_eq!((order.stand_in, order.may_bypass), (has_stand_in, wish != Some(false)));
    }
    Ok(())
}

#[test]
fn the_controller_rests_for_two_minutes_unless_something_falls_due_sooner() -> Outcome {
    for (spec, workers, seconds) in [
        ("scheduler: {extraArgs: [{name: v, value: '2'}]}", 60, 120),
        ("{kubelet: {config: {maxPods: 150}}, drift: {interval: 1h}}", 60, 30),
        ("drift: {interval: 30s}", 0, 15),
        ("certificates: {renewBefore: 720h}", 0, 120),
    ] {
        let mut sim = Simulation::new(0, 1).with_workers(workers);
        sim.cluster.apply(specs::parse(spec));
        sim.run_until(|cluster| cluster.api.is("Ready") && cluster.api.ledger.read_only_jobs.is_empty())?;
        sim.run_until(|cluster| cluster.api.ledger.drift.extra.is_empty())?;
        assert_eq!(sim.cluster.rest(), Some(seconds), "{spec}");
    }
    Ok(())
}

#[test]
fn coredns_resources_reach_the_hosts_which_keep_them_for_an_upgrade() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.settle()?;
    let core_dns = specs::parse("coreDNS: {resources: {limits: {memory: 256Mi}}}").core_dns;
    sim.cluster.apply(ClusterConfigSpec { core_dns: core_dns.clone(), ..specs::good() });
    sim.settle()?;
    assert!(sim.cluster.hosts.iter().all(|host| host.runs.core_dns == core_dns));
    Ok(())
}
