//! Drift, upgrades, certificates and encryption.

use kubeturn_api::{Component, EncryptionPass, Version};
use kubeturn_core::addons::Addon;
use kubeturn_simulator::{Action, Cluster, Simulation, WorkerAction, specs};

use crate::addons::UPSTREAMS;
use crate::control_plane::API_SERVER;
use crate::workers::MAX_PODS;
use crate::{Run, Scenario, applying, running, settled};

pub const ENCRYPTED: &str = "secretsEncryption: {enabled: true, keyVersion: 1}";
const CORRECT: &str = "drift: {policy: Correct}";

pub const SCENARIOS: &[Scenario] = &[
    ("drift-reported-and-retried", drift_reported_and_retried),
    ("drift-on-a-worker", drift_on_a_worker),
    ("drift-in-the-api", drift_in_the_api),
    ("upgrade", upgrade),
    ("renewal-when-due", renewal_when_due),
    ("renewal-on-request", renewal_on_request),
    ("encryption-on", encryption_on),
    ("encryption-rotated", encryption_rotated),
    ("encryption-reverted", encryption_reverted),
    ("encryption-off", encryption_off),
    ("encryption-refused-secret", encryption_refused_secret),
];

fn edit_by_hand(sim: &mut Simulation, host: usize) {
    sim.cluster.hosts[host].edited.insert(Component::ApiServer);
    sim.cluster.say(&format!("the API server's manifest on cp{host} loses its flag"));
}

fn is_in(cluster: &Cluster, pass: EncryptionPass) -> bool {
    cluster.api.status().and_then(|status| status.secrets_encryption.as_ref()?.pass) == Some(pass)
}

fn drift_reported_and_retried() -> Run {
    let mut sim = running(2, 0, API_SERVER)?;
    edit_by_hand(&mut sim, 1);
    sim.run_for(60)?;
    sim.cluster.act(Action::Retry);
    settled(sim)
}

fn drift_on_a_worker() -> Run {
    let mut sim = running(1, 2, &format!("{MAX_PODS}\n{CORRECT}"))?;
    sim.cluster.act_on("w0", WorkerAction::EditMaxPods(90));
    // Workers are first inspected half an interval after a change.
    sim.cluster.now += 5 * 3600;
    sim.run_for(120)?;
    Ok(sim)
}

fn drift_in_the_api() -> Run {
    let mut sim = running(1, 1, &[API_SERVER, MAX_PODS, UPSTREAMS, CORRECT].join("\n"))?;
    sim.cluster.api.edit_kubeadm_config(|config| config["apiServer"]["extraArgs"][0]["value"] = "4".into());
    sim.cluster.api.edit_kubelet_config(|config| config["maxPods"] = 90.into());
    sim.cluster.api.edit_addon_spec(Addon::CoreDns, |spec| spec["replicas"] = 4.into());
    sim.cluster.say("another client edits kubeadm-config and kubelet-config, and scales CoreDNS");
    settled(sim)
}

fn upgrade() -> Run {
    let mut sim = running(2, 0, API_SERVER)?;
    for index in 0..2 {
        let now = sim.cluster.now;
        sim.cluster.say(&format!("kubeadm upgrade runs on cp{index} for 20s"));
        edit_by_hand(&mut sim, index);
        let host = &mut sim.cluster.hosts[index];
        (host.upgrade, host.versions.images) = (Some((now, true)), Version::new(1, 34, 0));
        sim.run_for(20)?;
        sim.cluster.hosts[index].upgrade = Some((now, false));
    }
    settled(sim)
}

fn renewal_when_due() -> Run {
    let mut sim = applying(2, 0, "certificates: {renewBefore: 720h}");
    sim.cluster.hosts[1].leaves_end = 20 * 24 * 3600;
    sim.cluster.say("the certificates of cp1 have 20 days left");
    settled(sim)
}

fn renewal_on_request() -> Run {
    let mut sim = running(2, 0, "{}")?;
    sim.cluster.act(Action::RenewCertificates);
    sim.run_until(|cluster| cluster.hosts[0].is_in_mid_change())?;
    sim.cluster.act(Action::KillUnit(0));
    settled(sim)
}

fn encryption_on() -> Run {
    settled(applying(2, 0, ENCRYPTED))
}

fn encryption_rotated() -> Run {
    let mut sim = running(2, 0, ENCRYPTED)?;
    sim.cluster.apply(specs::encrypted(2));
    settled(sim)
}

fn encryption_reverted() -> Run {
    let mut sim = running(1, 0, ENCRYPTED)?;
    sim.cluster.apply(specs::encrypted(2));
    sim.run_until(|cluster| is_in(cluster, EncryptionPass::Write))?;
    sim.cluster.apply(specs::encrypted(1));
    settled(sim)
}

fn encryption_off() -> Run {
    let mut sim = running(2, 0, ENCRYPTED)?;
    sim.cluster.apply(specs::decrypted());
    settled(sim)
}

fn encryption_refused_secret() -> Run {
    let mut sim = applying(1, 0, ENCRYPTED);
    sim.cluster.secrets.is_refused = true;
    sim.cluster.say("a webhook refuses one Secret");
    sim.run_until(|cluster| cluster.api.reason() == "RewriteBlocked")?;
    sim.cluster.secrets.is_refused = false;
    sim.cluster.say("the webhook is removed");
    settled(sim)
}
