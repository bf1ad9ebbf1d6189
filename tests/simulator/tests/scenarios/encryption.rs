use kubeturn_api::{
    Approval, CampaignTask, ClusterConfigSpec, Component, DriftPolicy, EncryptionPass, EncryptionStatus, Keyring, Task,
    Version,
};
use kubeturn_simulator::{Action, Cluster, Fate, Flaw, Host, Simulation, Violation, specs};

use crate::{Outcome, applying, assert_ready, assert_says, restarted};

fn encrypted() -> Result<Simulation, Violation> {
    let mut sim = applying(3, specs::encrypted(1));
    sim.settle()?;
    Ok(sim)
}

fn status(cluster: &Cluster) -> EncryptionStatus {
    cluster.api.status().and_then(|status| status.secrets_encryption.clone()).unwrap_or_default()
}

pub fn keyring(sim: &Simulation) -> Keyring {
    sim.cluster.hosts[0].keys.keyring.clone()
}

fn reach(sim: &mut Simulation, pass: EncryptionPass) -> Outcome {
    sim.run_until(|cluster| status(cluster).pass == Some(pass))
}

#[test]
fn each_change_takes_its_passes_and_no_more() -> Outcome {
    use EncryptionPass::{Drop, Generate, Purge, Read, Rewrite, Write};
    let mut sim = Simulation::new(0, 3);
    for (spec, expected, restarts) in [
        (specs::decrypted(), &[Write][..], 0),
        (specs::encrypted(1), &[Generate, Read, Write, Rewrite, Purge], 6),
        (ClusterConfigSpec::default(), &[], 0),
        (specs::encrypted(1), &[], 0),
        (specs::encrypted(0), &[Generate, Read, Write, Rewrite, Drop, Purge], 9),
        (specs::decrypted(), &[Write, Rewrite, Drop], 6),
    ] {
        let (before, mut passes) = (restarted(&sim, Task::Apply).len(), Vec::new());
        sim.cluster.apply(spec);
        while !sim.cluster.api.is("Ready") {
            sim.tick()?;
            passes.extend(status(&sim.cluster).pass);
        }
        passes.dedup();
        assert_eq!((&passes[..], restarted(&sim, Task::Apply).len() - before), (expected, restarts));
        assert!(restarts == 0 || status(&sim.cluster).rewritten >= 5);
    }
    Ok(())
}

/// The nodes whose order to purge stands.
fn purging(cluster: &Cluster) -> usize {
    cluster.api.ledger.read_only_jobs.values().filter(|job| job.campaign_task == Some(CampaignTask::Purge)).count()
}

#[test]
fn every_node_purges_before_ready_one_at_a_time_and_the_leader_last() -> Outcome {
    let mut sim = applying(3, specs::encrypted(1));
    sim.cluster.act(Action::Elect(0));
    while !sim.cluster.api.is("Ready") {
        sim.tick()?;
        assert!(purging(&sim.cluster) <= 1);
    }
    assert_eq!(sim.cluster.secrets.purged, ["cp1", "cp2", "cp0"]);
    assert_eq!(status(&sim.cluster).leftover, None);

    sim.cluster.secrets.is_etcd_old = true;
    sim.cluster.apply(specs::encrypted(2));
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(status(&sim.cluster).leftover.as_deref(), Some("etcd 3.5.16 is not safe to defragment"));
    Ok(())
}

#[test]
fn an_edit_waits_for_the_purge_in_hand_and_the_rest_follow_it() -> Outcome {
    let mut sim = applying(3, specs::encrypted(1));
    sim.run_until(|cluster| purging(cluster) == 1)?;
    let (target, done) = (sim.cluster.api.ledger.rollout.revision.id.clone(), sim.cluster.secrets.purged.len());
    sim.cluster.apply(specs::good());
    sim.run_until(|cluster| cluster.api.ledger.rollout.revision.id != target)?;
    assert_eq!(sim.cluster.secrets.purged.len(), done + 1);
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(sim.cluster.secrets.purged.len(), 3);
    Ok(())
}

