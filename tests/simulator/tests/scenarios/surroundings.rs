//! Admission policies, floating addresses and installers.

use kubeturn_api::{AcceptedRisk, Guard, Installer, Task};
use kubeturn_core::surroundings::outage::FloatingAddress;
use kubeturn_simulator::{Action, specs};

use crate::encryption::keyring;
use crate::{Outcome, applying, assert_ready, assert_remark, assert_says, cordoned, edit, restarted, until_it_says};

#[test]
fn a_policy_that_refuses_agents_is_named_before_any_cordon() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.faults.policy_denies = true;
    until_it_says(&mut sim, "no-privileged-pods denied the request; will try again")?;
    assert!(cordoned(&sim).is_empty());
    sim.faults.policy_denies = false;
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn a_node_is_given_back_if_its_cordon_takes_a_webhook_down() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.faults.webhook_pinned_to = Some("cp0".into());
    sim.run_until(|cluster| cluster.api.nodes["cp0"].unschedulable)?;
    sim.run_until(|cluster| !cluster.api.nodes["cp0"].unschedulable)?;
    assert_says(&sim, "Reconciling", "NotAdmitted", "policy.example.com");
    assert!(restarted(&sim, Task::Apply).is_empty());
    Ok(())
}

#[test]
fn the_node_with_the_floating_address_goes_after_etcds_leader() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.faults.floating_address = Some(FloatingAddress { holder: "cp0".into(), lease_seconds: 15 });
    sim.cluster.act(Action::Elect(1));
    sim.settle()?;
    assert_eq!(restarted(&sim, Task::Apply), ["cp2", "cp1", "cp0"]);
    Ok(())
}

#[test]
fn an_installer_guards_turning_encryption_on_and_nothing_after_that() -> Outcome {
    let mut sim = applying(1, specs::good());
    sim.settle()?;
    sim.cluster.api.edit_node("cp0", |node| node.installer = Some(Installer::ClusterApi));
    sim.run_for(60)?;
    assert_ready(&sim);
    assert_remark(&sim, "Cluster API replaces the machines");

    sim.cluster.apply(specs::encrypted(1));
    sim.settle()?;
    assert_says(&sim, "Stalled", "Refused", "{guard: Installer, field: secretsEncryption}");
    let waiver = AcceptedRisk { guard: Guard::Installer, field: "secretsEncryption".into() };
    edit(&mut sim, |spec| spec.accept_risks.push(waiver));
    sim.settle()?;
    assert_ready(&sim);
    assert!(keyring(&sim).writes.is_some_and(|key| key.starts_with("v1-")));
    sim.cluster.apply(specs::encrypted(2));
    sim.settle()?;
    assert_ready(&sim);
    assert!(keyring(&sim).writes.is_some_and(|key| key.starts_with("v2-")));
    Ok(())
}
