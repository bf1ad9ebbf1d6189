//! Patches of an addon's pod template: what is refused, and which values are kubeturn's.

use kubeturn_api::Settings;
use kubeturn_core::addons::patched::{PatchedField, TemplateChange};
use kubeturn_core::addons::template::Template;
use kubeturn_core::addons::view::{Pod, View};
use kubeturn_core::addons::{Addon, kube_proxy, objects};
use kubeturn_core::document::tree::Tree;
use kubeturn_core::manifest::carry;
use kubeturn_core::revision::Revision;
use kubeturn_core::{diffs, yaml};
use serde_json::{Value, json};

use crate::spec;

const STOCK: &str = "
metadata: {labels: {k8s-app: kube-dns}}
spec:
  dnsPolicy: Default
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{key: a, effect: NoSchedule}]
  volumes: [{name: config, configMap: {name: coredns}}]
  containers:
  - {name: coredns, image: old, resources: {limits: {memory: 170Mi}}, livenessProbe: {httpGet: {port: 8080}}}
";
const APPEND: &str = "{type: json, patch: [{op: add, path: /spec/template/spec/tolerations/-, value: {key: ours}}]}";

fn template(value: &Value) -> Template {
    Template::of(&json!({"spec": {"template": value}}))
}

/// With a merge patch of the pod's spec.
fn stock_with(fields: &str) -> Template {
    let mut stock = yaml::parse(STOCK).unwrap();
    json_patch::merge(&mut stock["spec"], &yaml::parse(&format!("{{{fields}}}")).unwrap());
    template(&stock)
}

fn of_pod(fields: &str) -> String {
    format!("{{patch: {{spec: {{template: {{spec: {{{fields}}}}}}}}}}}")
}

fn freeze(patches: &str) -> Result<Settings, String> {
    Revision::freeze(&spec(&format!("coreDNS: {{patches: [{patches}]}}"))).map(|frozen| frozen.settings)
}

#[derive(Clone)]
struct Workload {
    live: Template,
    owned: Vec<PatchedField>,
}

impl Workload {
    fn new() -> Self {
        Self { live: stock_with(""), owned: Vec::new() }
    }

    fn plan(&self, patches: &str) -> Result<TemplateChange, String> {
        TemplateChange::plan(Addon::CoreDns, &self.live, &self.owned, &freeze(patches)?.core_dns.patches)
    }

    /// Through the merge patch that the API server would get.
    fn apply(&self, patches: &str) -> Self {
        let change = self.plan(patches).unwrap();
        let mut stored = self.live.to_value();
        let view = View { workload: json!({"spec": {"template": stored}}), ..View::default() };
        json_patch::merge(&mut stored, &objects::template_patch(&view, &change.made_in(self.live.clone()), Some(1)));
        let after = Self { live: template(&stored), owned: change.owned };
        assert_eq!(after.plan(patches).unwrap().edits, [], "{patches} has drifted at once");
        after
    }

    fn edited(&self, key: &str, value: Value) -> Self {
        let mut edited = self.clone();
        edited.live.set(&["spec", key], value);
        edited
    }

    fn tolerated(&self) -> Vec<&str> {
        kubeturn_core::items(&self.live.spec()["tolerations"]).iter().map(|it| it["key"].as_str().unwrap()).collect()
    }
}

#[test]
fn going_by_way_of_other_patches_ends_where_going_straight_does() {
    let all = [
        String::new(),
        APPEND.into(),
        of_pod("tolerations: [{key: a}], nodeSelector: null"),
        of_pod("automountServiceAccountToken: false, securityContext: {runAsUser: 0}"),
        of_pod("containers: [{name: coredns, livenessProbe: null}, {name: beside, image: a}]"),
        of_pod("containers: [{name: coredns, livenessProbe: {periodSeconds: 1}}], volumes: [{name: a, emptyDir: {}}]"),
        "{type: merge, patch: 'spec: {template: {metadata: {annotations: {a/b.c: d}}}}'}".into(),
    ];
    for (index, last) in all.iter().enumerate() {
        let straight = Workload::new().apply(last).live;
        assert_eq!(straight == stock_with(""), index == 0, "{last}");
        for first in &all {
            assert_eq!(Workload::new().apply(first).apply(last).live, straight, "{first}, then {last}");
        }
        // As after kubeadm upgrade.
        let reset = Workload { live: stock_with(""), ..Workload::new().apply(last) };
        assert_eq!((reset.apply(last).live, reset.apply(last).apply("").live), (straight, stock_with("")), "{last}");
    }
}

