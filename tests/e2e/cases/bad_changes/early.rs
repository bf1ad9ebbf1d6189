//! Stopped before anything restarts.

use std::time::Instant;

use kubeturn_e2e::{Cluster, arg, args, assert_mentions};
use serde_json::json;

use super::{Case, container, patch, section};

pub fn schema() -> Vec<Case> {
    vec![
        (
            arg("apiServer", "--service_cluster_ip_range", "10.0.0.0/16"),
            &["service_cluster_ip_range cannot change", "ServiceCIDR"],
        ),
        (arg("apiServer", "secure-port", "7443"), &["secure-port cannot change"]),
        (json!({"controllerManager": {"removeArgs": ["cluster-cidr"]}}), &["cluster-cidr cannot change"]),
        (
            section("etcd.local", json!({"extraEnvs": [{"name": "ETCD_DATA_DIR", "value": "/x"}]})),
            &["ETCD_DATA_DIR cannot change"],
        ),
        (
            json!({"apiServer": {"extraVolumes": [{"name": "k8s-certs", "hostPath": "/x", "mountPath": "/x"}]}}),
            &["k8s-certs cannot change"],
        ),
        (
            json!({"scheduler": {"extraArgs": [{"name": "v", "value": 2}]}}),
            &["extraArgs[0].value", "must be of type string"],
        ),
    ]
}

pub fn guards() -> Vec<Case> {
    let append = |word: &str| json!({"patches": [{"type": "json", "patch": [{"op": "add", "path": "/spec/containers/0/command/-", "value": word}]}]});
    vec![
        (section("etcd.local", append("--name=other")), &["etcd.local.name cannot change"]),
        (container("scheduler", "kube-scheduler", json!({"image": "other"})), &["scheduler.image", "kubeadm upgrade"]),
        (arg("apiServer", "allow-privileged", "false"), &["apiServer.allow-privileged", "would disable kubeturn"]),
        (arg("controllerManager", "controllers", "*,bootstrapsigner,tokencleaner,-job"), &["would disable kubeturn"]),
        (arg("apiServer", "anonymous-auth", "false"), &["{guard: AnonymousAuth, field: apiServer.anonymous-auth}"]),
        (
            arg("apiServer", "authorization-mode", "Node"),
            &["{guard: Authorization, field: apiServer.authorization-mode}"],
        ),
        (arg("apiServer", "enable-admission-plugins", "AlwaysPullImages"), &["NodeRestriction", "guard: DropsDefault"]),
        (arg("apiServer", "service-account-issuer", "https://new.example"), &["guard: ServiceAccountTokens"]),
        (arg("apiServer", "encryption-provider-config", "/etc/kubernetes/pki/e.yaml"), &["guard: Encryption"]),
        (arg("controllerManager", "bind-address", "10.77.0.11"), &["guard: NodeAddress"]),
        (arg("scheduler", "secure-port", "10300"), &["guard: Unreachable"]),
        (arg("etcd.local", "quota-backend-bytes", "1000"), &["guard: EtcdQuota"]),
        (
            args("controllerManager", &[("node-monitor-grace-period", "6s"), ("node-monitor-period", "2s")]),
            &["NotReady again and again", "guard: Heartbeat"],
        ),
    ]
}

pub fn rehearsal() -> Vec<Case> {
    let missing =
        json!({"extraVolumes": [{"name": "x", "hostPath": "/missing", "mountPath": "/x", "pathType": "Directory"}]});
    vec![
        (
            arg("etcd.local", "snapshot-cuont", "5"),
            &["etcd.local", "not defined: -snapshot-cuont", "did you mean snapshot-count"],
        ),
        (arg("controllerManager", "kube-api-qps", "fast"), &["controllerManager", "invalid argument \"fast\""]),
        (arg("scheduler", "feature-gates", "NoSuchGate=true"), &["scheduler", "unrecognized feature gate: NoSuchGate"]),
        (arg("apiServer", "enable-admission-plugins", "NodeRestriction,Nope"), &["plugin \"Nope\" is unknown"]),
        // kubeadm would drop the misspelt mode with a warning.
        (arg("apiServer", "authorization-mode", "Node,RBAC,Webhok"), &["Webhok", "is not a valid mode"]),
        // The file is on the host, but not in the pod.
        (
            args("apiServer", &[("audit-policy-file", "/etc/passwd"), ("audit-log-path", "-")]),
            &["/etc/passwd", "no such file"],
        ),
        (args("etcd.local", &[("heartbeat-interval", "900")]), &["election-timeout", "heartbeat-interval"]),
        (arg("scheduler", "leader-elect-lease-duration", "5s"), &["scheduler", "easeDuration"]),
        (arg("controllerManager", "root-ca-file", "/missing.crt"), &["controllerManager", "/missing.crt"]),
        (section("scheduler", missing), &["the volume x needs /missing"]),
        (patch("scheduler", &json!({"spec": {"priorityClass": "x"}})), &["unknown field", "spec.priorityClass"]),
    ]
}

pub fn most_bad_changes_never_touch_a_node(cluster: &Cluster) {
    cluster.install();
    cluster.wait_healthy();
    let untouched = || (cluster.pids(), cluster.manifests(), cluster.kubeadm_config());
    let before = untouched();

    for (spec, cause) in schema() {
        assert_mentions(&cluster.try_apply(&spec).expect_err(&spec.to_string()), cause);
    }
    let misnamed = "{apiVersion: kubeturn.dev/v1alpha1, kind: ClusterConfig, metadata: {name: prod}}";
    assert_mentions(
        &cluster.try_kubectl(&["apply", "-f", "-"], &format!("---\n{misnamed}")).unwrap_err(),
        &["named 'cluster'"],
    );

    for (cases, reason) in [(guards(), "Refused"), (rehearsal(), "RehearsalFailed")] {
        for (spec, cause) in cases {
            let started = Instant::now();
            let status = cluster.stall(&spec);
            cluster.say(&format!("stopped after {:.1?}", started.elapsed()));
            assert_eq!(status.reason, reason);
            assert_mentions(&status.message, &[cause, &["cp1"]].concat());
            assert_eq!(untouched(), before);
        }
    }
    assert!(
        cluster.get("/api/v1/nodes/cp1")["metadata"]["annotations"]["kubeturn.dev/released"].is_null(),
        "it was claimed"
    );
}
