//! Changes to the kubelet.

use kubeturn_simulator::specs::{self, LARGE};
use kubeturn_simulator::{Action, Simulation, WorkerAction, WorkerFlaw};

use crate::{Run, Scenario, applying, running, settled};

pub const MAX_PODS: &str = "kubelet: {config: {maxPods: 150}}";

pub const SCENARIOS: &[Scenario] = &[
    ("canaries-and-batches", canaries_and_batches),
    ("drain", drain),
    ("refused", refused),
    ("undo", undo),
    ("halt-and-retry", halt_and_retry),
    ("down", down),
    ("join-and-relabel", join_and_relabel),
];

fn failing(on_failure: &str) -> Simulation {
    let mut sim = applying(1, 3, &format!("{MAX_PODS}\nrollout: {{onFailure: {on_failure}}}"));
    sim.cluster.worker("w1").flaw = Some(WorkerFlaw::FailsAt(150));
    sim.cluster.say("w1 cannot take the value");
    sim
}

fn canaries_and_batches() -> Run {
    let mut sim = applying(1, 6, &format!("{MAX_PODS}\n{LARGE}\nrollout: {{workers: {{maxUnavailable: 2}}}}"));
    sim.cluster.act_on("w3", WorkerAction::Label("size", "l"));
    settled(sim)
}

fn drain() -> Run {
    let mut sim = applying(1, 2, "kubelet: {config: {cpuManagerPolicy: static}}");
    sim.cluster.act_on("w0", WorkerAction::SpendBudget(true));
    sim.run_until(|cluster| !cluster.workers["w1"].kubelet().is_empty())?;
    sim.cluster.act_on("w0", WorkerAction::SpendBudget(false));
    settled(sim)
}

fn refused() -> Run {
    settled(applying(1, 2, "kubelet: {config: {maxPod: 1}}"))
}

fn undo() -> Run {
    settled(failing("RollBack"))
}

fn halt_and_retry() -> Run {
    let mut sim = settled(failing("Halt"))?;
    sim.cluster.worker("w1").flaw = None;
    sim.cluster.say("w1 is mended");
    sim.cluster.act(Action::Retry);
    settled(sim)
}

fn down() -> Run {
    let mut sim = applying(1, 2, MAX_PODS);
    sim.cluster.act_on("w1", WorkerAction::PowerOff);
    sim.run_for(120)?;
    sim.cluster.apply(specs::parse(&format!("{MAX_PODS}\nrollout: {{workers: {{maxUnavailable: 2}}}}")));
    sim.run_for(120)?;
    sim.cluster.act_on("w1", WorkerAction::PowerOn);
    settled(sim)
}

fn join_and_relabel() -> Run {
    let mut sim = running(1, 2, &format!("{MAX_PODS}\n{LARGE}"))?;
    sim.cluster.act_on("w2", WorkerAction::Join);
    sim.cluster.act_on("w1", WorkerAction::Label("size", "l"));
    settled(sim)
}
