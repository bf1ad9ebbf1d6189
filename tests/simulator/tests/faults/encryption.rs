//! A fault at every step of enabling, rotating and disabling encryption.

use kubeturn_simulator::{Action, Fate, Simulation, Violation, specs};

use crate::{at_every_tick, at_every_write};

/// Enabling, rotating and disabling, each about to begin.
fn campaigns(nodes: usize) -> Result<Vec<Simulation>, Violation> {
    let (mut sim, mut all) = (Simulation::new(0, nodes), Vec::new());
    for spec in [specs::encrypted(1), specs::encrypted(2), specs::decrypted()] {
        sim.cluster.apply(spec);
        all.push(sim.clone());
        sim.settle()?;
    }
    Ok(all)
}

#[test]
fn encryption_survives_a_crash_between_any_two_writes() -> Result<(), Violation> {
    [campaigns(1)?, campaigns(3)?].concat().into_iter().try_for_each(|sim| at_every_write(sim, Fate::Crash, "Ready"))
}

#[test]
fn encryption_survives_any_lost_reply_or_delayed_write() -> Result<(), Violation> {
    campaigns(2)?.into_iter().try_for_each(|sim| {
        at_every_write(sim.clone(), Fate::LostReply, "Ready")?;
        at_every_write(sim, Fate::Delayed(120), "Ready")
    })
}

#[test]
fn encryption_survives_a_power_cut_on_any_node_at_any_moment() -> Result<(), Violation> {
    for (sim, host) in campaigns(3)?.iter().flat_map(|sim| (0..3).map(move |host| (sim, host))) {
        at_every_tick(sim.clone(), |fork| {
            fork.cluster.act(Action::PowerOff(host));
            fork.run_for(90)?;
            fork.cluster.act(Action::PowerOn(host));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn the_spec_may_be_reverted_emptied_or_disabled_at_any_moment() -> Result<(), Violation> {
    for sim in campaigns(2)? {
        for spec in [specs::encrypted(1), specs::decrypted(), specs::good()] {
            at_every_tick(sim.clone(), |fork| {
                fork.cluster.apply(spec.clone());
                Ok(())
            })?;
        }
    }
    Ok(())
}

#[test]
fn a_node_may_join_with_old_keys_at_any_moment() -> Result<(), Violation> {
    campaigns(3)?.into_iter().try_for_each(|sim| {
        let bundle = sim.cluster.hosts[0].keys.keyring.clone();
        at_every_tick(sim, |fork| {
            fork.cluster.act(Action::Join(bundle.clone()));
            Ok(())
        })
    })
}

#[test]
fn the_ledger_may_be_lost_whenever_no_node_is_in_hand() -> Result<(), Violation> {
    campaigns(3)?.into_iter().try_for_each(|sim| {
        at_every_tick(sim, |fork| {
            let spec = fork.cluster.api.spec().cloned().unwrap_or_default();
            fork.cluster.act(Action::DeleteResource);
            fork.settle()?;
            fork.cluster.act(Action::DeleteLedger);
            fork.cluster.apply(spec);
            Ok(())
        })
    })
}
