//! Patches of the addons' pod templates. `settle` checks that every pod has its workload's template.

use kubeturn_core::addons::Addon;
use kubeturn_simulator::specs::{self, BAD_ADDRESS, UNUSABLE_ADDRESS, pod_patch, resolver_patch};
use kubeturn_simulator::{Action, Event, Simulation};
use serde_json::{Value, json};

use crate::{Outcome, assert_says, count, linger, settle, until_it_says};

const APART: &str = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a}]}}";

/// One control-plane node and one worker, each with a pod of CoreDNS's.
fn cluster() -> Simulation {
    Simulation::new(0, 1).with_workers(1)
}

fn apply(sim: &mut Simulation, addon: Addon, fields: &str) {
    sim.cluster.apply(specs::parse(&format!("{}: {{{fields}}}", addon.section())));
}

fn pod(sim: &Simulation, addon: Addon) -> &Value {
    &sim.cluster.api.addons[&addon].workload["spec"]["template"]["spec"]
}

fn starts(sim: &Simulation) -> usize {
    count(sim, |event| matches!(event, Event::PodStarted { .. }))
}

#[test]
fn the_api_servers_defaults_are_no_drift_and_go_with_the_patch() -> Outcome {
    for addon in Addon::ALL {
        let mut sim = cluster();
        let found = sim.cluster.api.addon_settings();
        let probe = "livenessProbe: {tcpSocket: {port: 1}}";
        let patch = pod_patch(&format!("containers: [{{name: {addon}, {probe}}}, {{name: a, {probe}}}]"));
        apply(&mut sim, addon, &patch);
        assert_eq!((settle(&mut sim)?, starts(&sim)), ("UpToDate".into(), 2));
        assert_eq!(pod(&sim, addon)["containers"][1]["livenessProbe"]["timeoutSeconds"], 1);
        sim.cluster.act(Action::Retry);
        assert_eq!((linger(&mut sim)?, starts(&sim)), ("UpToDate".into(), 2));
        apply(&mut sim, addon, "");
        assert_eq!((settle(&mut sim)?, sim.cluster.api.addon_settings()), ("UpToDate".into(), found));
    }
    Ok(())
}

#[test]
fn pods_that_must_keep_apart_come_and_go_with_no_node_to_spare() -> Outcome {
    let mut sim = cluster();
    let found = sim.cluster.api.addon_settings();
    for (fields, all_starts) in [(pod_patch(APART), 2), (String::new(), 4)] {
        apply(&mut sim, Addon::CoreDns, &fields);
        assert_eq!((settle(&mut sim)?, starts(&sim)), ("UpToDate".into(), all_starts));
    }
    apply(&mut sim, Addon::CoreDns, &format!("replicas: 3, {}", pod_patch(APART)));
    assert_eq!((settle(&mut sim)?, sim.cluster.api.addon_settings()), ("RolledBack".into(), found));
    Ok(())
}

#[test]
fn a_patch_that_cannot_work_restarts_nothing() -> Outcome {
    let misfit = "patches: [{type: json, patch: [{op: remove, path: /spec/template/spec/affinity}]}]";
    for addon in Addon::ALL {
        for (fields, reason, words) in [
            (pod_patch("afinity: {a: b}"), "Refused", "unknown field \"spec.template.spec.afinity\""),
            (misfit.into(), "Refused", "patches[0] does not fit"),
            (pod_patch(&format!("hostname: {UNUSABLE_ADDRESS}")), "RehearsalFailed", ".template.spec.hostname"),
        ] {
            let mut sim = cluster();
            let found = sim.cluster.api.addon_settings();
            apply(&mut sim, addon, &fields);
            sim.settle()?;
            assert_says(&sim, "Stalled", reason, words);
            assert_eq!((starts(&sim), sim.cluster.api.addon_settings()), (0, found));
        }
    }
    Ok(())
}

