//! Small input that asks for much memory or time gets its answer or a refusal.

use kubeturn::export::{Options, from_file};
use kubeturn::input::{self, Severity};
use kubeturn_api::Component;
use kubeturn_core::manifest::{EXPANSION_LIMIT, Manifest};
use serde_json::{Map, Value, json};

fn file(spec: &Value) -> String {
    json!({"apiVersion": "kubeturn.dev/v1alpha1", "kind": "ClusterConfig", "metadata": {"name": "cluster"}, "spec": spec})
        .to_string()
}

/// As much as the program's main thread has. Unoptimized, a level of YAML takes over 40 KiB.
fn with_stack<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    std::thread::Builder::new().stack_size(8 << 20).spawn(work).unwrap().join().unwrap()
}

fn problems(spec: &Value) -> Vec<String> {
    let file = file(spec);
    let problems = with_stack(move || input::read(file.as_bytes()).problems).into_iter();
    problems
        .map(|p| if p.severity == Severity::Error { p.message } else { format!("warning: {}", p.message) })
        .collect()
}

#[track_caller]
fn assert_refused(spec: &Value, start: &str) {
    let found = problems(spec);
    assert!(found.len() == 1 && found[0].starts_with(start), "{found:.300?}");
}

fn flags(count: usize) -> Value {
    (0..count).map(|index| json!({"name": format!("f{index}"), "value": "1"})).collect()
}

fn keys(count: usize) -> Map<String, Value> {
    (0..count).map(|index| (format!("key{index}"), json!(1))).collect()
}

fn under_long_keys(inner: Value) -> Value {
    (0..28).fold(inner, |inner, _| json!({"k".repeat(1000): inner}))
}

fn doubling_variables(count: usize) -> Value {
    let value = |index: usize| if index == 0 { "ab".into() } else { format!("$(V{0})$(V{0})", index - 1) };
    (0..count).map(|index| json!({"name": format!("V{index}"), "value": value(index)})).collect()
}

#[test]
fn variables_cannot_double_without_end() {
    let refusal = "scheduler.extraEnvs would grow by more than 131072 bytes";
    assert_refused(&json!({"scheduler": {"extraEnvs": doubling_variables(40)}}), refusal);
    assert_eq!(problems(&json!({"scheduler": {"extraEnvs": doubling_variables(16)}})), [""; 0]);
    let used = json!([{"name": "v", "value": "$(V15)"}]);
    assert_refused(&json!({"scheduler": {"extraEnvs": doubling_variables(16), "extraArgs": used}}), refusal);
    for name in ["kube-scheduler", "sidecar"] {
        let patch = json!({"spec": {"containers": [{"name": name, "env": doubling_variables(40)}]}});
        assert_refused(&json!({"scheduler": {"patches": [{"patch": patch}]}}), refusal);
    }
}

#[test]
fn a_manifest_with_such_variables_can_still_be_read() {
    let container = json!({"name": "etcd", "command": ["etcd", "--a=$(V1)"], "env": doubling_variables(40)});
    let manifest = Manifest::new(Component::Etcd, json!({"spec": {"containers": [container]}})).unwrap();
    let environment = manifest.environment();
    assert_eq!((&*environment["V2"], &*environment["V39"]), ("abababab", "$(V38)$(V38)"));
    assert!(environment.values().map(String::len).sum::<usize>() < 2 * EXPANSION_LIMIT);
}

