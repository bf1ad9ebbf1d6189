//! Changes that leave every process healthy and some job undone.

use kubeturn_e2e::{Cluster, Shape, arg, assert_mentions, until, with};
use serde_json::{Value, json};

use super::live::undone;
use super::{Case, waive};

fn server_file(flag: &str, content: &Value) -> Value {
    json!({"apiServer": {"files": [{"name": "it.yaml", "flag": flag, "content": content.to_string()}]}})
}

fn anonymous_only(paths: &[&str]) -> Value {
    let conditions: Vec<_> = paths.iter().map(|path| json!({"path": path})).collect();
    let config = json!({"apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthenticationConfiguration",
        "anonymous": {"enabled": true, "conditions": conditions}});
    server_file("authentication-config", &config)
}

fn restricted_everywhere() -> Value {
    let pod_security = json!({"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": "restricted"}});
    let admission = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration",
        "plugins": [{"name": "PodSecurity", "configuration": pod_security}]});
    server_file("admission-control-config-file", &admission)
}

fn without_rights() -> Value {
    arg("controllerManager", "use-service-account-credentials", "false")
}

fn kubelet(config: &Value) -> Value {
    json!({"kubelet": {"config": config}})
}

fn on_the_worker(settings: Value) -> Value {
    let selector = json!({"name": "w1", "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "w1"}}});
    json!({"overrides": [with(selector, settings)]})
}

fn silent_dns() -> Value {
    kubelet(&json!({"clusterDNS": ["10.96.0.53"]}))
}

/// The first of each list is in the core set.
pub fn rehearsal() -> Vec<Case> {
    vec![
        (restricted_everywhere(), &["the system's own pods are refused", "PodSecurity", "field: systemPods}"]),
        (without_rights(), &["a Deployment gets no pod", "forbidden", "use-service-account-credentials"]),
        (anonymous_only(&["/livez", "/readyz"]), &["a new node cannot join", "cluster-info", "401"]),
        (arg("etcd.local", "max-request-bytes", "100000"), &["of the full size cannot be stored", "max-request-bytes"]),
        (
            arg("controllerManager", "endpointslice-updates-batch-period", "1h"),
            &["a Service gets no endpoints", "its new pod was not listed", "endpointslice-updates-batch-period"],
        ),
    ]
}

pub fn first_node() -> Vec<Case> {
    vec![
        (silent_dns(), &["a new pod cannot resolve a name", "10.96.0.53", "clusterDNS", "{guard: Proof, field: dns}"]),
        (
            kubelet(&json!({"resolvConf": "/run/systemd/resolve/resolv.conf"})),
            &["no new agent confirms the change", "resolv.conf: no such file", "resolvConf"],
        ),
        (
            arg("apiServer", "kubelet-certificate-authority", "/etc/kubernetes/pki/ca.crt"),
            &["kubectl logs fails", "x509", "kubelet-certificate-authority"],
        ),
        (
            arg("apiServer", "max-connection-bytes-per-sec", "1"),
            &["kubectl exec fails", "the output did not arrive", "max-connection-bytes-per-sec"],
        ),
    ]
}

fn stopped_in_rehearsal(cluster: &Cluster, cases: &[Case]) {
    let pids = cluster.pids();
    for (spec, cause) in cases {
        let status = cluster.stall(spec);
        assert_eq!(status.reason, "RehearsalFailed");
        assert_mentions(&status.message, cause);
    }
    assert_eq!(cluster.pids(), pids);
}

fn await_no_witness(cluster: &Cluster) {
    let list = ["-n", "kubeturn-system", "get", "jobs,pods", "-l", "kubeturn.dev/witness", "-o", "name"];
    until("the witnesses to go", || cluster.try_kubectl(&list, "").is_ok_and(|left| left.is_empty()));
}

pub fn a_lost_job_stops_a_change_in_rehearsal_or_undoes_it(cluster: &Cluster) {
    cluster.install();
    if Shape::ExternalEtcd.is_on() {
        // No proof can be rehearsed, so it is left to the node.
        undone(cluster, vec![(restricted_everywhere(), &["would not admit the system's own pods", "PodSecurity"])]);
    } else {
        stopped_in_rehearsal(cluster, &rehearsal()[..1]);
    }
    let found = cluster.kubelet_config("cp1");
    undone(cluster, first_node()[..1].to_vec());
    assert_eq!(cluster.kubelet_config("cp1"), found);
    await_no_witness(cluster);
}

pub fn every_job_is_proven_on_the_control_plane(cluster: &Cluster) {
    cluster.install();
    stopped_in_rehearsal(cluster, &rehearsal()[1..]);
    undone(cluster, first_node()[1..].to_vec());

    // The manual's advice, with which a node can still join.
    cluster.roll(&anonymous_only(&["/livez", "/readyz", "/api/v1/namespaces/kube-public/configmaps/cluster-info"]));
    await_no_witness(cluster);
}

pub fn a_worker_proves_its_jobs_unless_they_are_waived_or_broken_already(cluster: &Cluster) {
    cluster.install();
    let found = cluster.kubelet_config("w1");
    let deaf = json!({"enableDebuggingHandlers": false});
    let spec = with(on_the_worker(kubelet(&deaf)), waive("Unreachable", "kubelet.config.enableDebuggingHandlers"));
    let status = cluster.stall(&spec);
    assert_eq!(status.reason, "RolledBack");
    assert_mentions(&status.message, &["w1", "kubectl logs fails", "{guard: Proof, field: logs}"]);
    assert_eq!(cluster.kubelet_config("w1"), found);

    cluster.roll(&with(on_the_worker(silent_dns()), waive("Proof", "dns")));
    assert_eq!(cluster.kubelet_config("w1")["clusterDNS"], json!(["10.96.0.53"]));
    cluster.roll(&on_the_worker(with(silent_dns(), kubelet(&json!({"maxPods": 120})))));
    assert_eq!(cluster.kubelet_config("w1")["maxPods"], 120);
    let report = cluster.node("w1").journal()["report"].to_string();
    assert_mentions(&report, &["without the proofs that did not pass before: dns"]);

    // Only the control-plane node's own name resolves there.
    let plane = cluster.node("cp1");
    plane.sh("getent hosts cp1; ! getent hosts w1");
    let by_name = arg("apiServer", "kubelet-preferred-address-types", "Hostname");
    let applied = on_the_worker(with(silent_dns(), kubelet(&json!({"maxPods": 120}))));
    undone(cluster, vec![(with(applied, by_name), &["kubectl logs fails", "cannot call the kubelet of w1"])]);
    await_no_witness(cluster);
}

/// The first node's controller manager is a standby, so its change is committed, and then it comes to lead.
pub fn a_leader_that_starts_no_jobs_is_undone_on_every_node(cluster: &Cluster) {
    cluster.install();
    let (manifests, stored) = (cluster.manifests(), cluster.kubeadm_config());
    let forced = with(without_rights(), waive("RehearsalFailed", "controllerManager"));
    let status = cluster.stall(&with(forced, json!({"rollout": {"nodeTimeout": "90s"}})));
    assert_eq!(status.reason, "RolledBack");
    assert_mentions(&status.message, &["no new agent confirms the change", "use-service-account-credentials"]);
    assert_eq!((cluster.manifests(), cluster.kubeadm_config()), (manifests, stored));
    await_no_witness(cluster);
}
