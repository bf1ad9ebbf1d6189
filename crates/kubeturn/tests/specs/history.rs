//! What going back to a revision changes, and what it keeps.

use kubeturn::history::{Rollback, WayBack, rollback, way_back};
use kubeturn_core::revision::Revision;
use kubeturn_core::yaml;
use serde_json::{Value, json};

fn value(fields: &str) -> Value {
    yaml::parse(&format!("{{{fields}}}")).unwrap()
}

/// To the revision `old`.
fn back(stored: &str, present: &str) -> WayBack {
    let mut present = value(present);
    present["metadata"]["name"] = "cluster".into();
    way_back("old", value(stored), &serde_json::from_value(present).unwrap())
}

#[test]
fn kubelet_serving_goes_back_although_the_rest_of_its_section_stays() {
    let (on, both) = ("certificates: {kubeletServing: true}", "certificates: {kubeletServing: true, renewBefore: 1h}");
    let renewing = "certificates: {renewBefore: 1h}";
    for (stored, present, expected) in [("", both, renewing), (on, renewing, both), ("", on, ""), (on, "", on)] {
        assert_eq!(back(stored, &format!("spec: {{{present}}}")).resource["spec"], value(expected));
    }
}

#[test]
fn the_settings_go_back_and_the_pace_stays() {
    let settings = "kubelet: {config: {maxPods: 1}}";
    let pace = "rollout: {approval: Manual, controlPlane: {standIn: true}}, drift: {policy: Correct}, \
                certificates: {renewBefore: 720h}";
    let present = format!("spec: {{kubelet: {{config: {{maxPods: 2}}}}, coreDNS: {{replicas: 3}}, {pace}}}");
    let printed = back(&format!("{settings}, rollout: {{paused: true, approvedRevision: old}}"), &present);
    assert_eq!((&printed.resource["spec"], printed.notes), (&value(&format!("{settings}, {pace}")), vec![]));

    assert_eq!(back(&format!("{settings}, {pace}"), "spec: {}").resource["spec"], value(settings));
}

#[test]
fn every_section_is_in_the_revision_or_kept() {
    let [crd, _] = kubeturn_api::crds();
    let sections = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    let flag = "{extraArgs: [{name: v, value: '1'}]}";
    let samples = value(&format!(
        "apiServer: {flag}, controllerManager: {flag}, scheduler: {flag}, etcd: {{local: {flag}}}, kubelet: {flag}, \
         overrides: [{{name: a, nodeSelector: {{}}, kubelet: {flag}}}], kubeProxy: {{config: {{mode: ipvs}}}}, \
         coreDNS: {{replicas: 3}}, secretsEncryption: {{enabled: true}}, certificates: {{renewBefore: 720h}}, \
         drift: {{policy: Correct}}, acceptRisks: [{{guard: Eviction, field: x}}], rollout: {{paused: true}}, \
         serviceAccountKey: {{keyVersion: 1}}, controlPlaneEndpoint: 'api.example.com:6443', \
         kubernetesVersion: v1.34.3, upgrade: {{emulate: false}}, hardening: {{fileModes: CIS}}, \
         containerRuntime: {{registries: [{{host: a.io, mirrors: [{{url: 'http://m'}}]}}]}}"
    ));
    for section in sections.as_object().unwrap().keys() {
        let spec = json!({section: samples.get(section).unwrap_or_else(|| panic!("give {section} a sample"))});
        let is_in_revision = !Revision::freeze(&serde_json::from_value(spec.clone()).unwrap()).unwrap().is_empty();
        let is_one_way = ["serviceAccountKey", "controlPlaneEndpoint", "kubernetesVersion"].contains(&section.as_str());
        let expected = if is_in_revision && !is_one_way { json!({}) } else { spec.clone() };
        assert_eq!(back("", &format!("spec: {spec}")).resource["spec"], expected, "{section}");
    }
}