#[test]
fn a_bad_patch_returns_to_the_last_good_one() -> Outcome {
    for addon in Addon::ALL {
        let mut sim = cluster();
        let found = sim.cluster.api.addon_settings();
        apply(&mut sim, addon, &resolver_patch("192.0.2.53"));
        sim.settle()?;
        let good = sim.cluster.api.addon_settings();
        apply(&mut sim, addon, &resolver_patch(BAD_ADDRESS));
        assert_eq!((settle(&mut sim)?, sim.cluster.api.addon_settings()), ("RolledBack".into(), good));
        apply(&mut sim, addon, "");
        assert_eq!((settle(&mut sim)?, sim.cluster.api.addon_settings()), ("UpToDate".into(), found));
    }
    Ok(())
}

#[test]
fn kube_proxy_leaves_no_node_without_a_waiver() -> Outcome {
    let narrow = pod_patch("nodeSelector: {a: b}");
    let mut sim = cluster();
    apply(&mut sim, Addon::KubeProxy, &narrow);
    sim.settle()?;
    let waiver = "{guard: Placement, field: kubeProxy.patches}";
    assert_says(&sim, "Stalled", "Refused", waiver);
    assert!(pod(&sim, Addon::KubeProxy)["nodeSelector"].is_null());
    sim.cluster.apply(specs::parse(&format!("{{kubeProxy: {{{narrow}}}, acceptRisks: [{waiver}]}}")));
    assert_eq!(
        (settle(&mut sim)?, &pod(&sim, Addon::KubeProxy)["nodeSelector"]),
        ("UpToDate".into(), &json!({"a": "b"}))
    );
    Ok(())
}

#[test]
fn an_adopted_edit_restarts_nothing_and_is_put_back() -> Outcome {
    for addon in Addon::ALL {
        let mut sim = cluster();
        sim.cluster.api.edit_addon_spec(addon, |spec| spec["template"]["spec"]["nodeSelector"] = json!({"a": "b"}));
        let adopted = sim.cluster.api.addon_settings();
        apply(&mut sim, addon, &pod_patch("nodeSelector: {a: b}"));
        assert_eq!((settle(&mut sim)?, starts(&sim)), ("UpToDate".into(), 0));

        sim.cluster.api.edit_addon_spec(addon, |spec| spec["template"]["spec"]["nodeSelector"]["a"] = "c".into());
        assert_eq!(linger(&mut sim)?, "Drifted");
        let words = format!("{}.template.spec.nodeSelector.a is \"c\" and should be \"b\"", addon.section());
        assert!(sim.cluster.api.message().contains(&words), "{}", sim.cluster.api.message());
        sim.cluster.act(Action::Retry);
        assert_eq!((linger(&mut sim)?, sim.cluster.api.addon_settings()), ("UpToDate".into(), adopted));
    }
    Ok(())
}

#[test]
fn another_clients_value_in_the_template_stays_and_the_rest_is_undone() -> Outcome {
    let mut sim = cluster();
    let mut expected = sim.cluster.api.addon_settings();
    apply(&mut sim, Addon::CoreDns, &pod_patch("priorityClassName: ours, hostname: ours"));
    until_it_says(&mut sim, "coredns: restarting")?;
    sim.cluster.api.edit_addon_spec(Addon::CoreDns, |spec| spec["template"]["spec"]["hostname"] = "theirs".into());
    expected["coredns"]["spec"]["template"]["spec"]["hostname"] = "theirs".into();
    sim.settle()?;
    assert_says(&sim, "Stalled", "Overwritten", "kubectl-edit has changed coreDNS.template.spec.hostname");
    assert_eq!(sim.cluster.api.addon_settings(), expected);
    Ok(())
}

#[test]
fn a_ruined_file_does_not_set_the_daemon_set_rolling_a_patch() -> Outcome {
    let mut sim = Simulation::new(0, 1).with_workers(3);
    let found = pod(&sim, Addon::KubeProxy).clone();
    apply(&mut sim, Addon::KubeProxy, &resolver_patch("192.0.2.53"));
    until_it_says(&mut sim, "restarting on w0")?;
    sim.cluster.api.edit_addon_file(Addon::KubeProxy, "just words");
    sim.run_for(120)?;
    assert_eq!(*pod(&sim, Addon::KubeProxy), found);
    Ok(())
}
