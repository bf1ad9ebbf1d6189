//! What going back to a revision changes, and what it keeps.

use kubeturn::history::{WayBack, way_back};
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
         drift: {{policy: Correct}}, acceptRisks: [{{guard: Eviction, field: x}}], rollout: {{paused: true}}"
    ));
    for section in sections.as_object().unwrap().keys() {
        let spec = json!({section: samples.get(section).unwrap_or_else(|| panic!("give {section} a sample"))});
        let is_in_revision = !Revision::freeze(&serde_json::from_value(spec.clone()).unwrap()).unwrap().is_empty();
        let expected = if is_in_revision { json!({}) } else { spec.clone() };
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
