//! What a node finds when it compares itself, and the patches that it keeps for kubeadm.

use kubeturn_api::Component::{Etcd, Scheduler};
use kubeturn_api::Difference;
use kubeturn_core::document::tree::Tree;
use kubeturn_core::kubelet::flags::Flag;
use kubeturn_core::kubelet::layers::Layers;
use kubeturn_core::manifest::carry;
use kubeturn_core::revision::Revision;
use kubeturn_core::{drift, kubeadm, yaml};
use serde_json::{Value, json};

use crate::{Node, args, container_patch, render, section, spec, volume};

fn told(differences: &[Difference]) -> Vec<String> {
    differences.iter().map(|d| format!("{} is {}, not {}", d.field, d.found, d.expected)).collect()
}

fn tree(fields: &str) -> Tree {
    yaml::parse(&format!("{{{fields}}}")).unwrap().as_object().unwrap().clone()
}

#[test]
fn named_edits_are_drift_and_the_others_are_listed_apart() {
    let patch = container_patch(Scheduler, "resources: {requests: {memory: 1Gi}}");
    let fields = format!("{}, {patch}", args("v=2 profiling=false"));
    let node = Node::new(Scheduler).apply(&fields);
    let findings = |node: &Node| {
        let plan = node.plan(&fields).unwrap();
        (
            told(&drift::in_manifest(&plan)),
            told(&drift::unowned_in_manifest(&plan, &node.found, &section(&fields).patches)),
        )
    };
    assert_eq!(findings(&node), (vec![], vec![]));
    assert_eq!(findings(&node.clone().edit("- --v=2", "- --v\n    - '2'")), (vec![], vec![]));

    let edited = node.edit("--v=2", "--v=4").edit("--profiling=false", "--kube-api-qps=9").edit("1Gi", "2Gi");
    let (drifted, lost) = findings(&edited);
    let expected = [
        r#"scheduler.profiling is unset, not "false""#,
        r#"scheduler.v is "4", not "2""#,
        r#"scheduler.resources.requests.memory is "2Gi", not "1Gi""#,
    ];
    assert_eq!(drifted, expected);
    assert_eq!(lost, [r#"scheduler.kube-api-qps is "9", not unset"#]);
}

#[test]
fn a_joined_members_bootstrap_flags_are_no_hand_edit() {
    let node = Node::new(Etcd)
        .edit("- --initial-cluster=", "- --initial-cluster-state=existing\n    - --initial-cluster=a=b,");
    assert_eq!(drift::unowned_in_manifest(&node.plan("").unwrap(), &node.found, &[]), []);
}

#[test]
fn the_kubelet_drifts_by_what_is_in_effect() {
    let settings = Revision::freeze(&spec(&format!("kubelet: {{config: {{maxPods: 150}}, {}}}", args("v=2")))).unwrap();
    let flag = |name: &str, value: &str| Flag { name: name.into(), value: value.into(), origin: "a".into() };
    let found = |main, flags| {
        told(&drift::in_kubelet(&settings.settings.kubelet, &Layers { main: tree(main), flags, ..Layers::default() }))
    };
    assert!(found("maxPods: 150", vec![flag("v", "2")]).is_empty());
    assert_eq!(found("", vec![]), ["kubelet.config.maxPods is unset, not 150", r#"kubelet.v is unset, not "2""#]);
    assert_eq!(
        found("maxPods: 150", vec![flag("v", "2"), flag("v", "4"), flag("max-pods", "9")]),
        ["kubelet.config.maxPods is 9, not 150", r#"kubelet.v is "4", not "2""#]
    );

    let main = tree("maxPods: 9, syncFrequency: 0s, resolvConf: /run/a, podPidsLimit: 5, a: 60s");
    let lost = drift::unowned_in_kubelet(&main, &tree("a: 1m0s, failSwapOn: true"), &settings.settings.kubelet);
    assert_eq!(
        told(&lost),
        ["kubelet.config.failSwapOn is unset, not true", "kubelet.config.podPidsLimit is 5, not unset"]
    );
}

#[test]
fn moving_a_value_between_the_kubelets_files_changes_nothing_that_runs() {
    let layers =
        |main, drop_in| Layers { main: tree(main), drop_ins: [("a".into(), tree(drop_in))].into(), flags: vec![] };
    assert!(layers("maxPods: 1, a: 1m0s", "").runs_like(&layers("", "maxPods: 1, a: 60s")));
    // Unset means the default, which need not be zero.
    for other in ["maxPods: 2", "maxPods: 1, failSwapOn: false", ""] {
        assert!(!layers("maxPods: 1", "").runs_like(&layers("", other)), "{other}");
    }
}

#[test]
fn kubeadms_own_respelling_of_its_configuration_is_no_drift() {
    let env = "extraEnvs: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]";
    let edits = kubeadm::edits(
        &Revision::freeze(&spec(&format!("scheduler: {{{env}, {}}}", volume("a", "/a", "/a")))).unwrap().settings,
    );
    let mut stored = kubeadm::apply(&json!({}), &edits);
    stored["scheduler"]["extraEnvs"][0]["valueFrom"]["resourceFieldRef"]["divisor"] = "0".into();
    stored["scheduler"]["extraVolumes"][0]["readOnly"] = false.into();
    assert_eq!(drift::in_kubeadm_config(&edits, &stored), []);
    stored["scheduler"]["extraVolumes"][0]["readOnly"] = true.into();
    assert_eq!(drift::in_kubeadm_config(&edits, &stored)[0].field, "scheduler.extraVolumes[a]");
}

#[test]
fn the_patches_folder_has_what_the_config_map_lacks() {
    let found = Node::new(Scheduler).found;
    let shared = section(&format!("{}, extraEnvs: [{{name: A, value: a}}]", args("v=1 x=b x=a")));
    let files = |own: &str| {
        let own = section(own);
        let files = carry::static_pod(&render(&found, &shared), &render(&found, &own), &own);
        assert!(files.keys().all(|name| carry::is_own(name)));
        files
            .into_iter()
            .map(|(name, text)| json!([name.split(['+', '.']).nth(1), yaml::parse(&text).unwrap()]))
            .collect::<Value>()
    };
    let container =
        |fields: &str| yaml::parse(&format!("spec: {{containers: [{{name: kube-scheduler, {fields}}}]}}")).unwrap();
    let append = |word| json!({"op": "add", "path": "/spec/containers/0/command/-", "value": word});
    let own = format!(
        "{}, extraEnvs: [{{name: A, value: b}}], patches: [{{type: merge, patch: {{a: 1}}}}]",
        args("v=2 x=b x=a")
    );
    let expected = json!([
        ["strategic", container("env: [{name: A, $patch: delete}]")],
        ["strategic", container("env: [{name: A, value: b}]")],
        ["strategic", container("$deleteFromPrimitiveList/command: [--v=1, --x=a, --x=b]")],
        ["json", [append("--v=2"), append("--x=b"), append("--x=a")]],
        ["merge", {"a": 1}],
    ]);
    assert_eq!(files(&own), expected);
    assert!(carry::static_pod(&found, &found, &section("")).is_empty());
}
