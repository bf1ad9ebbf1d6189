//! Upgrades from `kubernetesVersion`, and a ledger that has been restored.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kubeturn_api::{Approval, ClusterConfigSpec, Component, Task, UpgradePhase, Version};
use kubeturn_simulator::{Action, Simulation, Violation, WorkerAction, specs};

use crate::{Outcome, assert_ready, assert_says, cordoned, edit, linger, restarted, settle};

const OLD: Version = Version::new(1, 33, 0);
const NEW: Version = Version::new(1, 34, 3);

fn upgrading(to: &str) -> Simulation {
    let mut sim = Simulation::new(0, 3).with_workers(2);
    sim.cluster.tell_versions();
    sim.cluster.apply(specs::at_version(to));
    sim
}

fn until_phase(sim: &mut Simulation, phase: UpgradePhase) -> Outcome {
    sim.run_until(|cluster| cluster.api.ledger.upgrade.as_ref().is_some_and(|upgrade| upgrade.phase == phase))
}

fn images(sim: &Simulation) -> Vec<Version> {
    sim.cluster.hosts.iter().map(|host| host.versions.images).collect()
}

fn at_the_hold() -> Result<Simulation, Violation> {
    let mut sim = upgrading("v1.34.3");
    edit(&mut sim, |spec| spec.rollout.approval = Approval::Manual);
    sim.run_until(|cluster| cluster.api.reason() == "AwaitingApproval")?;
    sim.cluster.act(Action::Approve(sim.cluster.api.ledger.rollout.revision.id.clone()));
    until_phase(&mut sim, UpgradePhase::Hold)?;
    linger(&mut sim)?;
    Ok(sim)
}

#[test]
fn the_control_plane_goes_twice_and_then_each_kubelet_behind_a_cordon() -> Outcome {
    let mut sim = upgrading("v1.34.3");
    sim.settle()?;
    assert_ready(&sim);
    let planes = ["cp0", "cp1", "cp2"];
    let mut order = restarted(&sim, Task::Apply);
    assert_eq!(order, cordoned(&sim));
    order.chunks_mut(3).for_each(<[&str]>::sort_unstable);
    assert_eq!(order, [&planes[..], &planes, &planes, &["w0", "w1"]].concat());
    assert_eq!(sim.cluster.api.kubeadm.config["kubernetesVersion"], "v1.34.3");
    Ok(())
}

#[test]
fn a_patch_release_has_no_trial_and_the_present_version_restarts_nothing() -> Outcome {
    for (version, restarts) in [("v1.33.7", 8), ("1.33.0", 0)] {
        let mut sim = upgrading(version);
        sim.settle()?;
        assert_ready(&sim);
        assert_eq!(restarted(&sim, Task::Apply).len(), restarts);
    }
    Ok(())
}

