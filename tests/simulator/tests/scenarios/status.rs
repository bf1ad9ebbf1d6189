//! What status and the history tell a person.

use kubeturn_api::{DrainMode, HistoryEntry, NodePhase};
use kubeturn_simulator::{Action, Flaw, Simulation, specs};
use serde_json::json;

use crate::{Outcome, applying, assert_ready, edit, failing_on, remarks, until_it_says};

fn history(sim: &Simulation) -> &[HistoryEntry] {
    sim.cluster.api.status().map_or(&[], |status| &status.history)
}

#[test]
fn ready_is_one_sentence_and_remarks_stand_apart() -> Outcome {
    let mut sim = applying(1, specs::good());
    let selector = json!({"matchLabels": {"pool": "genral"}});
    let unused = json!({"name": "pool", "nodeSelector": selector, "kubelet": {"config": {"maxPods": 9}}});
    edit(&mut sim, |spec| spec.overrides.push(serde_json::from_value(unused).expect("no override")));
    sim.settle()?;
    edit(&mut sim, |spec| spec.rollout.paused = true);
    sim.settle()?;
    assert_eq!(sim.cluster.api.message(), format!("every node runs revision {}", history(&sim)[0].revision));
    let expected = [
        "Paused: paused by rollout.paused",
        "UnusedOverride: overrides[pool] matches no node; compare its nodeSelector with kubectl get nodes --show-labels",
    ];
    assert_eq!(remarks(&sim), expected);
    Ok(())
}

#[test]
fn a_node_that_wrote_nothing_has_not_failed_and_the_history_says_why() -> Outcome {
    let mut sim = failing_on(0, Flaw::FailsRehearsal);
    sim.settle()?;
    assert_eq!(sim.cluster.api.node_states["cp0"].phase, Some(NodePhase::Refused));
    assert_eq!(history(&sim)[0].message, sim.cluster.api.message());
    assert!(!history(&sim)[0].changed.is_empty());
    Ok(())
}

#[test]
fn failed_tries_never_push_the_way_back_out_of_the_history() -> Outcome {
    let mut sim = applying(1, specs::good());
    sim.settle()?;
    let good = history(&sim)[0].clone();
    sim.cluster.hosts[0].flaw = Some(Flaw::FailsRehearsal);
    for more in 1..=12 {
        sim.cluster.apply(specs::bad());
        edit(&mut sim, |spec| drop(spec.kubelet.config.insert("maxPods".into(), (100 + more).into())));
        sim.run_for(300)?;
    }
    assert_eq!((history(&sim).len(), history(&sim).last()), (10, Some(&good)));
    Ok(())
}

#[test]
fn a_renewal_says_so_and_is_one_line_of_the_history() -> Outcome {
    let mut sim = applying(3, specs::good());
    sim.settle()?;
    sim.cluster.act(Action::RenewCertificates);
    until_it_says(&mut sim, "cp0: renewing certificates: ")?;
    sim.settle()?;
    let lines: Vec<_> = history(&sim).iter().map(|entry| (entry.outcome.as_str(), entry.message.as_str())).collect();
    assert_eq!(lines, [("Renewed", "the certificates of cp0, cp1, cp2"), ("Applied", "")]);
    Ok(())
}

#[test]
fn an_edit_of_the_drain_rules_ends_a_blocked_drain_at_once() -> Outcome {
    for blocked in ["cannot be evicted", "will try again"] {
        let mut sim = applying(3, specs::good());
        sim.cluster.act(Action::SpendBudget(true));
        until_it_says(&mut sim, blocked)?;
        edit(&mut sim, |spec| spec.rollout.control_plane.drain = DrainMode::WhenNeeded);
        sim.run_for(10)?;
        assert_ne!(sim.cluster.api.reason(), "DrainBlocked", "{blocked}");
        sim.settle()?;
        assert_ready(&sim);
    }
    Ok(())
}