#[test]
fn a_json_patch_cannot_double_without_end() {
    let add = json!({"op": "add", "path": "/x", "value": {"a": "b".repeat(100)}});
    let copy = |index: usize| json!({"op": "copy", "from": "/x", "path": format!("/x/{index}")});
    let patch = |operations: Vec<Value>| json!({"type": "json", "patch": operations});
    let spec = |patches: Vec<Value>| json!({"scheduler": {"patches": patches}});
    let at_once = |count| spec(vec![patch([add.clone()].into_iter().chain((0..count).map(copy)).collect())]);
    let too_much = "brings what the patches copy and move to over 49152 bytes";
    assert_refused(&at_once(30), &format!("scheduler.patches[0]: operation 9 {too_much}"));
    assert_eq!(problems(&at_once(3)), [""; 0]);

    let one_each = [add.clone()].into_iter().chain((0..30).map(copy)).map(|operation| patch(vec![operation]));
    assert_refused(&spec(one_each.collect()), &format!("scheduler.patches[9]: operation 0 {too_much}"));

    let deeper =
        (0..8).map(|step| json!({"op": "copy", "from": "/x", "path": format!("/x{}", "/a".repeat(1 << step))}));
    let deeper = patch([add.clone()].into_iter().chain(deeper).collect());
    assert_refused(&spec(vec![deeper]), "scheduler.patches[0]: operation 7 takes a value that is nested more than 32");

    let misfit = patch(vec![add, json!({"op": "remove", "path": "/absent"})]);
    assert_refused(&spec(vec![misfit]), "warning: scheduler.patches[0]: operation '/1' failed at path '/absent'");
}

#[test]
fn long_keys_over_many_values_are_refused() {
    let too_long = "has a path of keys that is longer than 1024 bytes";
    let list = |length| json!({"kubelet": {"config": under_long_keys(json!(vec![1; length]))}});
    assert_refused(&list(90_000), "spec has more than 30000 keys and list elements");
    assert_refused(&list(1000), &format!("kubelet.config {too_long}"));
    let map = under_long_keys(keys(1500).into());
    assert_refused(&json!({"kubeProxy": {"config": map}}), &format!("kubeProxy.config {too_long}"));
    assert_refused(&json!({"scheduler": {"patches": [{"patch": map}]}}), &format!("scheduler.patches[0] {too_long}"));
    assert_refused(
        &json!({"kubelet": {"config": {"featureGates": keys(2000)}}}),
        "kubelet.config has more than 2000 keys",
    );
}

#[test]
fn aliases_in_patches_count_as_filled_in() {
    let doubling = |levels: usize| {
        let lines = (1..levels).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
        json!({"patch": format!("a0: &a0 x\n{}", lines.collect::<Vec<_>>().concat())})
    };
    assert_refused(&json!({"scheduler": {"patches": [doubling(30)]}}), "scheduler.patches[0] is too large");
    let many = json!({"scheduler": {"patches": vec![doubling(9); 50]}});
    assert_refused(&many, "scheduler.patches[15] brings all patches to");
}

#[test]
fn the_longest_lists_are_judged_for_every_override() {
    let full = json!({"extraArgs": flags(200)});
    let mut overrides: Vec<_> = (0..50)
        .map(|index| json!({"name": format!("o{index}"), "nodeSelector": {}, "scheduler": {"extraArgs": flags(1)}}))
        .collect();
    overrides[49]["scheduler"]["extraArgs"][0] = json!({"name": "leader-elect", "value": "false"});
    let spec = json!({"apiServer": full, "controllerManager": full, "scheduler": full, "etcd": {"local": full}, "overrides": overrides});
    assert_refused(&spec, "overrides[o49].scheduler.leader-elect would let the copies");
}

