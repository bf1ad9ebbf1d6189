//! What a person reads before they approve a change.

use kubeturn_api::Component::{ApiServer, Etcd, Kubelet, Scheduler};
use kubeturn_api::{AcceptedRisk, Diff, Guard, STORED_DIFF_LIMIT};
use kubeturn_core::addons::kube_proxy;
use kubeturn_core::revision::Revision;
use kubeturn_core::{diffs, file_checks, warnings};

use crate::kubelet::tree;
use crate::{Node, args, container_patch, patch, spec};

#[test]
fn a_diff_ignores_line_endings_and_is_cut_at_its_limit() {
    assert_eq!(diffs::unified("a\nb\n", "a\nc"), "@@ -1,2 +1,2 @@\n a\n-b\n+c\n");
    assert_eq!(diffs::of_text("f", "a\r\nb\r\n", "a\nb"), None);

    let long = diffs::of_text("f", "", &"\x1b[2J0123456789\n".repeat(10_000)).unwrap();
    let fitted = Diff::fit(&[long.clone(), long], STORED_DIFF_LIMIT);
    assert!(fitted.iter().map(|diff| diff.text.len()).sum::<usize>() <= STORED_DIFF_LIMIT);
    assert!(
        fitted.iter().all(|diff| diff.text.ends_with(" more lines are not shown\n") && !diff.text.contains('\x1b'))
    );
}

