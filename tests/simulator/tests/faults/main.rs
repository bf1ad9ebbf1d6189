//! The promises under faults. `KUBETURN_SEEDS=0..5000` runs other seeds, and `KUBETURN_SEEDS=7..8` a single one.

mod control_plane;
mod encryption;
mod later_stages;
mod random;
mod rotation;
mod upgrade;

use kubeturn_simulator::{Action, Fate, Faults, Host, Misread, Simulation, Violation, WorkerAction};

const SIZES: [usize; 4] = [1, 2, 3, 5];

/// Forks the faultless run at each of its writes, and lets that write meet the fate.
fn at_every_write(sim: Simulation, fate: Fate, ending: &str) -> Result<(), Violation> {
    let plan = |write| Faults { planned: Some((write, fate)), ..Faults::default() };
    fork_at_each(sim, |sim| sim.writes, plan, ending)
}

/// The same for the reads of each pass.
fn at_every_pass(sim: Simulation, misread: Misread, ending: &str) -> Result<(), Violation> {
    let plan = |pass| Faults { planned_misread: Some((pass, misread)), ..Faults::default() };
    fork_at_each(sim, |sim| sim.reconciles, plan, ending)
}

/// Every fork must end with the same condition and the same configuration as the faultless run.
fn fork_at_each(
    mut sim: Simulation,
    counter: fn(&Simulation) -> usize,
    plan: impl Fn(usize) -> Faults,
    ending: &str,
) -> Result<(), Violation> {
    let mut faultless = sim.clone();
    faultless.run_until(|cluster| cluster.api.is(ending))?;
    let configuration = faultless.cluster.configuration();
    while !sim.cluster.api.is(ending) {
        let before = sim.clone();
        sim.tick()?;
        let mut checked: Vec<Simulation> = Vec::new();
        for number in counter(&before)..counter(&sim) {
            let mut fork = before.clone();
            fork.faults = plan(number);
            fork.ride_out_fault()?;
            // Faults at neighbouring writes often come to the same thing, which need not be run to its end twice.
            if checked.iter().any(|earlier| earlier.has_same_future(&fork)) {
                continue;
            }
            checked.push(fork.clone());
            fork.settle()?;
            if !fork.cluster.api.is(ending) {
                return Err(fork.violation(format!("it does not end {ending}")));
            }
            if fork.cluster.configuration() != configuration {
                return Err(fork.violation("it ends with another configuration than the faultless run"));
            }
        }
    }
    Ok(())
}

/// Forks the faultless run at each tick. `accident` may leave the fork anywhere.
fn at_every_tick(
    mut sim: Simulation,
    accident: impl Fn(&mut Simulation) -> Result<(), Violation>,
) -> Result<(), Violation> {
    while !sim.cluster.api.is("Ready") {
        let mut fork = sim.clone();
        accident(&mut fork)?;
        fork.settle()?;
        if !fork.cluster.api.is("Ready") {
            return Err(fork.violation("it does not end Ready"));
        }
        sim.tick()?;
    }
    Ok(())
}

/// Forks the faultless run whenever a campaign's phase, or the step of the node in hand, has changed.
fn in_every_phase(
    mut sim: Simulation,
    accident: impl Fn(&mut Simulation) -> Result<(), Violation>,
) -> Result<(), Violation> {
    let mut last = None;
    while !sim.cluster.api.is("Ready") {
        let ledger = &sim.cluster.api.ledger;
        let claim = ledger.claim.as_ref().map(|claim| (claim.node.clone(), claim.step));
        let phases = (ledger.rotation.current.as_ref().map(|it| it.phase), ledger.upgrade.as_ref().map(|it| it.phase));
        let place = Some((phases, claim, ledger.workers.claims.len(), ledger.read_only_jobs.len()));
        if place != last {
            let mut fork = sim.clone();
            accident(&mut fork)?;
            fork.settle()?;
            if !fork.cluster.api.is("Ready") {
                return Err(fork.violation("it does not end Ready"));
            }
        }
        last = place;
        sim.tick()?;
    }
    Ok(())
}

/// Of the control-plane node in hand and of a worker, which comes back later.
fn cut_power(sim: &mut Simulation) -> Result<(), Violation> {
    let in_hand = sim.cluster.hosts.iter().position(Host::is_in_mid_change).unwrap_or(0);
    sim.cluster.act(Action::PowerOff(in_hand));
    sim.cluster.act_on("w0", WorkerAction::PowerOff);
    sim.run_for(90)?;
    sim.cluster.act(Action::PowerOn(in_hand));
    sim.run_for(300)?;
    sim.cluster.act_on("w0", WorkerAction::PowerOn);
    Ok(())
}