#[test]
fn manual_approval_waits_before_the_point_of_no_return_for_a_value_of_its_own() -> Outcome {
    let mut sim = at_the_hold()?;
    assert_says(&sim, "Reconciling", "AwaitingApproval", "runs v1.34.3 as 1.33");
    let status = sim.cluster.api.status().and_then(|status| status.upgrade.clone()).expect("no upgrade");
    assert!(status.is_reversible && status.snapshot.is_some());
    edit(&mut sim, |spec| spec.rollout.approved_revision = status.approval.expect("nothing to approve"));
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn a_wrong_step_is_refused_with_the_reason() -> Outcome {
    for (version, why) in [("v1.35.0", "go to 1.34 first"), ("v1.32.9", "cannot go down")] {
        let mut sim = upgrading("v1.33.0");
        sim.settle()?;
        sim.cluster.apply(specs::at_version(version));
        sim.settle()?;
        assert!(
            sim.cluster.api.is("Stalled") && sim.cluster.api.message().contains(why),
            "{}",
            sim.cluster.api.message()
        );
        assert!(cordoned(&sim).is_empty());
    }
    let mut sim = upgrading("v1.34.3");
    sim.cluster.worker("w1").versions.kubelet = Some(Version::new(1, 30, 2));
    sim.settle()?;
    assert_says(&sim, "Stalled", "Refused", "no kubelet before 1.31: w1 has v1.30.2");
    Ok(())
}

#[test]
fn a_node_that_fails_the_trial_takes_the_others_back_and_a_retry_goes_on() -> Outcome {
    let mut sim = upgrading("v1.34.3");
    sim.cluster.hosts[2].fails_on_new_version = true;
    assert_eq!(linger(&mut sim)?, "RolledBack");
    assert_eq!((images(&sim), restarted(&sim, Task::Undo).len()), (vec![OLD; 3], 2));
    sim.cluster.hosts[2].fails_on_new_version = false;
    sim.cluster.act(Action::Retry);
    linger(&mut sim)?;
    assert_ready(&sim);
    assert_eq!(images(&sim), [NEW; 3]);
    Ok(())
}

#[test]
fn past_the_point_of_no_return_the_old_version_is_refused() -> Outcome {
    let mut sim = upgrading("v1.34.3");
    sim.run_until(|cluster| cluster.api.ledger.upgrade.as_ref().is_some_and(|upgrade| upgrade.reached.is_some()))?;
    sim.cluster.apply(specs::at_version("v1.33.0"));
    linger(&mut sim)?;
    assert_says(&sim, "Stalled", "Refused", "has passed its point of no return");
    assert_eq!(images(&sim), [NEW; 3]);
    Ok(())
}

#[test]
fn an_upgrade_by_hand_is_reported_and_never_undone() -> Outcome {
    let mut sim = at_the_hold()?;
    let later = Version::new(1, 34, 5);
    sim.cluster.store_version(later);
    for host in &mut sim.cluster.hosts {
        (host.versions.images, host.versions.emulated) = (later, None);
    }
    linger(&mut sim)?;
    assert_says(&sim, "Drifted", "Drifted", "has been upgraded to v1.34.5. That is never undone");

    // The rest of the spec still works.
    sim.cluster.apply(ClusterConfigSpec { kubernetes_version: Some("v1.34.3".into()), ..specs::good() });
    assert_eq!(linger(&mut sim)?, "Drifted");
    assert!(sim.cluster.hosts.iter().all(|host| !host.runs.control_plane.is_empty()));
    assert_eq!(images(&sim), [later; 3]);
    Ok(())
}

#[test]
fn a_worker_that_is_down_delays_only_itself() -> Outcome {
    let mut sim = upgrading("v1.34.3");
    edit(&mut sim, |spec| spec.rollout.workers.max_unavailable = Some(IntOrString::Int(2)));
    sim.run_for(5)?;
    sim.cluster.act_on("w1", WorkerAction::PowerOff);
    linger(&mut sim)?;
    assert_says(&sim, "Reconciling", "NodeDown", "w1");
    assert_eq!(sim.cluster.worker("w0").versions.kubelet, Some(NEW));
    sim.cluster.act_on("w1", WorkerAction::PowerOn);
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn a_restored_ledger_changes_nothing_until_someone_asks() -> Outcome {
    let mut sim = crate::applying(3, specs::good());
    sim.settle()?;
    let saved = sim.cluster.api.ledger.clone();
    sim.cluster.apply(specs::setting(&[Component::ApiServer, Component::Etcd], "later"));
    sim.settle()?;
    let before = sim.cluster.configuration()["hosts"].take();

    sim.cluster.act(Action::RestoreLedger(saved));
    sim.cluster.apply(specs::good());
    linger(&mut sim)?;
    assert_says(&sim, "Stalled", "LedgerBehind", "has probably been restored");
    assert_eq!(sim.cluster.configuration()["hosts"], before);
    sim.cluster.act(Action::Retry);
    sim.run_for(60)?;
    assert_eq!(settle(&mut sim)?, "UpToDate");
    Ok(())
}

#[test]
fn a_later_patch_that_no_node_has_taken_can_be_withdrawn() -> Outcome {
    let mut sim = upgrading("v1.34.3");
    sim.run_until(|cluster| cluster.api.ledger.upgrade.as_ref().is_some_and(|upgrade| upgrade.reached.is_some()))?;
    sim.cluster.hosts.iter_mut().for_each(|host| host.fails_on_new_version = true);
    sim.cluster.apply(specs::at_version("v1.34.30"));
    assert_eq!(linger(&mut sim)?, "RolledBack");
    sim.cluster.hosts.iter_mut().for_each(|host| host.fails_on_new_version = false);
    sim.cluster.apply(specs::at_version("v1.34.3"));
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(images(&sim), [NEW; 3]);
    Ok(())
}

#[test]
fn no_worker_that_is_up_goes_unchecked_for_want_of_budget() -> Outcome {
    let mut sim = upgrading("v1.34.3");
    sim.run_for(5)?;
    sim.cluster.act_on("w1", WorkerAction::PowerOff);
    linger(&mut sim)?;
    assert_says(&sim, "Reconciling", "NodeDown", "maxUnavailable");
    assert_eq!(images(&sim), [OLD; 3]);
    Ok(())
}

#[test]
fn an_upgrade_by_hand_to_an_earlier_patch_ends_the_trial() -> Outcome {
    let mut sim = at_the_hold()?;
    let between = Version::new(1, 34, 1);
    sim.cluster.store_version(between);
    for host in &mut sim.cluster.hosts {
        (host.versions.images, host.versions.emulated) = (between, None);
    }
    sim.cluster.apply(ClusterConfigSpec::default());
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(images(&sim), [between; 3]);
    Ok(())
}
