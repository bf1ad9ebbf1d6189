use kubeturn_api::Component::{self, ApiServer, Scheduler};
use kubeturn_core::manifest::Manifest;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::{Node, args, container_patch, patch, render, section, volume};

fn hand_edited(component: Component) -> Node {
    Node::new(component)
        .edit("apiVersion", "# Owned by the platform team.\napiVersion")
        .edit(
            "    image:",
            "    # For the auditors.\n    - --by-hand=1  # keep\n    - --spaced\n    - \"2\"\n    image:",
        )
        .edit("  hostNetwork", "  fieldOfTheFuture:\n    mode: 0644\n  hostNetwork")
}

fn sections(component: Component) -> impl Strategy<Value = String> {
    let flags = vec!["v=2", "v=1", "spaced=3", "aaa=on", "zzz=a#b", "leader-elect=false", "secure-port=1", "empty="];
    let others = [
        vec![String::new(), "extraEnvs: [{name: A, value: 'no'}, {name: B, value: '010'}],".into()],
        vec![
            String::new(),
            volume("audit", "/a", "/a") + ",",
            volume("audit", "/b", "/b") + ",",
            volume("ca-certs", "/c", "/etc/ssl/certs") + ",",
        ],
        vec![
            String::new(),
            container_patch(component, "resources: {requests: {cpu: '1'}, limits: {memory: 1Gi}}") + ",",
            container_patch(component, "livenessProbe: null, args: [--patched=1]") + ",",
            patch("{metadata: {annotations: {a: b}}, spec: {containers: [{name: sidecar, image: x}]}}") + ",",
            "patches: [{type: json, patch: [{op: add, path: /spec/containers/0/command/-, value: --v=9}]}],".into(),
            "patches: [{type: merge, patch: {spec: {securityContext: null, priority: 1}}}],".into(),
        ],
    ];
    (subsequence(flags, 0..4), others.map(select)).prop_map(|(flags, others)| others.concat() + &args(&flags.join(" ")))
}

