//! A read that keeps failing holds up the work that needs it, and no other.

use kubeturn_api::{Component, Task};
use kubeturn_core::addons::Addon;
use kubeturn_core::rollout::Read;
use kubeturn_simulator::{Action, Flaw, Simulation, specs};

use crate::{Outcome, assert_ready, assert_says, cordoned, restarted, until_it_says};

const EVERY_STAGE: &str =
    "{kubelet: {config: {maxPods: 150}}, kubeProxy: {config: {mode: nftables}}, coreDNS: {replicas: 3}}";
const READS: [Read; 4] = [Read::References, Read::Workers, Read::Addon(Addon::KubeProxy), Read::Addon(Addon::CoreDns)];

fn applying(spec: &str) -> Simulation {
    let mut sim = Simulation::new(0, 3).with_workers(2);
    sim.cluster.apply(specs::parse(spec));
    sim
}

#[test]
fn no_rollout_begins_without_what_it_rehearses_but_certificates_are_renewed() -> Outcome {
    for read in READS {
        let mut sim = applying(EVERY_STAGE);
        sim.faults.lasting_failed_read = Some(read.clone());
        sim.cluster.act(Action::RenewCertificates);
        sim.run_for(600)?;
        assert_eq!((restarted(&sim, Task::Renew).len(), restarted(&sim, Task::Apply).len()), (3, 0), "{read:?}");
        assert_says(&sim, "Reconciling", "Retrying", "it is forbidden");
        sim.faults.lasting_failed_read = None;
        sim.settle()?;
        assert_ready(&sim);
    }
    Ok(())
}

#[test]
fn a_failed_change_is_undone_on_the_control_plane() -> Outcome {
    for read in READS {
        let mut sim = applying("{coreDNS: {replicas: 3}, apiServer: {extraArgs: [{name: v, value: bad}]}}");
        sim.cluster.hosts[1].flaw = Some(Flaw::Crashes);
        sim.run_until(|cluster| cluster.hosts[1].is_in_mid_change())?;
        sim.faults.lasting_failed_read = Some(read.clone());
        sim.run_for(300)?;
        assert_eq!(restarted(&sim, Task::Undo), ["cp0"], "{read:?}");
    }
    Ok(())
}

#[test]
fn the_control_plane_is_changed_without_the_workers_or_an_addon_that_the_change_leaves_alone() -> Outcome {
    for read in [Read::Workers, Read::Addon(Addon::CoreDns)] {
        let mut sim = applying("coreDNS: {replicas: 3}");
        sim.settle()?;
        sim.faults.lasting_failed_read = Some(read.clone());
        sim.cluster.apply(specs::parse("{coreDNS: {replicas: 3}, scheduler: {extraArgs: [{name: v, value: good}]}}"));
        sim.run_for(300)?;
        assert_eq!(restarted(&sim, Task::Apply), ["cp0", "cp1", "cp2"], "{read:?}");
        assert_says(&sim, "Reconciling", "Retrying", "it is forbidden");
    }
    Ok(())
}

#[test]
fn a_worker_or_an_addon_in_hand_is_not_taken_for_gone() -> Outcome {
    for (read, moment) in [(Read::Workers, "w0: changing the kubelet"), (Read::Workers, "kube-proxy: restarting on w0")]
    {
        let mut sim = applying(EVERY_STAGE);
        until_it_says(&mut sim, moment)?;
        sim.faults.lasting_failed_read = Some(read);
        let before = sim.cluster.api.ledger.clone();
        sim.run_for(60)?;
        let after = &sim.cluster.api.ledger;
        assert_eq!((&before.workers, &before.addons), (&after.workers, &after.addons), "{moment}");
        sim.faults.lasting_failed_read = None;
        sim.settle()?;
        assert_ready(&sim);
    }
    Ok(())
}

#[test]
fn a_node_whose_pods_cannot_be_listed_is_not_cordoned() -> Outcome {
    let mut sim = crate::applying(2, specs::setting(&[Component::Scheduler], "good"));
    sim.faults.lasting_failed_read = Some(Read::Pods("cp0".into()));
    until_it_says(&mut sim, "cp0: cannot read it: it is forbidden; will try again")?;
    assert!(cordoned(&sim).is_empty());
    Ok(())
}

#[test]
fn a_node_is_not_changed_once_nobody_knows_whether_the_spec_still_asks_for_it() -> Outcome {
    let mut sim = crate::applying(2, specs::setting(&[Component::Scheduler], "good"));
    sim.run_until(|cluster| cluster.api.nodes["cp0"].unschedulable)?;
    sim.faults.lasting_failed_read = Some(Read::References);
    sim.run_for(120)?;
    assert!(restarted(&sim, Task::Apply).is_empty() && !sim.cluster.api.nodes["cp0"].unschedulable);
    Ok(())
}
