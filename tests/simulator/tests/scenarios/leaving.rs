//! The ClusterConfig goes in mid-rollout. The uninstall's hook decides as if it had.

use kubeturn_api::{Component, Task};
use kubeturn_simulator::{Action, Event, Flaw, Simulation, specs};

use crate::workers::{apply, having, published, with_workers};
use crate::{Outcome, applying, assert_ready, failing_on, restarted, settle};

fn flag(sim: &Simulation) -> Option<&str> {
    sim.cluster.api.kubeadm.config["apiServer"]["extraArgs"][0]["value"].as_str()
}

fn until_the_last_host(sim: &mut Simulation) -> Outcome {
    let hosts = sim.cluster.hosts.len();
    sim.run_until(|cluster| cluster.events().filter(|event| matches!(event, Event::Restarting(..))).count() == hosts)
}

#[test]
fn what_every_control_plane_node_runs_is_published_before_the_last_uncordon() -> Outcome {
    for nodes in [1, 3] {
        let mut sim = applying(nodes, specs::setting(&[Component::ApiServer], "5"));
        until_the_last_host(&mut sim)?;
        sim.cluster.act(Action::DeleteResource);
        sim.settle()?;
        assert_eq!(flag(&sim), Some("5"));
        let story = sim.cluster.story();
        let publication = story.find("publish").expect(&story);
        assert!(story.rfind("release cp").is_some_and(|release| publication < release), "{story}");

        sim.cluster.apply(specs::parse("{}"));
        sim.settle()?;
        assert_eq!(flag(&sim), Some("found"));
    }
    Ok(())
}

#[test]
fn what_only_some_run_is_not_published_and_the_node_says_so() -> Outcome {
    let mut sim = applying(3, specs::setting(&[Component::ApiServer], "5"));
    sim.run_until(|cluster| cluster.hosts[1].is_in_mid_change())?;
    sim.cluster.act(Action::DeleteResource);
    sim.settle()?;
    assert_eq!((flag(&sim), restarted(&sim, Task::Apply)), (Some("found"), vec!["cp0", "cp1"]));
    let message = sim.cluster.api.node_states["cp0"].message.clone().unwrap_or_default();
    assert!(message.contains("reached only cp0, cp1, so kubeadm-config keeps"), "{message}");
    Ok(())
}

#[test]
fn a_change_that_the_last_node_undoes_is_not_published() -> Outcome {
    let mut sim = failing_on(2, Flaw::Crashes);
    until_the_last_host(&mut sim)?;
    sim.cluster.act(Action::DeleteResource);
    sim.settle()?;
    assert_eq!(flag(&sim), Some("found"));
    Ok(())
}

#[test]
fn a_host_whose_node_was_deleted_still_counts() -> Outcome {
    let mut sim = applying(3, specs::setting(&[Component::ApiServer], "5"));
    sim.run_until(|cluster| cluster.hosts[1].is_in_mid_change())?;
    sim.cluster.act(Action::DeleteNode(2));
    sim.cluster.act(Action::DeleteResource);
    sim.settle()?;
    assert_eq!(flag(&sim), Some("found"));
    Ok(())
}

#[test]
fn an_edit_that_never_starts_does_not_hide_what_the_nodes_run() -> Outcome {
    let mut sim = applying(1, specs::setting(&[Component::ApiServer], "5"));
    until_the_last_host(&mut sim)?;
    sim.cluster.act(Action::Pause(true));
    sim.cluster.apply(specs::setting(&[Component::ApiServer], "6"));
    sim.run_until(|cluster| cluster.api.reason() == "Paused")?;
    sim.cluster.act(Action::DeleteResource);
    sim.settle()?;
    assert_eq!(flag(&sim), Some("5"));
    Ok(())
}

#[test]
fn kubelet_config_is_published_if_every_node_has_the_fields() -> Outcome {
    for (workers, last, expected) in [(0, "cp0", Some(150)), (2, "w1", Some(150)), (2, "w0", None), (2, "cp0", None)] {
        let mut sim = with_workers(workers);
        apply(&mut sim, "kubelet: {config: {maxPods: 150}}");
        sim.run_until(|cluster| cluster.events().any(|e| matches!(e, Event::Restarting(node, _) if node == last)))?;
        sim.cluster.act(Action::DeleteResource);
        sim.settle()?;
        assert_eq!(published(&sim)["maxPods"].as_u64(), expected, "{workers} workers, deleted at {last}");
        assert_eq!(restarted(&sim, Task::Apply).last(), Some(&last));

        apply(&mut sim, "kubelet: {config: {maxPods: 150}}");
        assert_eq!(settle(&mut sim)?, "UpToDate");
        assert_eq!((having(&sim, 150).len(), published(&sim)["maxPods"].as_u64()), (workers, Some(150)));
    }
    Ok(())
}

#[test]
fn an_addon_in_hand_ends_with_its_config_map_and_pods_alike() -> Outcome {
    for spec in ["kubeProxy: {config: {mode: nftables}}", "coreDNS: {upstreams: [192.0.2.53], replicas: 3}"] {
        let mut whole = with_workers(2);
        apply(&mut whole, spec);
        let mut left = whole.clone();
        whole.settle()?;
        assert_ready(&whole);

        left.run_until(|cluster| cluster.api.ledger.addons.stages.values().any(|stage| stage.change.is_some()))?;
        left.cluster.act(Action::DeleteResource);
        left.settle()?;
        assert_eq!(left.cluster.configuration(), whole.cluster.configuration());
    }
    Ok(())
}