#[test]
fn a_patch_shows_as_a_diff_of_its_own_fields_with_no_credential() {
    let node = Node::new(Scheduler);
    let diff = |node: &Node, fields: &str| diffs::of_patches(&node.plan(fields).unwrap()).map(|diff| diff.text);
    let cpu = container_patch(Scheduler, "resources: {requests: {cpu: 200m}}");
    let expected = "@@ -3,4 +3,4 @@\n   - name: kube-scheduler\n     resources:\n       requests:\n\
                    -        cpu: 100m\n+        cpu: 200m\n";
    assert_eq!(diff(&node, &cpu).unwrap(), expected);
    assert!(diff(&node.apply(&cpu), "").unwrap().ends_with("-        cpu: 200m\n+        cpu: 100m\n"));
    assert_eq!(diff(&node, &args("v=2")), None);

    let sidecar = patch("{spec: {containers: [{name: side, image: a, args: [--password, hunter2]}]}}");
    let variable = container_patch(Scheduler, "env: [{name: PASSWORD, value: hunter2}]");
    for fields in [sidecar, variable] {
        let text = diff(&node, &fields).unwrap();
        assert!(text.contains("***") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn a_field_that_the_api_server_would_ignore_is_named() {
    let problem = |content: &str| file_checks::unknown_field(ApiServer, "f", content).map(|finding| finding.problem);
    let policy =
        |rule: &str| format!("\u{feff}# ours\r\napiVersion: audit.k8s.io/v1\r\nkind: Policy\r\nrules: [{rule}]\r\n");
    assert_eq!(
        problem(&policy("{level: None}, {level: None, resource: [{group: ''}]}")).unwrap(),
        "has the field rules[1].resource, which kube-apiserver would ignore (did you mean resources?)"
    );
    assert!(problem(&policy("{resources: [{namespaces: [a]}]}")).unwrap().contains("rules[0].resources[0].namespaces"));
    assert_eq!(problem(&policy("{level: None, resources: [{group: '', resources: [secrets]}]}")), None);

    let admission = "{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration, plugins: [{name: a, configuration: \
                     {apiVersion: eventratelimit.admission.k8s.io/v1alpha1, kind: Configuration, limits: [{qsp: 1}]}}]}";
    assert!(problem(admission).unwrap().contains("plugins[0].configuration.limits[0].qsp"));
    assert_eq!((problem("token,user,1"), problem("{kind: Other, anything: 1}")), (None, None));
}

#[test]
fn the_issuers_that_the_api_server_dials_itself_are_listed() {
    let file = "jwt: [{issuer: {url: 'https://a'}}, {issuer: {url: 'https://b', discoveryURL: 'https://c'}}, \
                {issuer: {url: 'https://d', egressSelectorType: cluster}}]";
    assert_eq!(file_checks::jwt_issuers(file), ["https://a", "https://c"]);
}

#[test]
fn a_flag_is_deprecated_if_its_component_says_so() {
    let log = "Flag --max-pods has been deprecated, This parameter should be set via the config file.\n\
               Flag --pod-infra-container-image has been deprecated, will be removed in 1.35.\n\
               Flag --other has been deprecated, gone\n";
    assert_eq!(
        warnings::deprecated(Kubelet, &["max-pods", "pod-infra-container-image", "v"].map(String::from), log),
        [
            "kubelet.max-pods is deprecated; use kubelet.config.maxPods instead, and name the flag in kubelet.removeArgs",
            "kubelet.pod-infra-container-image is deprecated: will be removed in 1.35.",
        ]
    );
    let log = r#"{"level":"warn","msg":"--snapshot-count is deprecated in 3.6 and will be decommissioned in 3.7."}"#;
    assert_eq!(warnings::deprecated(Etcd, &["snapshot-count".into(), "snapshot".into()], log).len(), 1);
}

#[test]
fn without_a_log_kube_proxys_own_output_shows_a_misspelt_field() {
    let understood = "kind: KubeProxyConfiguration\nconntrack:\n  maxPerCore: 1\nmode: nftables\n";
    let judge = |config: &str| {
        let spec = spec(&format!("kubeProxy: {{config: {{{config}}}}}")).kube_proxy;
        kube_proxy::misspelling(understood, &spec, &tree("conntrack: {maxPerCore: 0}")).map(|(field, _)| field)
    };
    assert_eq!(judge("conntrack: {maxPerCor: 1}").unwrap(), "kubeProxy.config.conntrack.maxPerCor");
    assert_eq!(judge("mode: nftables, windowsRunAsService: false"), None);
}

#[test]
fn a_printed_waiver_can_be_pasted() {
    for field in ["scheduler", "apiServer.files[audit.yaml]"] {
        let risk = AcceptedRisk { guard: Guard::UnknownField, field: field.into() };
        assert_eq!(kubeturn_core::yaml::parse(&risk.to_string()).unwrap(), serde_json::json!(risk));
    }
}

#[test]
fn a_diff_hides_credentials_and_nothing_else() {
    let shown = |line: &str| diffs::of_text("file", "", line).unwrap().text;
    for line in [
        "    token: hunter2",
        "  - secret: hunter2",
        "    client-key-data: hunter2",
        r#"{"users":[{"user":{"token":"hunter2"}}]}"#,
        "    aws_access_key ID hunter2",
        "hunter2,me,1,\"a,b\"",
        "server: https://me:hunter2@example.com",
        "-----BEGIN PRIVATE KEY-----\nhunter2",
    ] {
        assert!(!shown(line).contains("hunter2"), "{line}");
    }
    for line in ["  resources: [secrets, pods, nodes]", "client-key: /etc/a.key", "forward . 192.0.2.1", "secret:"] {
        assert!(shown(line).contains(line), "{line}");
    }
}

#[test]
fn a_flag_that_a_file_sets_too_gets_a_warning() {
    let warned = |flags: &str| {
        let file = "files: [{name: a.yaml, flag: audit-policy-file, content: x}]";
        let revision = Revision::freeze(&spec(&format!("apiServer: {{{file}, {}}}", args(flags)))).unwrap();
        warnings::set_beside_a_file(ApiServer, &revision.settings).concat()
    };
    assert!(warned("audit-policy-file=/etc/a.yaml").starts_with("apiServer.audit-policy-file is set by both"));
    assert_eq!(warned("v=2"), "");
}
