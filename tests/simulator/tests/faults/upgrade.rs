//! A fault at every step of an upgrade. The promises say that no kubelet is ever ahead of an API server.

use kubeturn_api::{ClusterConfigSpec, Version};
use kubeturn_simulator::{Fate, Simulation, Violation, specs};

use crate::{at_every_write, cut_power, in_every_phase};

fn about_to_begin(nodes: usize) -> Simulation {
    let mut sim = Simulation::new(0, nodes).with_workers(1);
    sim.cluster.tell_versions();
    sim.cluster.apply(specs::at_version("v1.34.3"));
    sim
}

#[test]
fn it_survives_a_crash_between_any_two_writes() -> Result<(), Violation> {
    at_every_write(about_to_begin(2), Fate::Crash, "Ready")
}

#[test]
fn it_survives_a_power_cut_in_every_phase() -> Result<(), Violation> {
    in_every_phase(about_to_begin(3), cut_power)
}

#[test]
fn a_revert_returns_to_the_old_version_or_finishes_the_control_plane() -> Result<(), Violation> {
    in_every_phase(about_to_begin(2), |fork| {
        let status = fork.cluster.api.status().and_then(|status| status.upgrade.as_ref());
        let has_ended = fork.cluster.api.kubeadm.config["kubernetesVersion"] == "v1.34.3";
        let is_reversible = status.map_or(!has_ended, |upgrade| upgrade.is_reversible);
        fork.cluster.apply(ClusterConfigSpec::default());
        fork.settle()?;
        let wanted = if is_reversible { Version::new(1, 33, 0) } else { Version::new(1, 34, 3) };
        let is_whole = fork.cluster.hosts.iter().all(|host| host.versions.images == wanted)
            && fork.cluster.api.kubeadm.config["kubernetesVersion"] == wanted.to_string();
        if is_whole { Ok(()) } else { Err(fork.violation(format!("the control plane is not on {wanted}"))) }
    })
}
