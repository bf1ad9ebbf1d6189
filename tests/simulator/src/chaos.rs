//! One seeded run: a rollout under random faults, which then stop.

use fastrand::Rng;
use kubeturn_api::{ClusterConfigSpec, Component, DrainMode, OnFailure};

use crate::specs::BAD_ADDRESS;
use crate::{Action, Event, Faults, Flaw, Simulation, Violation, WorkerAction, WorkerFlaw, promises, specs};

/// The chance of an accident or an edit in each tick.
const EVENTFULNESS: f64 = 0.15;
const TICKS_PER_NODE: usize = 12;
/// The `maxPods` that one worker cannot take.
const BAD_MAX_PODS: u32 = 66;

/// `prepare` may change the simulation before it starts. If it adds workers, the specs change them and the addons too.
/// Returns what happened while the faults lasted.
pub fn chaos(seed: u64, nodes: usize, prepare: impl FnOnce(&mut Simulation)) -> Result<Vec<Event>, Violation> {
    let mut sim = Simulation::new(seed, nodes);
    prepare(&mut sim);
    arrange(&mut sim);
    // Each fault, with the tick at which it ends.
    let mut cures = Vec::new();
    // A campaign is longer, as is a rollout with every stage. Neither gets anywhere among as many accidents.
    let is_long = sim.rekeys || !sim.cluster.workers.is_empty();
    let (passes, eventfulness) = if is_long { (4, EVENTFULNESS / 3.0) } else { (1, EVENTFULNESS) };
    for tick in 0..sim.rng.usize(TICKS_PER_NODE..=TICKS_PER_NODE * (nodes + 2)) * passes {
        if sim.rng.f64() < eventfulness {
            cures.extend(disturb(&mut sim).map(|cure| (tick + sim.rng.usize(1..20), cure)));
        }
        cures.extract_if(.., |(due, _)| *due <= tick).for_each(|(_, cure)| sim.cluster.act(cure));
        sim.tick()?;
    }
    sim.faults = Faults::default();
    let under_faults = sim.cluster.events().cloned().collect();
    let deleted = cures.iter().find_map(|(_, cure)| if let Action::Register(host) = cure { Some(*host) } else { None });
    let lost = deleted.filter(|_| nodes > 2 && sim.rng.bool());
    let cures =
        cures.into_iter().map(|(_, cure)| cure).filter(|cure| Some(cure) != lost.map(Action::Register).as_ref());
    cures.chain(lost.map(Action::Remove)).for_each(|action| sim.cluster.act(action));
    sim.settle()?;
    judge(&mut sim)?;
    Ok(under_faults)
}

fn arrange(sim: &mut Simulation) {
    let (rng, hosts) = (&mut sim.rng, &mut sim.cluster.hosts);
    // Each kind is off in some runs, so that it cannot hide the others.
    let mut rate = |rate| if rng.u8(..3) == 0 { 0.0 } else { rate };
    sim.faults = Faults {
        write: rate(0.08),
        stale_read: rate(0.25),
        failed_read: rate(0.02),
        wrong_probe: rate(0.05),
        lagging_watch: rate(0.3),
        missed_event: rate(0.7),
        late_job: rate(0.1),
        ..Faults::default()
    };
    // With no other API server, nothing is left to notice an unreachable one.
    let flaws = [Flaw::Guarded, Flaw::FailsRehearsal, Flaw::Crashes, Flaw::RestoreFails, Flaw::Unreachable];
    let flaw = rng.choice(&flaws[..if hosts.len() > 1 { 5 } else { 4 }]).copied();
    let (flawed, cordoned) = (if rng.bool() { 0 } else { hosts.len() - 1 }, rng.usize(..hosts.len() * 3));
    hosts[flawed].flaw = flaw;
    if cordoned < hosts.len() {
        sim.cluster.act(Action::Cordon(cordoned));
    }
    if let Some(worker) = sim.rng.choice(sim.cluster.workers.values_mut()) {
        worker.flaw = Some(WorkerFlaw::FailsAt(BAD_MAX_PODS));
    }
    let count = sim.rng.usize(1..=2);
    sim.run_controllers_on(&["cp0", "cp1"][..count]);
    let spec = any_spec(sim);
    sim.cluster.apply(spec);
}

fn any_spec(sim: &mut Simulation) -> ClusterConfigSpec {
    let mut spec = match sim.rng.u8(..7) {
        0 => ClusterConfigSpec::default(),
        1 => specs::setting(&[Component::Scheduler], "other"),
        2..=4 => specs::good(),
        _ => specs::bad(),
    };
    if sim.rng.u8(..6) == 0 {
        spec.rollout.on_failure = OnFailure::Halt;
    }
    if sim.rng.u8(..4) == 0 {
        spec.rollout.control_plane.drain = DrainMode::Never;
    }
    if sim.rekeys {
        let wishes = [ClusterConfigSpec::default(), specs::encrypted(1), specs::encrypted(2), specs::decrypted()];
        spec.secrets_encryption = wishes[sim.rng.usize(..wishes.len())].secrets_encryption;
    }
    if !sim.cluster.workers.is_empty() {
        add_later_stages(&mut spec, &mut sim.rng);
    }
    spec
}