#[test]
fn a_list_keeps_what_others_add() {
    let patched = Workload::new().apply(APPEND);
    let [a, ours, new] = [json!({"key": "a", "effect": "NoSchedule"}), json!({"key": "ours"}), json!({"key": "new"})];
    let by_hand = patched.edited("tolerations", json!([a, ours, new]));
    assert_eq!(by_hand.plan(APPEND).unwrap().edits, []);
    assert_eq!(by_hand.apply("").tolerated(), ["a", "new"]);
    assert_eq!(by_hand.apply(APPEND).apply("").tolerated(), ["a", "new"]);

    let by_a_later_kubeadm = patched.edited("tolerations", json!([new])).apply(APPEND);
    assert_eq!(by_a_later_kubeadm.tolerated(), ["new", "ours"]);
    assert_eq!(by_a_later_kubeadm.apply("").tolerated(), ["new"]);
}

#[test]
fn a_value_that_drifted_stays_unless_it_was_put_back() {
    let patch = of_pod("priorityClassName: ours");
    let drifted = Workload::new().apply(&patch).edited("priorityClassName", "theirs".into());
    assert_eq!(drifted.apply("").live, stock_with("priorityClassName: theirs"));
    assert_eq!(drifted.apply(&patch).apply("").live, stock_with(""));
}

#[test]
fn a_value_that_is_there_in_another_spelling_needs_no_edit() {
    let patch = of_pod("overhead: {cpu: 0.1}");
    let adopted = Workload::new().edited("overhead", json!({"cpu": "100m"}));
    let mut change = adopted.plan(&patch).unwrap();
    change.respell(&adopted.live);
    assert_eq!(change.edits, []);
    assert_eq!(Workload { owned: change.owned, ..adopted }.plan(&patch).unwrap().edits, []);
}

#[test]
fn a_patch_is_refused_with_the_reason() {
    let json = |operation: &str| format!("{{type: json, patch: [{{{operation}}}]}}");
    let own = |fields: &str| of_pod(&format!("containers: [{{name: coredns, {fields}}}]"));
    for (patch, needs_cluster, words) in [
        ("{patch: {spec: {replicas: 3}}}".into(), false, "spec.template; use coreDNS.replicas"),
        ("{patch: {metadata: {labels: {a: b}}}}".into(), false, "names metadata, but"),
        ("{patch: {spec: {tolerations: []}}}".into(), false, "names spec.tolerations, but"),
        ("{patch: {spec: {template: {tolerations: []}}}}".into(), false, "go in spec.template.spec"),
        ("{patch: {spec: {template: {metadata: {labels: a}}}}}".into(), false, "metadata.labels a map"),
        ("{patch: {spec: {template: {metadata: {labels: {kubeturn.dev/change: a}}}}}}".into(), false, "the label"),
        ("{patch: {spec: null}}".into(), false, "leaves no container named coredns"),
        ("{patch: []}".into(), false, "must be part of a Deployment"),
        (json("op: remove, path: /spec/strategy"), false, "names spec.strategy"),
        (json("op: copy, from: /spec, path: /spec/template/spec/a"), false, "names spec,"),
        (own("image: old"), false, "the image of the container coredns"),
        (own("resources: {limits: {memory: null}}"), false, "use coreDNS.resources"),
        (own("$patch: delete"), false, "leaves no container named coredns"),
        (json("op: replace, path: /spec/template/spec/containers/0/image, value: old"), true, "the image"),
        (json("op: add, path: /spec/template/spec/containers/-, value: {name: coredns}"), true, "a name of its own"),
        (json("op: remove, path: /spec/template/spec/affinity"), true, "does not fit the Deployment"),
        (of_pod("volumes: [{name: config, $patch: delete}]"), true, "the addon's ConfigMap"),
        (of_pod("dnsPolicy: null"), true, "a loop"),
    ] {
        let error = Workload::new().plan(&patch).unwrap_err();
        assert!(error.starts_with("coreDNS.patches") && error.contains(words), "{patch}: {error}");
        assert_eq!(freeze(&patch).is_ok(), needs_cluster, "{patch}");
    }
}

