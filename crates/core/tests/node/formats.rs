//! YAML, kubeadm's configuration, revisions and stored records.

use kubeturn_core::overrides::Matched;
use kubeturn_core::revision::{Revision, SIZE_LIMIT};
use kubeturn_core::rollout::configuration;
use kubeturn_core::{kubeadm, stored, yaml};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{args, spec};

const KUBEADM: &str = "apiServer:
  extraArgs:
  - name: v
    value: \"1\"
  - name: oidc_issuer_url
    value: https://old
apiVersion: kubeadm.k8s.io/v1beta4
etcd:
  local:
    dataDir: /var/lib/etcd
fieldOfTheFuture: 1
kind: ClusterConfiguration
scheduler: {}
";

fn freeze(text: &str) -> Result<Revision, String> {
    Revision::freeze(&spec(text))
}

#[test]
fn yaml_is_read_as_kubernetes_reads_it() {
    assert_eq!(
        yaml::parse("[0644, 0x10, on, No, '0644', 'on', ~]").unwrap(),
        json!([420, 16, true, false, "0644", "on", null])
    );
    assert!(!yaml::parse("password: hunter2\nb: [").unwrap_err().to_string().contains("hunter2"));
}

#[test]
fn strings_that_yaml_1_1_would_read_as_something_else_are_quoted() {
    for text in [
        "on", "Off", "y", "N", "yes", "true", "null", "~", "", "0644", "089", "0x1F", "0b11", "1_000", "1e3", "+1",
        ".5", ".inf",
    ] {
        let written = yaml::emit(&json!({"a": text})).unwrap();
        assert!(written.contains(['"', '\'']), "{written}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_text_is_written_as_data(text in "[-a0 :#'\"\\\\{\\[&*!|>%\n\r\t\u{85}\u{2028}é]{0,8}") {
        let wanted = json!({"a": [text], "b": text});
        prop_assert_eq!(yaml::parse(&yaml::rewrite("# c\na:\n- x\nb: x\n", &wanted).unwrap()).unwrap(), wanted);
    }
}

#[test]
fn kubeadm_edits_change_one_name_and_can_be_taken_back() {
    let found = kubeadm::parse(KUBEADM).unwrap();
    let text = format!(
        "{{apiServer: {{{}, removeArgs: [oidc-issuer-url]}}, etcd: {{local: {{extraEnvs: [{{name: A, value: b}}]}}}}, \
         scheduler: {{extraVolumes: [{{name: a, hostPath: /a, mountPath: /b}}]}}}}",
        args("v=3 v=2")
    );
    let edits = kubeadm::edits(&freeze(&text).unwrap().settings);
    let changed = kubeadm::apply(&found, &edits);
    assert_eq!(changed["apiServer"]["extraArgs"], json!([{"name": "v", "value": "3"}, {"name": "v", "value": "2"}]));
    assert_eq!(
        changed["etcd"]["local"],
        json!({"dataDir": "/var/lib/etcd", "extraEnvs": [{"name": "A", "value": "b"}]})
    );
    assert_eq!(changed["scheduler"]["extraVolumes"], json!([{"name": "a", "hostPath": "/a", "mountPath": "/b"}]));
    assert_eq!(kubeadm::apply(&changed, &edits), changed);

    let originals: Vec<_> = edits.iter().map(|edit| edit.read(&found)).collect();
    let published = yaml::rewrite(KUBEADM, &changed).unwrap();
    assert_eq!(yaml::rewrite(&published, &kubeadm::apply(&changed, &originals)).unwrap(), KUBEADM);
}

#[test]
fn a_flag_that_needs_a_patch_is_not_published() {
    let spec = spec(&format!(
        "{{apiServer: {{{}}}, acceptRisks: [{{guard: NeedsPatch, field: apiServer.a}}]}}",
        args("a=1 b=2")
    ));
    let edits = kubeadm::publishable(&Revision::freeze(&spec).unwrap().settings, &spec.accept_risks);
    assert_eq!(
        json!(edits),
        json!([{"component": "kube-apiserver", "list": "extraArgs", "name": "b", "values": [{"name": "b", "value": "2"}]}])
    );
}

#[test]
fn an_old_kubeadm_configuration_is_refused_and_external_etcd_is_seen() {
    assert!(kubeadm::parse(&KUBEADM.replace("v1beta4", "v1beta3")).unwrap_err().contains("v1beta3"));
    assert!(kubeadm::parse(&KUBEADM.replace("v1beta4", "v1")).is_ok());
    assert!(kubeadm::has_stacked_etcd(&kubeadm::parse(KUBEADM).unwrap()));
    assert!(!kubeadm::has_stacked_etcd(&kubeadm::parse(&KUBEADM.replace("local", "external")).unwrap()));
}

/// A new hash for an old spec would start a rollout when kubeturn is upgraded.
#[test]
fn the_revision_is_pinned_and_ignores_spelling_and_rollout_settings() {
    let id = |text: &str| freeze(text).unwrap().id;
    assert_eq!(id("{}"), "44136fa355b3");
    assert_eq!(id("{scheduler: {extraArgs: []}, etcd: {local: {}}}"), Revision::default().id);
    for text in [
        "apiServer: {extraArgs: [{name: v, value: '2'}], removeArgs: [a, b-c], patches: [{patch: {a: 1, b: 2}}]}",
        "apiServer: {extraArgs: [{name: --v, value: '2'}], removeArgs: [b_c, -a, a], patches: [{type: strategic, patch: '{b: 2, a: 1}'}]}",
    ] {
        assert_eq!(id(text), "4d631f2a8bdc");
        assert_eq!(
            id(&format!("{text}\nrollout: {{onFailure: Halt}}\nacceptRisks: [{{guard: Encryption, field: a}}]")),
            id(text)
        );
        assert_ne!(id(&text.replace("'2'", "'3'")), id(text));
        assert_ne!(id(&text.replace("apiServer", "scheduler")), id(text));
    }
}

/// A worker's report holds the second hash, so a new one would send a Job to every worker.
#[test]
fn so_are_the_names_of_kubelet_and_addon_settings() {
    let revision = freeze(
        "{kubelet: {config: {maxPods: 1}}, kubeProxy: {config: {mode: nftables}}, coreDNS: {replicas: 3, hosts: []}, \
         overrides: [{name: o, nodeSelector: {matchLabels: {a: b}}, kubelet: {config: {maxPods: 2}}}]}",
    )
    .unwrap();
    assert_eq!(revision.id, "149a00908033");
    assert_eq!(configuration(&revision.settings, Matched::default()), "2781798568cb");
}

#[test]
fn a_contradictory_spec_is_refused_by_field() {
    let volumes = |name, path| {
        format!(
            "extraVolumes: [{{name: a, hostPath: /a, mountPath: /a}}, {{name: {name}, hostPath: /b, mountPath: {path}}}]"
        )
    };
    for (fields, error) in [
        (format!("{}, removeArgs: [--v]", args("v=1")), "removeArgs names v, which extraArgs sets"),
        ("extraEnvs: [{name: A}, {name: A}]".into(), "extraEnvs has A twice"),
        (volumes("a", "/b"), "extraVolumes has a twice"),
        (volumes("b", "/a"), "extraVolumes has /a twice"),
        ("extraEnvs: [{name: A, valueFrom: {}}]".into(), "extraEnvs: A needs exactly one of"),
        (
            "extraEnvs: [{name: A, value: a, valueFrom: {fieldRef: {fieldPath: a}}}]".into(),
            "extraEnvs: A needs exactly one of",
        ),
        ("patches: [{patch: 'a: ['}]".into(), "patches[0] is not valid YAML"),
        ("patches: [{type: json, patch: {a: 1}}]".into(), "patches[0] is not a list of JSON patch operations"),
        ("patches: [{patch: [{op: remove, path: /a}]}]".into(), "patches[0] must be part of a Pod"),
    ] {
        let actual = freeze(&format!("scheduler: {{{fields}}}")).unwrap_err();
        assert!(actual.starts_with(&format!("scheduler.{error}")), "{actual}");
    }
    let large = args(&format!("a={}", "a".repeat(SIZE_LIMIT)));
    assert!(freeze(&format!("scheduler: {{{large}}}")).unwrap_err().contains("the limit is"));
}

#[test]
fn a_stored_record_is_read_only_in_its_own_format() {
    let decode = |json: &str| stored::decode::<Value>(json.as_bytes(), 1);
    assert_eq!(decode(r#"{"format": 1, "a": 2}"#).unwrap()["a"], 2);
    assert!(matches!(decode(r#"{"format": 2}"#), Err(stored::Error::UnknownFormat { found: 2, known: 1 })));
    for damaged in ["", "{}", r#"{"format": 1"#] {
        assert!(matches!(decode(damaged), Err(stored::Error::Damaged(_))));
    }
}

#[test]
fn every_field_of_the_resources_is_in_camel_case() {
    let crds = serde_json::json!(kubeturn_api::crds()).to_string();
    let keys = crds.split("\":").filter_map(|before| before.rsplit('"').next());
    assert_eq!(keys.filter(|key| key.contains('_')).collect::<Vec<_>>(), [""; 0]);
}
