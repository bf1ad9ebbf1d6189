//! The campaign engine, with a campaign that uses what encryption does not: workers, addons and an undo.

use std::cell::Cell;
use std::collections::BTreeSet;

use kubeturn_api::{Component, Order, Task};
use kubeturn_core::addons::Addon;
use kubeturn_core::rollout::campaigns::{self, Campaign, Ctx, Phase, Reach, Undo};
use kubeturn_core::rollout::{Flow, GO_ON, Ledger, Progress, Reason};
use kubeturn_simulator::{Event, Flaw, Simulation, Violation, WorkerAction, specs};

use crate::{Outcome, assert_ready, assert_says, linger, restarted};

const EVERYTHING: &[Reach] =
    &[Reach::ControlPlane, Reach::Workers, Reach::Addon(Addon::KubeProxy), Reach::Addon(Addon::CoreDns)];

const PHASES: [Phase; 3] = [
    Phase { name: "Ask", reaches: &[], undo: Undo::Impossible },
    Phase { name: "Trust", reaches: EVERYTHING, undo: Undo::By(|_| PHASE.set(Some(0))) },
    Phase { name: "Drop", reaches: &[Reach::ControlPlane], undo: Undo::Impossible },
];

// A real campaign keeps these in the ledger.
thread_local! {
    static PHASE: Cell<Option<usize>> = const { Cell::new(None) };
    /// The phase whose orders carry the value that a flawed host cannot take.
    static BAD_PHASE: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Rotation;

impl Campaign for Rotation {
    fn field(&self) -> &'static str {
        "rotation"
    }

    fn phase(&self, _: &Ledger) -> Option<Phase> {
        PHASE.get().map(|index| PHASES[index])
    }

    fn follow_spec(&self, _: &mut Ctx) -> Flow {
        GO_ON
    }

    fn advance(&self, ctx: &mut Ctx) -> Flow {
        PHASE.set(PHASE.get().map(|index| index + 1).filter(|next| *next < PHASES.len()));
        let Some(phase) = self.phase(ctx.ledger()) else {
            campaigns::forget_phase(ctx);
            return GO_ON;
        };
        campaigns::begin_pass(ctx, &phase);
        Progress::working(Reason::Planning, phase.name).wait()
    }

    fn complete_order(&self, _: &Ledger, order: &mut Order) {
        if PHASE.get().is_some() && PHASE.get() == BAD_PHASE.get() && order.worker.is_none() {
            order.settings = specs::settings(&specs::bad());
        }
    }
}

/// Three control-plane nodes and two workers, as the campaign begins.
fn rotating() -> Result<Simulation, Violation> {
    let mut sim = Simulation::new(0, 3).with_workers(2);
    sim.campaigns = &[&Rotation];
    sim.cluster.apply(specs::setting(&[Component::ApiServer], "good"));
    sim.settle()?;
    sim.forget_trace();
    PHASE.set(Some(0));
    Ok(sim)
}

fn applied_on(sim: &Simulation) -> Vec<&str> {
    sim.cluster.orders().filter(|order| order.task == Task::Apply).map(|order| order.node.as_str()).collect()
}

#[test]
fn a_phase_reaches_nodes_workers_and_addons() -> Outcome {
    let mut sim = rotating()?;
    sim.run_until(|_| PHASE.get() == Some(2))?;
    assert_eq!(applied_on(&sim), ["cp0", "cp1", "cp2", "w0", "w1"]);
    let started = |wanted: Addon| -> Vec<&String> {
        let nodes = sim.cluster.events().filter_map(|event| match event {
            Event::PodStarted { addon, node, .. } if *addon == wanted => Some(node),
            _ => None,
        });
        nodes.collect()
    };
    assert_eq!(BTreeSet::from_iter(started(Addon::KubeProxy)).len(), 5);
    assert_eq!(started(Addon::CoreDns).len(), 2);

    sim.forget_trace();
    sim.run_until(|_| PHASE.get().is_none())?;
    sim.settle()?;
    assert_ready(&sim);
    assert_eq!(applied_on(&sim), ["cp0", "cp1", "cp2"]);
    Ok(())
}

#[test]
fn a_phase_that_reaches_workers_waits_for_one_that_is_down() -> Outcome {
    let mut sim = rotating()?;
    sim.cluster.act_on("w1", WorkerAction::PowerOff);
    assert_eq!((linger(&mut sim)?, PHASE.get()), ("NodeDown".into(), Some(1)));
    sim.cluster.act_on("w1", WorkerAction::PowerOn);
    sim.run_until(|_| PHASE.get().is_none())?;
    assert!(applied_on(&sim).contains(&"w1"));
    Ok(())
}

#[test]
fn a_failure_puts_the_other_nodes_back_only_in_a_phase_that_can_be_undone() -> Outcome {
    for (bad_phase, undone, ends_in) in [(1, vec!["cp0"], 0), (2, vec![], 2)] {
        PHASE.set(None);
        let mut sim = rotating()?;
        BAD_PHASE.set(Some(bad_phase));
        sim.cluster.hosts[1].flaw = Some(Flaw::Crashes);
        linger(&mut sim)?;
        assert_says(&sim, "Stalled", "RolledBack", "cp1");
        assert_eq!((restarted(&sim, Task::Undo), PHASE.get()), (undone, Some(ends_in)));
    }
    Ok(())
}