#[test]
fn a_refused_secret_keeps_the_old_key_until_it_can_be_rewritten() -> Outcome {
    let mut sim = encrypted()?;
    sim.cluster.secrets.is_refused = true;
    sim.cluster.apply(specs::encrypted(2));
    sim.run_for(1200)?;
    sim.run_until(|cluster| cluster.api.reason() == "RewriteBlocked")?;
    assert_says(
        &sim,
        "Reconciling",
        "RewriteBlocked",
        "1 of the Secrets cannot be rewritten, so every key stays: shop/last",
    );
    assert_eq!(keyring(&sim).reads.len(), 2);
    sim.cluster.secrets.is_refused = false;
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn a_rollback_in_mid_rotation_takes_no_key_back() -> Outcome {
    let mut sim = encrypted()?;
    sim.cluster.apply(specs::encrypted(2));
    reach(&mut sim, EncryptionPass::Write)?;
    sim.cluster.hosts[2].flaw = Some(Flaw::Crashes);
    sim.cluster.apply(specs::bad());
    sim.settle()?;
    assert_says(&sim, "Stalled", "RolledBack", "cp2");
    assert_eq!(restarted(&sim, Task::Undo).len(), 2);
    assert!(keyring(&sim).writes.is_some_and(|key| key.starts_with("v2-")));
    sim.cluster.apply(ClusterConfigSpec::default());
    sim.settle()?;
    assert_says(&sim, "Ready", "UpToDate", "");
    assert!(keyring(&sim).writes.is_some_and(|key| key.starts_with("v2-")));
    Ok(())
}

#[test]
fn a_server_without_a_node_holds_up_the_next_pass() -> Outcome {
    let mut sim = applying(3, specs::encrypted(1));
    reach(&mut sim, EncryptionPass::Read)?;
    sim.cluster.act(Action::DeleteNode(2));
    sim.run_for(900)?;
    assert_eq!((keyring(&sim).writes, status(&sim.cluster).pass), (None, Some(EncryptionPass::Read)));
    sim.cluster.act(Action::Register(2));
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn a_node_that_joins_without_the_key_goes_first() -> Outcome {
    let mut sim = applying(3, specs::encrypted(1));
    reach(&mut sim, EncryptionPass::Write)?;
    sim.cluster.act(Action::Join(Keyring::default()));
    sim.settle()?;
    assert_eq!(restarted(&sim, Task::Apply)[3], "cp3");
    Ok(())
}

#[test]
fn a_hand_made_configuration_is_refused_and_left_alone() -> Outcome {
    let mut sim = applying(3, specs::encrypted(1));
    sim.cluster.hosts[1].keys.is_hand_made = true;
    sim.settle()?;
    assert_says(&sim, "Stalled", "Refused", "cp1: the flag names another file");
    sim.cluster.apply(ClusterConfigSpec::default());
    sim.settle()?;
    assert_ready(&sim);
    assert!(restarted(&sim, Task::Apply).is_empty());
    Ok(())
}

#[test]
fn a_rotation_waits_for_approval_and_a_pause_holds_the_rewriting() -> Outcome {
    let (mut sim, mut spec) = (encrypted()?, specs::encrypted(2));
    spec.rollout.approval = Approval::Manual;
    sim.cluster.apply(spec.clone());
    sim.run_for(600)?;
    let plan = sim.cluster.api.status().and_then(|status| status.plan.clone()).expect("no plan");
    assert_eq!(plan.groups[0].changes[0].expected, "on with a new key of version 2");
    assert_eq!(keyring(&sim).reads.len(), 1);

    spec.rollout.approved_revision = plan.revision;
    sim.cluster.apply(spec.clone());
    reach(&mut sim, EncryptionPass::Rewrite)?;
    spec.rollout.paused = true;
    sim.cluster.apply(spec);
    sim.run_for(600)?;
    assert_says(&sim, "Reconciling", "Paused", "secretsEncryption is in its Rewrite pass");
    assert!(sim.cluster.secrets.stored.iter().flatten().any(|key| key.starts_with("v1-")));
    Ok(())
}

#[test]
fn a_retired_key_that_is_found_in_use_is_read_with_again() -> Outcome {
    let mut sim = encrypted()?;
    let old = keyring(&sim).writes.expect("no key");
    sim.cluster.apply(specs::encrypted(2));
    sim.settle()?;
    sim.cluster.act(Action::StrayWrite(old));
    sim.cluster.apply(specs::encrypted(3));
    sim.settle()?;
    assert_ready(&sim);
    Ok(())
}

#[test]
fn the_flag_returns_to_kubeadm_config_even_in_an_upgrade() -> Outcome {
    let mut sim = encrypted()?;
    sim.cluster.hosts[0].versions.images = Version::new(1, 34, 0);
    sim.cluster.act(Action::ResetKubeadmConfig);
    sim.run_for(10)?;
    assert_says(&sim, "Reconciling", "UpgradeInProgress", "");
    assert!(sim.cluster.api.kubeadm.config.to_string().contains("kubeturn/encryption.yaml"));
    Ok(())
}

#[test]
fn a_ledger_from_before_a_rotation_makes_no_server_write_with_its_key() -> Outcome {
    let mut sim = encrypted()?;
    let old = sim.cluster.api.ledger.clone();
    sim.cluster.apply(specs::encrypted(2));
    sim.settle()?;
    let rotated = keyring(&sim);
    sim.cluster.api.ledger = old;
    sim.cluster.act(Action::Retry);
    sim.run_until(|cluster| cluster.api.reason() == "LedgerBehind")?;
    sim.cluster.act(Action::Retry);
    sim.run_for(10)?;
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(keyring(&sim), rotated);
    Ok(())
}

#[test]
fn drift_is_corrected_while_a_webhook_holds_up_the_rewriting() -> Outcome {
    let mut spec =
        ClusterConfigSpec { scheduler: specs::setting(&[Component::Scheduler], "a").scheduler, ..specs::encrypted(1) };
    spec.drift.policy = DriftPolicy::Correct;
    let mut sim = applying(3, spec);
    sim.cluster.secrets.is_refused = true;
    sim.run_until(|cluster| cluster.api.reason() == "RewriteBlocked")?;
    sim.cluster.hosts[1].edited.insert(Component::Scheduler);
    sim.run_until(|cluster| cluster.hosts[1].edited.is_empty())
}

/// Checks status, etcd, each host and `kubeadm-config`. `None` is for no encryption.
#[track_caller]
fn assert_stored(sim: &Simulation, version: Option<u32>) {
    assert_ready(sim);
    let key = status(&sim.cluster).write_key;
    assert_eq!(key.as_ref().and_then(|key| key.split('-').next()), version.map(|v| format!("v{v}")).as_deref());
    assert!(sim.cluster.secrets.stored.iter().all(|stored| *stored == key));
    assert_eq!(sim.cluster.api.kubeadm.config.to_string().contains("kubeturn/encryption.yaml"), version.is_some());
    let only_that_key = Keyring { reads: key.iter().cloned().collect(), writes: key };
    assert!(sim.cluster.hosts.iter().all(|host| host.keys.keyring == only_that_key));
}

#[test]
fn secrets_are_encrypted_rotated_twice_and_decrypted_with_a_crash_in_each_pass() -> Outcome {
    use EncryptionPass::{Drop, Generate, Read, Rewrite, Write};
    let mut sim = Simulation::new(0, 3).with_workers(1);
    let found = sim.cluster.api.kubeadm.config.clone();
    for (version, passes) in [
        (Some(1), &[Generate, Read, Write, Rewrite][..]),
        (Some(2), &[Generate, Read, Write, Rewrite, Drop]),
        (Some(3), &[Generate, Read, Write, Rewrite, Drop]),
        (None, &[Write, Rewrite, Drop]),
    ] {
        sim.cluster.apply(version.map_or_else(specs::decrypted, specs::encrypted));
        for pass in passes {
            reach(&mut sim, *pass)?;
            sim.faults.planned = Some((sim.writes, Fate::Crash));
        }
        sim.settle()?;
        assert_stored(&sim, version);
        // Clients write the other two of the seven themselves.
        assert!(status(&sim.cluster).rewritten >= 5);
    }
    assert_eq!(sim.cluster.api.kubeadm.config, found);
    assert!(sim.cluster.orders().all(|order| order.node != "w0" || order.task == Task::Inspect));
    Ok(())
}

#[test]
fn a_revert_in_mid_rotation_ends_on_a_key_of_the_earlier_version() -> Outcome {
    let mut sim = applying(3, specs::encrypted(2));
    sim.settle()?;
    sim.cluster.apply(specs::encrypted(3));
    reach(&mut sim, EncryptionPass::Rewrite)?;
    sim.cluster.apply(specs::encrypted(4));
    let writes_with_4 = |host: &Host| host.keys.keyring.writes.as_ref().is_some_and(|key| key.starts_with("v4-"));
    sim.run_until(|cluster| cluster.hosts.iter().any(writes_with_4))?;
    assert!(!sim.cluster.hosts.iter().all(writes_with_4));
    sim.cluster.apply(specs::encrypted(3));
    sim.settle()?;
    assert_stored(&sim, Some(3));
    Ok(())
}

#[test]
fn the_flag_returns_to_kubeadm_config_while_a_node_is_silent() -> Outcome {
    let mut sim = applying(3, specs::encrypted(1));
    sim.settle()?;
    let published = sim.cluster.api.kubeadm.config.clone();
    sim.cluster.apply(ClusterConfigSpec {
        scheduler: specs::setting(&[Component::Scheduler], "good").scheduler,
        ..specs::encrypted(1)
    });
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.act(Action::PowerOff(0));
    sim.run_until(|cluster| cluster.api.is("Stalled"))?;
    sim.cluster.act(Action::ResetKubeadmConfig);
    assert_ne!(sim.cluster.api.kubeadm.config, published);
    sim.run_for(10)?;
    assert_eq!(sim.cluster.api.kubeadm.config, published);
    assert_says(&sim, "Stalled", "NodeSilent", "cp0");
    Ok(())
}

#[test]
fn a_corefile_that_fails_does_not_hold_up_a_rotation() -> Outcome {
    let mut sim = applying(3, specs::encrypted(1));
    sim.settle()?;
    let mut spec = specs::encrypted(2);
    spec.core_dns.upstreams = vec![specs::BAD_ADDRESS.into()];
    sim.cluster.apply(spec);
    sim.settle()?;
    assert_says(&sim, "Stalled", "RolledBack", "coredns");
    let keys = sim.cluster.api.status().and_then(|status| status.secrets_encryption.clone()).expect("a status");
    assert_eq!((keys.pass, keys.read_keys.len()), (None, 1));
    assert!(keys.write_key.is_some_and(|key| key.starts_with("v2-")));
    Ok(())
}