#[test]
fn a_section_with_full_lists_can_still_be_patched() {
    let source = json!({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1"}});
    let variables: Value = (0..100).map(|index| json!({"name": format!("V{index}"), "valueFrom": source})).collect();
    let volume = |index| json!({"name": format!("v{index}"), "hostPath": "/a", "mountPath": format!("/{index}"), "readOnly": true, "pathType": "File"});
    let volumes: Value = (0..50).map(volume).collect();
    let patches = json!([{"patch": {"metadata": {"annotations": keys(100)}}}]);
    let section = json!({"extraArgs": flags(200), "extraEnvs": variables, "extraVolumes": volumes, "patches": patches});
    assert_eq!(problems(&json!({"apiServer": section})), [""; 0]);
}

#[test]
fn only_the_first_thousand_problems_are_shown() {
    for spec in [keys(5000).into(), json!({"kubelet": {"config": keys(1500)}})] {
        let found = problems(&spec);
        assert_eq!(
            (found.len(), &*found[0]),
            (1001, "the file has more than 1000 problems, and the rest are not shown")
        );
    }
}

#[test]
fn export_refuses_what_no_spec_could_hold() {
    let refusal = |kind: &str, mut document: Value| {
        let group = if kind == "Kubelet" { "kubelet.config.k8s.io/v1beta1" } else { "kubeadm.k8s.io/v1beta4" };
        (document["apiVersion"], document["kind"]) = (group.into(), format!("{kind}Configuration").into());
        with_stack(move || from_file(&document.to_string(), Options { kubelet_flags_to_config: true }).unwrap_err())
    };
    let with_flags = |count| refusal("Cluster", json!({"apiServer": {"extraArgs": flags(count)}}));
    assert!(with_flags(20_000).starts_with("it is too large or too deeply nested"));
    assert_eq!(with_flags(6000), "its ClusterConfiguration has more than 10000 keys and list elements");
    assert_eq!(with_flags(3000), "spec.apiServer.extraArgs has 3000 entries; the limit is 200");
    assert_eq!(
        refusal("Kubelet", under_long_keys(keys(1500).into())),
        "its KubeletConfiguration has a path of keys that is longer than 1024 bytes"
    );
    let taints = json!([{"name": "register-with-taints", "value": "a,".repeat(30_000)}]);
    let taints = refusal("Init", json!({"nodeRegistration": {"kubeletExtraArgs": taints}}));
    assert!(taints.ends_with("the flags take more than 49152 bytes"), "{taints}");
}

#[test]
fn a_control_character_is_refused_wherever_it_stands() {
    let places = |text: &str| {
        let entry = json!([{"name": "v", "value": text}]);
        let volume = json!([{"name": "a", "hostPath": format!("/{text}"), "mountPath": "/a"}]);
        let patch = json!([{"patch": json!({"metadata": {"annotations": {"a": text}}}).to_string()}]);
        let pool = json!([{"name": "a", "nodeSelector": {}, "etcd": {"local": {"extraEnvs": entry}}}]);
        [
            (json!({"apiServer": {"extraArgs": entry}}), "apiServer.extraArgs[0].value"),
            (json!({"scheduler": {"extraVolumes": volume}}), "scheduler.extraVolumes[0].hostPath"),
            (json!({"scheduler": {"patches": patch}}), "scheduler.patches[0].patch.metadata.annotations.a"),
            (json!({"overrides": pool}), "overrides[a].etcd.local.extraEnvs[0].value"),
            (json!({"kubelet": {"config": {"clusterDNS": [text]}}}), "kubelet.config.clusterDNS[0]"),
            (json!({"kubeProxy": {"config": {"mode": text}}}), "kubeProxy.config.mode"),
            (json!({"coreDNS": {"corefile": text}}), "coreDNS.corefile"),
        ]
    };
    for (text, code) in [("a\0b", "0000"), ("\x1b[2J", "001B")] {
        for (spec, field) in places(text) {
            assert_eq!(problems(&spec), [format!("{field} has the control character U+{code}; remove it")]);
        }
    }
    for (spec, field) in places("a\tb\r\n") {
        assert_eq!(problems(&spec), [""; 0], "{field}");
    }
    assert_eq!(problems(&json!({"scheduler": {"files": [{"name": "a", "content": "\0"}]}})), [""; 0]);
}

#[test]
fn min_ready_must_fit_in_the_node_timeout() {
    assert_refused(
        &json!({"rollout": {"nodeTimeout": "30s", "minReady": "10m"}}),
        "rollout.minReady is 10m, which does not fit in the nodeTimeout of 30s",
    );
    assert_eq!(problems(&json!({"rollout": {"nodeTimeout": "30s", "minReady": "30s"}})), [""; 0]);
    // The default grows to fit.
    assert_eq!(problems(&json!({"rollout": {"minReady": "10m"}})), [""; 0]);
}