#[test]
fn only_a_placement_that_may_lose_nodes_is_guarded() {
    let required = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {a: b}}}";
    for (fields, field) in [
        ("nodeSelector: {a: b}", Some("nodeSelector")),
        (required, Some("nodeAffinity")),
        ("tolerations: [{key: b}]", Some("tolerations")),
        ("nodeName: a", Some("nodeName")),
        ("nodeSelector: null, tolerations: [{operator: Exists}]", None),
        (&required.replace("required", "preferred"), None),
    ] {
        let (stock, after) = (stock_with(""), stock_with(fields));
        let finding = kube_proxy::narrower_placement([&stock, &stock], &after);
        assert_eq!(finding.is_some(), field.is_some(), "{fields}");
        assert!(finding.zip(field).is_none_or(|(finding, field)| finding.problem.contains(field)), "{fields}");
        // It stays as it is, or returns to what it was.
        assert_eq!(kube_proxy::narrower_placement([&after, &stock], &after), None);
        assert_eq!(kube_proxy::narrower_placement([&stock, &after], &after), None);
    }
}

#[test]
fn kube_proxys_canary_runs_no_new_init_container() {
    let view = View {
        workload: json!({"spec": {"template": stock_with("initContainers: [{name: old}]").to_value()}}),
        ..View::default()
    };
    let after = stock_with("initContainers: [{name: old}, {name: new}]");
    let canary = objects::canary(Addon::KubeProxy, &view, (&Tree::new(), after), 1, None);
    assert_eq!(canary["spec"]["initContainers"], json!([{"name": "old"}]));
}

#[test]
fn kubeadm_gets_corednss_patches_with_its_own_container_first() {
    let settings = freeze(&format!("{}, {APPEND}", of_pod("containers: [{name: beside}]"))).unwrap();
    let files = carry::core_dns(&settings.core_dns);
    let names = ["corednsdeployment_kubeturn0000+strategic.json", "corednsdeployment_kubeturn0001+json.json"];
    assert_eq!(files.keys().collect::<Vec<_>>(), names);
    let first = yaml::parse(&files[names[0]]).unwrap();
    assert_eq!(first["spec"]["template"]["spec"]["containers"], json!([{"name": "coredns"}, {"name": "beside"}]));
}

#[test]
fn a_diff_of_a_pod_shows_a_tolerations_key_and_no_password() {
    let diff = diffs::of_pod("a", "", "- key: dns\npassword: hidden\n").unwrap().text;
    assert!(diff.ends_with("+- key: dns\n+***\n"), "{diff}");
}

#[test]
fn only_a_pod_that_others_have_kept_out_for_a_while_is_made_again() {
    let at = |second| jiff::Timestamp::from_second(second).unwrap();
    let words = "0/2 nodes are available: 2 node(s) didn't satisfy existing pods anti-affinity rules";
    let pod = Pod { created: Some(at(0)), words: words.into(), ..Pod::default() };
    assert!(pod.is_kept_out(at(15)) && !pod.is_kept_out(at(14)));
    assert!(!Pod { node: "w1".into(), ..pod.clone() }.is_kept_out(at(15)));
    assert!(!Pod { words: "2 Insufficient cpu".into(), ..pod }.is_kept_out(at(15)));
}
