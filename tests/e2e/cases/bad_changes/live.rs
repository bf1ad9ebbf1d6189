//! Past the guards and the rehearsal, and undone by the node.

use kubeturn_e2e::{Cluster, arg, assert_mentions, with};
use serde_json::{Value, json};

use super::{Case, container, on_port, patch, waive};

/// The change with its guard waived, and the rehearsal too, so that only the node can catch it.
fn forced(section: &str, flag: &str, value: &str, guard: &str) -> Value {
    let waivers = with(waive(guard, &format!("{section}.{flag}")), waive("RehearsalFailed", section));
    with(arg(section, flag, value), waivers)
}

pub fn api_server() -> Vec<Case> {
    vec![
        (forced("apiServer", "anonymous-auth", "false", "AnonymousAuth"), &["kube-apiserver", "gets 401"]),
        (forced("apiServer", "authorization-mode", "RBAC", "Authorization"), &["refuses the kubelet", "403"]),
        (
            with(
                arg("apiServer", "service-account-issuer", "https://new.example"),
                waive("ServiceAccountTokens", "apiServer.service-account-issuer"),
            ),
            &["refuses a token that was issued before the change"],
        ),
        // The test's namespace for kubeturn has no Pod Security label, so the new default applies to it.
        (
            arg("apiServer", "admission-control-config-file", "/etc/kubernetes/pki/baseline.yaml"),
            &["would not admit kubeturn's agent", "PodSecurity"],
        ),
    ]
}

/// The stand-in's test runs this one.
pub fn out_of_memory() -> Vec<Case> {
    let limit = json!({"resources": {"limits": {"memory": "80Mi"}}});
    vec![(container("apiServer", "kube-apiserver", limit), &["kube-apiserver", "memory limit"])]
}

pub fn others() -> Vec<Case> {
    vec![
        (
            with(forced("scheduler", "secure-port", "10300", "Unreachable"), json!({"rollout": {"nodeTimeout": "1m"}})),
            &["kube-scheduler", "Connection refused", "time ran out"],
        ),
        // The kubelet has this port, but not in a rehearsal.
        (
            on_port("controllerManager", "kube-controller-manager", 10248),
            &["kube-controller-manager exited", "address already in use"],
        ),
    ]
}

pub fn etcd() -> Vec<Case> {
    vec![(
        arg("etcd.local", "listen-metrics-urls", "http://127.0.0.1:2381,http://127.0.0.1:10248"),
        &["etcd exited", "address already in use"],
    )]
}

pub fn encryption() -> Vec<Case> {
    vec![(encrypt_with("other"), &["cannot read the stored /api/v1/configmaps"])]
}

fn encrypt_with(key: &str) -> Value {
    let flag = "encryption-provider-config";
    with(
        arg("apiServer", flag, &format!("/etc/kubernetes/pki/{key}.yaml")),
        waive("Encryption", &format!("apiServer.{flag}")),
    )
}

/// For a cluster that has `applied` already.
pub fn each_with(cases: Vec<Case>, applied: &Value) -> Vec<Case> {
    cases.into_iter().map(|(spec, cause)| (with(applied.clone(), spec), cause)).collect()
}

pub fn undone(cluster: &Cluster, cases: Vec<Case>) {
    let (manifests, stored) = (cluster.manifests(), cluster.kubeadm_config());
    for (spec, cause) in cases {
        let status = cluster.stall(&with(spec, json!({"rollout": {"minReady": "3s"}})));
        assert_eq!(status.reason, "RolledBack");
        assert_mentions(&status.message, &[cause, &["cp1"]].concat());
        assert_eq!((cluster.manifests(), cluster.kubeadm_config()), (manifests.clone(), stored.clone()));
        assert!(cluster.cordoned().is_empty());
        cluster.wait_healthy();
    }
}

pub fn an_etcd_that_crashes_is_undone_with_its_data(cluster: &Cluster) {
    cluster.install();
    cluster.kubectl(&["create", "configmap", "precious"]);
    undone(cluster, etcd());
    cluster.kubectl(&["get", "configmap", "precious"]);
}

pub fn the_node_catches_harm_to_the_api_server(cluster: &Cluster) {
    cluster.install_with(&["--set", "labelNamespace=false"]);
    let pod_security = json!({"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": "baseline"}, "exemptions": {"namespaces": ["kube-system"]}});
    let admission = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{"name": "PodSecurity", "configuration": pod_security}]});
    cluster.node("cp1").borrow("/etc/kubernetes/pki/baseline.yaml");
    cluster.node("cp1").write("/etc/kubernetes/pki/baseline.yaml", &admission.to_string());
    undone(cluster, api_server());
}

pub fn the_node_catches_what_only_a_real_start_shows(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    undone(cluster, others());

    for (name, secret) in [("first", "MDEyMzQ1Njc4OWFiY2RlZg=="), ("other", "ZmVkY2JhOTg3NjU0MzIxMA==")] {
        let providers = json!([{"aesgcm": {"keys": [{"name": name, "secret": secret}]}}, {"identity": {}}]);
        let config = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["configmaps"], "providers": providers}]});
        node.write(&format!("/etc/kubernetes/pki/{name}.yaml"), &config.to_string());
    }
    // Slow is not broken: this one starts its process only after a minute.
    let wait = json!({"name": "wait", "image": "lab.local/busybox:1", "command": ["sleep", "60"]});
    let slow = with(arg("scheduler", "v", "1"), patch("scheduler", &json!({"spec": {"initContainers": [wait]}})));
    cluster.roll(&with(encrypt_with("first"), slow.clone()));
    assert!(node.runs("kube-scheduler", "--v=1"));

    cluster.kubectl(&["create", "configmap", "encrypted"]);
    undone(cluster, each_with(encryption(), &slow));
    cluster.kubectl(&["get", "configmap", "encrypted"]);
}
