//! Changes to kube-proxy and CoreDNS.

use kubeturn_core::addons::Addon;
use kubeturn_simulator::specs::{BAD_ADDRESS, UNUSABLE_ADDRESS};

use crate::control_plane::SCHEDULER;
use crate::workers::MAX_PODS;
use crate::{Run, Scenario, applying, settled};

pub const NFTABLES: &str = "kubeProxy: {config: {mode: nftables}}";
pub const UPSTREAMS: &str = "coreDNS: {upstreams: [192.0.2.53], replicas: 3}";

pub const SCENARIOS: &[Scenario] = &[
    ("kube-proxy", kube_proxy),
    ("kube-proxy-undo", kube_proxy_undo),
    ("coredns", core_dns),
    ("coredns-undo", core_dns_undo),
    ("coredns-overwritten", core_dns_overwritten),
    ("failed-rehearsal", failed_rehearsal),
    ("after-every-other-stage", after_every_other_stage),
];

fn kube_proxy() -> Run {
    settled(applying(1, 4, &format!("{NFTABLES}\nrollout: {{workers: {{maxUnavailable: 2}}}}")))
}

fn kube_proxy_undo() -> Run {
    settled(applying(1, 2, &format!("kubeProxy: {{config: {{bindAddress: {BAD_ADDRESS}}}}}")))
}

fn core_dns() -> Run {
    settled(applying(1, 2, UPSTREAMS))
}

fn core_dns_undo() -> Run {
    settled(applying(1, 2, &format!("coreDNS: {{upstreams: [{BAD_ADDRESS}]}}")))
}

fn core_dns_overwritten() -> Run {
    let mut sim = applying(1, 2, UPSTREAMS);
    sim.run_until(|cluster| cluster.api.message().contains("1 of 3 new pods answer"))?;
    sim.cluster.api.edit_addon_spec(Addon::CoreDns, |spec| spec["replicas"] = 4.into());
    sim.cluster.say("another client scales CoreDNS to 4");
    settled(sim)
}

fn failed_rehearsal() -> Run {
    settled(applying(1, 2, &format!("{SCHEDULER}\ncoreDNS: {{upstreams: [{UNUSABLE_ADDRESS}]}}")))
}

fn after_every_other_stage() -> Run {
    settled(applying(2, 2, &[SCHEDULER, MAX_PODS, NFTABLES, UPSTREAMS].join("\n")))
}