fn add_later_stages(spec: &mut ClusterConfigSpec, rng: &mut Rng) {
    let mut any = |choices: &[&str]| choices[rng.usize(..choices.len())].to_owned();
    let kubelet = any(&["", "maxPods: 150", "cpuManagerPolicy: static", &format!("maxPods: {BAD_MAX_PODS}")]);
    let overrides = any(&["", specs::LARGE]);
    let proxy = any(&["", "mode: nftables", "mode: nftables", &format!("bindAddress: {BAD_ADDRESS}")]);
    let dns = any(&["", "replicas: 3", "upstreams: [192.0.2.53]", &format!("upstreams: [{BAD_ADDRESS}]")]);
    let [good, bad] = ["192.0.2.53", BAD_ADDRESS].map(|address| format!("{},", specs::resolver_patch(address)));
    let [proxy_patch, dns_patch] = [(); 2].map(|()| any(&["", "", "", "", &good, &bad]));
    let drain = any(&["WhenNeeded", "Always"]);
    let later = specs::parse(&format!(
        "kubelet: {{config: {{{kubelet}}}}}\nkubeProxy: {{{proxy_patch} config: {{{proxy}}}}}\ncoreDNS: {{{dns_patch} {dns}}}\n\
         rollout: {{workers: {{maxUnavailable: 2, drain: {drain}}}}}\n{overrides}"
    ));
    // Most specs leave the static pods alone, or few would get as far as the addons.
    if rng.u8(..3) > 0 {
        *spec = ClusterConfigSpec { rollout: spec.rollout.clone(), ..ClusterConfigSpec::default() };
    }
    (spec.kubelet, spec.overrides) = (later.kubelet, later.overrides);
    (spec.kube_proxy, spec.core_dns) = (later.kube_proxy, later.core_dns);
    spec.rollout.workers = later.rollout.workers;
}

/// Returns what ends the fault, if it lasts.
fn disturb_a_worker(sim: &mut Simulation) -> Option<Action> {
    // Accidents matter most on a worker in hand.
    let in_hand = sim.rng.choice(sim.cluster.api.ledger.workers.claims.keys());
    let name = in_hand.or(sim.rng.choice(sim.cluster.workers.keys()))?.clone();
    let (fault, cure) = match sim.rng.u8(..7) {
        0 | 1 => (WorkerAction::PowerOff, Some(WorkerAction::PowerOn)),
        2 => (WorkerAction::DeleteNode, Some(WorkerAction::Register)),
        3 => (WorkerAction::SpendBudget(true), Some(WorkerAction::SpendBudget(false))),
        4 => (WorkerAction::KillUnit, None),
        5 => (WorkerAction::Label("size", "l"), None),
        _ => (WorkerAction::Join, None),
    };
    sim.cluster.act_on(&name, fault);
    cure.map(|cure| Action::Worker(name, cure))
}

/// Returns what ends the fault, if it lasts.
fn disturb(sim: &mut Simulation) -> Option<Action> {
    if !sim.cluster.workers.is_empty() && sim.rng.u8(..3) == 0 {
        return disturb_a_worker(sim);
    }
    let hosts = &sim.cluster.hosts;
    // Accidents matter most on the node in hand.
    let claimed =
        sim.cluster.api.ledger.claim.as_ref().and_then(|claim| hosts.iter().position(|h| h.name == claim.node));
    let host = claimed.filter(|_| sim.rng.bool()).unwrap_or_else(|| sim.rng.usize(..hosts.len()));
    let (fault, cure) = match sim.rng.u8(..14) {
        0 | 1 => (Action::PowerOff(host), Some(Action::PowerOn(host))),
        2 => (Action::DeleteNode(host), Some(Action::Register(host))),
        3 => (Action::SpendBudget(true), Some(Action::SpendBudget(false))),
        4 => (Action::EtcdAlarm(true), Some(Action::EtcdAlarm(false))),
        5 => (Action::KillUnit(host), None),
        6 => (Action::DeleteJobs, None),
        7 => (Action::Elect(host), None),
        8 => (Action::DeleteResource, None),
        9 => (Action::Retry, None),
        10 => (Action::RenewCertificates, None),
        _ => {
            let spec = any_spec(sim);
            sim.cluster.apply(spec);
            return None;
        }
    };
    sim.cluster.act(fault);
    cure
}

/// Faults may use up a rollout's tries. After one more, only a bad spec may leave it stalled.
fn judge(sim: &mut Simulation) -> Result<(), Violation> {
    let is_fair = |sim: &Simulation| {
        let (api, hosts) = (&sim.cluster.api, &sim.cluster.hosts);
        api.resource.as_ref().is_none_or(|resource| {
            let (settings, mut workers) = (&resource.settings, sim.cluster.workers.values());
            let must_fail = hosts.iter().any(|host| host.flaw_with(settings).is_some())
                || workers.any(|worker| worker.fails_with(&promises::wanted(worker, settings)))
                || serde_json::json!(settings).to_string().contains(BAD_ADDRESS);
            api.is("Stalled") == must_fail && api.reason() != "UndoFailed"
        })
    };
    if !is_fair(sim) {
        sim.cluster.act(Action::Retry);
        sim.settle()?;
    }
    if is_fair(sim) { Ok(()) } else { Err(sim.violation("it settled on the wrong outcome")) }
}