fn two_sections() -> impl Strategy<Value = (Component, String, String)> {
    select(&Component::ALL[..]).prop_flat_map(|component| (Just(component), sections(component), sections(component)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, max_shrink_iters: 20, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_result_depends_on_the_spec_and_not_on_the_way_there((component, a, b) in two_sections()) {
        let node = hand_edited(component);
        let (by_way_of_a, straight) = (node.apply(&a).apply(&b), node.apply(&b));
        prop_assert_eq!(by_way_of_a.live().differences(&straight.live()), []);
        prop_assert_eq!(&by_way_of_a.owned, &straight.owned);

        let again = by_way_of_a.plan(&b).unwrap();
        prop_assert!(!again.restarts());
        prop_assert_eq!(&again.owned, &by_way_of_a.owned);

        for kept in ["# Owned by", "# For the auditors.", "--by-hand=1  # keep", "mode: 0644"] {
            prop_assert!(by_way_of_a.text.contains(kept), "{} is gone from {}", kept, by_way_of_a.text);
        }
        let back = by_way_of_a.apply("");
        prop_assert_eq!(back.text, node.text);
        prop_assert_eq!(back.owned, []);
    }
}

#[test]
fn manifests_are_written_as_kubeadm_writes_them() {
    for node in Component::ALL.map(Node::new) {
        assert_eq!(kubeturn_core::yaml::emit(&node.found.pod).unwrap(), node.text);
    }
}

#[test]
fn an_empty_spec_and_a_value_that_is_there_restart_nothing() {
    for component in Component::ALL {
        assert!(!hand_edited(component).plan("").unwrap().restarts());
        assert!(!hand_edited(component).plan(&args("by-hand=1")).unwrap().restarts());
    }
}

#[test]
fn a_new_flag_is_one_new_line_where_kubeadm_would_put_it() {
    for newline in ["\n", "\r\n"] {
        let mut node = Node::new(Scheduler);
        node.text = node.text.trim_end().replace('\n', newline);
        let expected =
            node.clone().edit("    - --kubeconfig", &format!("    - --config=/c{newline}    - --kubeconfig"));
        assert_eq!(node.apply(&args("config=/c")).text, expected.text);
    }
}

#[test]
fn repeated_flags_keep_their_order() {
    let node = Node::new(ApiServer).apply(&args("service-account-issuer=z v=1 service-account-issuer=a"));
    assert_eq!(node.live().values("service-account-issuer"), ["z", "a"]);
}

#[test]
fn remove_args_gives_the_default_or_nothing_until_it_is_removed_itself() {
    let node = hand_edited(Scheduler).edit("--bind-address=127.0.0.1", "--bind-address=0.0.0.0");
    let removed = node.apply("removeArgs: [bind-address, spaced, never-set]");
    assert_eq!(removed.live().values("bind-address"), ["127.0.0.1"]);
    assert!(!removed.text.contains("spaced") && !removed.text.contains("\"2\""));
    assert_eq!(removed.apply("").text, node.text);
}

#[test]
fn a_hand_written_flag_is_replaced_in_any_spelling() {
    for lines in ["    - --log_level=1\n", "    - -log-level\n    - \"1\"\n", "    args:\n    - --log-level=1\n"] {
        let node = Node::new(Scheduler).edit("    image:", &format!("{lines}    image:"));
        assert_eq!(node.live().values("log-level"), ["1"]);
        let changed = node.apply(&args("log-level=2"));
        assert_eq!(changed.live().values("log-level"), ["2"]);
        assert_eq!(changed.apply("").live(), node.live());
    }
}

#[test]
fn a_hand_edit_made_later_survives_the_removal_of_its_neighbour() {
    let node = Node::new(Scheduler).apply(&container_patch(Scheduler, "resources: {limits: {memory: 1Gi}}"));
    let node = node.edit("        memory: 1Gi", "        cpu: 2\n        memory: 1Gi").apply("");
    assert_eq!(node.live().container()["resources"]["limits"], serde_json::json!({"cpu": 2}));
}

#[test]
fn a_volume_replaces_the_hand_made_one_of_its_name() {
    let mut node = Node::new(Scheduler).apply(&volume("audit", "/old", "/old"));
    node.owned.clear();
    let changed = node.apply(&volume("audit", "/new", "/new"));
    assert_eq!(changed.live().mount_of("/old".as_ref()), None);
    assert_eq!(changed.apply("").live(), node.live());
}

#[test]
fn a_node_that_joined_with_the_change_can_give_it_back() {
    let published = format!("{}, {}", args("v=2 bind-address=0.0.0.0"), volume("audit", "/a", "/a"));
    let mut node = Node::new(Scheduler).apply(&published);
    node.owned.clear();
    node.inherited = Some(render(&node.found, &section(&published)));
    assert!(!node.plan(&published).unwrap().restarts());
    assert_eq!(node.apply("").text, Node::new(Scheduler).text);
    assert_eq!(node.apply(&published).apply("").text, Node::new(Scheduler).text);
}

#[test]
fn a_default_is_given_back_as_the_newer_kubeadm_renders_it() {
    let mut node = Node::new(Scheduler).apply(&args("bind-address=0.0.0.0"));
    node.found = Manifest::parse(Scheduler, &Node::new(Scheduler).edit("=127.0.0.1", "=::1").text).unwrap();
    assert_eq!(node.apply("").live().values("bind-address"), ["::1"]);
}

#[test]
fn a_strategic_patch_merges_lists_by_key_and_obeys_directives() {
    let mounts = |entries: &str| {
        let node = Node::new(Scheduler).apply(&container_patch(Scheduler, &format!("volumeMounts: [{entries}]")));
        node.live().mounts().into_iter().map(|mount| mount.name).collect::<Vec<_>>()
    };
    assert_eq!(mounts("{name: a, mountPath: /a}"), ["kubeconfig", "a"]);
    assert_eq!(mounts("{name: a, mountPath: /a}, {$patch: replace}"), ["a"]);
    assert!(mounts("{mountPath: /etc/kubernetes/scheduler.conf, $patch: delete}").is_empty());
}

#[test]
fn a_bad_patch_is_named_with_its_fault() {
    for (bad, fault) in [
        ("{patch: {spec: {containers: [{image: x}]}}}", "each element of containers needs its name"),
        ("{patch: {spec: {$patch: shuffle}}}", "must be delete or replace"),
        ("{patch: {spec: {$retainKeys: [a]}}}", "$retainKeys is not supported"),
        ("{patch: {$patch: delete}}", "no container named kube-scheduler"),
        ("{type: merge, patch: {spec: {containers: [{name: x}]}}}", "no container named kube-scheduler"),
        ("{type: json, patch: [{op: remove, path: /spec/nothing}]}", "/spec/nothing"),
        ("{type: json, patch: [{op: test, path: /kind, value: Job}]}", "/kind"),
    ] {
        let error = Node::new(Scheduler).plan(&format!("patches: [{{patch: {{}}}}, {bad}]")).unwrap_err();
        assert!(error.starts_with("scheduler.patches[1]: ") && error.contains(fault), "{error}");
    }
}
