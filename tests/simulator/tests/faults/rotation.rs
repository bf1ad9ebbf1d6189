//! A fault at every step of each rotation. The promises say that nobody is ever locked out.

use kubeturn_api::{ClusterConfigSpec, Keyring, RotationPhase, Subject};
use kubeturn_simulator::{Action, Fate, Material, SUBJECTS, Simulation, Violation, WorkerAction, specs};

use crate::{at_every_write, cut_power, in_every_phase};

fn about_to_begin(subject: Subject, nodes: usize) -> Simulation {
    let mut sim = Simulation::new(0, nodes).with_workers(1);
    sim.cluster.approves = true;
    sim.cluster.apply(specs::rotating(subject, 1));
    sim
}

fn phase(sim: &Simulation) -> Option<RotationPhase> {
    sim.cluster.api.ledger.rotation.current.as_ref().map(|rotation| rotation.phase)
}

#[test]
fn each_survives_a_crash_between_any_two_writes() -> Result<(), Violation> {
    SUBJECTS.into_iter().try_for_each(|subject| at_every_write(about_to_begin(subject, 2), Fate::Crash, "Ready"))
}

#[test]
fn each_survives_a_power_cut_in_every_phase() -> Result<(), Violation> {
    for subject in SUBJECTS {
        in_every_phase(about_to_begin(subject, 3), cut_power)?;
    }
    Ok(())
}

#[test]
fn a_revert_before_the_point_of_no_return_goes_back_and_one_after_it_starts_nothing() -> Result<(), Violation> {
    for subject in SUBJECTS {
        in_every_phase(about_to_begin(subject, 2), |fork| {
            let is_past = phase(fork) >= Some(RotationPhase::Drop);
            fork.cluster.apply(ClusterConfigSpec::default());
            fork.settle()?;
            let is_as_found = fork.cluster.hosts.iter().all(|host| host.material == Material::default());
            if is_as_found == is_past { Err(fork.violation("it ends with the wrong key")) } else { Ok(()) }
        })?;
    }
    Ok(())
}

#[test]
fn a_revert_may_itself_be_taken_back() -> Result<(), Violation> {
    for (subject, seconds) in [(Subject::ClusterCa, 40), (Subject::ServiceAccountKey, 100), (Subject::Endpoint, 20)] {
        in_every_phase(about_to_begin(subject, 2), |fork| {
            fork.cluster.apply(ClusterConfigSpec::default());
            fork.run_for(seconds)?;
            fork.cluster.apply(specs::rotating(subject, 1));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn nodes_may_join_in_every_phase_and_the_rotation_may_then_be_reverted() -> Result<(), Violation> {
    for (subject, reverts) in SUBJECTS.into_iter().flat_map(|subject| [(subject, false), (subject, true)]) {
        in_every_phase(about_to_begin(subject, 2), |fork| {
            fork.cluster.act(Action::Join(Keyring::default()));
            fork.cluster.act_on("w1", WorkerAction::Join);
            if reverts {
                fork.cluster.apply(ClusterConfigSpec::default());
            }
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_key_is_replaced_once_although_the_ledger_is_lost() -> Result<(), Violation> {
    in_every_phase(about_to_begin(Subject::ClusterCa, 2), |fork| {
        // The manual leaves the last two phases to a person then.
        if phase(fork) >= Some(RotationPhase::Drop) {
            fork.settle()?;
        }
        fork.cluster.act(Action::DeleteResource);
        fork.settle()?;
        fork.cluster.act(Action::DeleteLedger);
        fork.cluster.apply(specs::rotating(Subject::ClusterCa, 1));
        Ok(())
    })
}
