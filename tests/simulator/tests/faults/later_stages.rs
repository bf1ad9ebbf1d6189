//! A fault at every step of the workers' and the addons' stages.

use kubeturn_simulator::specs::{self, BAD_ADDRESS};
use kubeturn_simulator::{Fate, Misread, Simulation, Violation, WorkerFlaw};

use crate::{at_every_pass, at_every_write};

const DRAINED: &str = "{kubelet: {config: {maxPods: 150}}, rollout: {workers: {maxUnavailable: 2, drain: Always}}}";

fn applying(workers: usize, spec: &str) -> Simulation {
    let mut sim = Simulation::new(0, 1).with_workers(workers);
    sim.cluster.apply(specs::parse(spec));
    sim
}

/// A change and an undo of each stage, with the condition that it ends on.
fn rollouts() -> [(Simulation, &'static str); 6] {
    let mut failing = applying(3, DRAINED);
    failing.cluster.worker("w1").flaw = Some(WorkerFlaw::FailsAt(150));
    [
        // Four make a canary, a batch of one and a batch of two.
        (applying(4, DRAINED), "Ready"),
        (failing, "Stalled"),
        (applying(1, "kubeProxy: {config: {mode: nftables}}"), "Ready"),
        (applying(2, &format!("kubeProxy: {{config: {{bindAddress: {BAD_ADDRESS}}}}}")), "Stalled"),
        (applying(2, "coreDNS: {upstreams: [192.0.2.53], replicas: 3}"), "Ready"),
        (applying(2, &format!("coreDNS: {{upstreams: [{BAD_ADDRESS}]}}")), "Stalled"),
    ]
}

#[test]
fn workers_and_addons_survive_a_crash_between_any_two_writes() -> Result<(), Violation> {
    rollouts().into_iter().try_for_each(|(sim, ending)| at_every_write(sim, Fate::Crash, ending))
}

#[test]
fn workers_and_addons_survive_any_lost_reply() -> Result<(), Violation> {
    rollouts().into_iter().try_for_each(|(sim, ending)| at_every_write(sim, Fate::LostReply, ending))
}

#[test]
fn workers_and_addons_survive_any_delayed_write() -> Result<(), Violation> {
    rollouts().into_iter().try_for_each(|(sim, ending)| at_every_write(sim, Fate::Delayed(45), ending))
}

#[test]
fn workers_and_addons_survive_a_read_that_hangs_in_any_pass() -> Result<(), Violation> {
    rollouts().into_iter().try_for_each(|(sim, ending)| at_every_pass(sim, Misread::Hangs, ending))
}

#[test]
fn addons_survive_a_wrong_probe_in_any_pass() -> Result<(), Violation> {
    let [_, _, (proxy, _), _, (dns, _), _] = rollouts();
    at_every_pass(proxy, Misread::SlowServer(0), "Ready")?;
    at_every_pass(dns, Misread::LostQueries, "Ready")
}