#[test]
fn waivers_add_up_and_one_that_returns_is_named() {
    let risks = |fields: &[&str]| {
        let risks: Value = fields.iter().map(|field| json!({"guard": "Eviction", "field": field})).collect();
        format!("acceptRisks: {risks}")
    };
    let printed = back(&risks(&["old", "both"]), &format!("spec: {{{}}}", risks(&["both", "new"])));
    assert_eq!(printed.resource["spec"], value(&risks(&["both", "new", "old"])));
    assert_eq!(printed.notes, ["acceptRisks waives Eviction for old again, as it did with this revision"]);
}

#[test]
fn an_approval_from_the_first_rollout_does_not_count_again() {
    let approvals = |approved: &str, target: &str| {
        let present = format!(
            "metadata: {{annotations: {{kubeturn.dev/approve: {approved}}}}}, status: {{observedGeneration: 1, targetRevision: {target}}}, \
             spec: {{rollout: {{approval: Manual, approvedRevision: {approved}}}}}"
        );
        let printed = back("rollout: {approvedRevision: old}", &present).resource;
        json!([printed["spec"]["rollout"]["approvedRevision"], printed["metadata"]["annotations"]])
    };
    assert_eq!(approvals("old", "new"), json!(["", {"kubeturn.dev/approve": ""}]));
    assert_eq!(approvals("new", "new"), json!(["new", null]));
    // Its rollout is under way.
    assert_eq!(approvals("old", "old"), json!(["old", null]));
}

#[test]
fn a_change_of_encryption_is_named() {
    let notes = |stored| back(stored, "spec: {secretsEncryption: {enabled: true, keyVersion: 2}}").notes.concat();
    assert!(notes("secretsEncryption: {enabled: false}").ends_with("decrypts every Secret"));
    assert!(notes("secretsEncryption: {enabled: true, keyVersion: 1}").ends_with("with a new key"));
    assert_eq!(notes("secretsEncryption: {enabled: true, keyVersion: 2}") + &notes(""), "");
}

fn roll_back(stored: &str, present: &str) -> Rollback {
    let mut present = value(present);
    present["metadata"]["generation"] = 7.into();
    rollback("old", value(stored), &serde_json::from_value(present).unwrap())
}

#[test]
fn a_rollback_never_decrypts() {
    let (on, dns) = ("secretsEncryption: {enabled: true}", "coreDNS: {replicas: 3}");
    let present = format!("spec: {{{on}}}");
    let back = roll_back(&format!("secretsEncryption: {{enabled: false}}, {dns}"), &present);
    assert_eq!(back.patch.unwrap()[1]["value"], value(&format!("{on}, {dns}")));
    assert_eq!(back.warnings, ["secretsEncryption stays as it is now; to change it, edit the spec"]);
    assert_eq!(roll_back("secretsEncryption: {enabled: false}", &present).patch, None);
    assert_eq!(roll_back(dns, &present).patch.unwrap()[1]["value"], value(&format!("{on}, {dns}")));
}

#[test]
fn after_a_rollback_kubectl_apply_can_remove_what_came_back() {
    let applied = json!({"spec": {"scheduler": {}, "drift": {"policy": "Correct"}}}).to_string();
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": applied});
    let present = format!(
        "metadata: {{annotations: {annotations}}}, spec: {{drift: {{policy: Correct}}, rollout: {{paused: true}}}}"
    );
    let patch = roll_back("coreDNS: {replicas: 3}", &present).patch.unwrap();
    assert_eq!(patch[0], json!({"op": "test", "path": "/metadata/generation", "value": 7}));
    assert_eq!(patch[2]["value"], value("spec: {coreDNS: {replicas: 3}, drift: {policy: Correct}}").to_string());
}

#[test]
fn a_rollback_warns_of_the_tool_that_owns_the_resource() {
    for (marks, tool) in [
        ("labels: {kustomize.toolkit.fluxcd.io/name: a}", "Flux"),
        ("annotations: {argocd.argoproj.io/tracking-id: a}", "Argo CD"),
        ("managedFields: [{manager: argocd-controller}]", "Argo CD"),
    ] {
        let warnings = roll_back("coreDNS: {replicas: 3}", &format!("metadata: {{{marks}}}, spec: {{}}")).warnings;
        assert!(warnings.len() == 1 && warnings[0].starts_with(tool), "{warnings:?}");
    }
}
