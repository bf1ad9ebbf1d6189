//! A cluster's life with kubeadm: an upgrade, joins and a replaced node.

use kubeturn_e2e::{Cluster, Node, arg, args, assert_mentions, until, with};
use serde_json::{Value, json};

pub const OLD: &str = "1.33.4";
pub const NEW: &str = "1.34.3";
pub const PATCHES: [&str; 2] = ["--patches", "/etc/kubernetes/kubeturn/patches"];
const AUDIT: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n";

fn scheduler_patch() -> Value {
    let memory = json!({"name": "kube-scheduler", "resources": {"requests": {"memory": "64Mi"}}});
    json!({"patches": [{"patch": {"spec": {"containers": [memory]}}}]})
}

fn spec() -> Value {
    let planes = json!({"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}]});
    let own = with(
        arg("controllerManager", "v", "2"),
        json!({"controllerManager": {"extraEnvs": [{"name": "A", "value": "own"}]}}),
    );
    let spec = json!({
        "apiServer": {"certSANs": ["api.example.com"], "files": [{"name": "audit.yaml", "flag": "audit-policy-file", "content": AUDIT}]},
        "controllerManager": {"extraEnvs": [{"name": "A", "value": "shared"}]},
        "scheduler": scheduler_patch(),
        "kubelet": {"config": {"maxPods": 150}},
        "overrides": [
            with(json!({"name": "planes", "nodeSelector": planes}), own),
            {"name": "workers", "nodeSelector": {"matchExpressions": [{"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}]}, "kubelet": {"config": {"maxPods": 250}}},
        ],
        "kubeProxy": {"config": {"iptables": {"syncPeriod": "45s"}}},
        "coreDNS": {"hosts": [{"ip": "192.0.2.10", "names": ["registry.corp.example"]}], "resources": {"limits": {"memory": "200Mi"}}},
    });
    [args("apiServer", &[("event-ttl", "2h"), ("audit-log-path", "-")]), arg("controllerManager", "v", "1")]
        .into_iter()
        .fold(spec, with)
}

fn max_pods(cluster: &Cluster, node: &str) -> Value {
    cluster.kubelet_config(node)["maxPods"].take()
}

fn names(node: &Node) -> String {
    node.sh(&format!(
        "openssl s_client -connect {}:6443 </dev/null 2>/dev/null | openssl x509 -noout -text",
        node.address()
    ))
}

fn addons(cluster: &Cluster) -> String {
    cluster.kubectl(&[
        "-n",
        "kube-system",
        "get",
        "-o",
        "yaml",
        "configmap/coredns",
        "configmap/kube-proxy",
        "deployment/coredns",
    ])
}

#[track_caller]
fn assert_configured(cluster: &Cluster, node: &Node) {
    assert_eq!(max_pods(cluster, &node.name), if node.is_control_plane() { 150 } else { 250 }, "{}", node.name);
    if node.is_control_plane() {
        assert!(node.runs("kube-apiserver", "--event-ttl=2h"));
        assert!(node.runs("kube-apiserver", "--audit-policy-file=/etc/kubernetes/kubeturn/kube-apiserver/audit.yaml"));
        assert!(node.runs("kube-controller-manager", "--v=2") && !node.runs("kube-controller-manager", "--v=1"));
        assert!(node.environment("kube-controller-manager").contains(&"A=own".into()));
        assert_mentions(&node.manifests(), &["memory: 64Mi"]);
        assert_mentions(&names(node), &["api.example.com"]);
    }
}

/// When each manifest was written, and the kubelet's run. A scheduler also restarts when it loses its lease.
fn untouched(node: &Node) -> String {
    node.sh("find /etc/kubernetes/manifests -name '*.yaml' -printf '%f %T@\\n' | sort; systemctl show -p InvocationID kubelet")
}

pub fn the_configuration_outlasts_an_upgrade_and_goes_again(cluster: &Cluster) {
    let [first, second, worker] = ["cp1", "cp2", "w1"].map(|name| cluster.node(name));
    cluster.install();
    cluster.roll(&spec());

    first.upgrade(NEW, true, &PATCHES);
    assert_configured(cluster, &first);
    let status = cluster.wait_until("Reconciling", "versions disagree");
    assert_eq!(status.reason, "UpgradeInProgress");
    first.upgrade_kubelet(NEW);
    let patched = untouched(&first);
    second.upgrade(NEW, false, &[]);
    assert!(second.runs("kube-controller-manager", "--v=1") && !addons(cluster).contains("memory: 200Mi"));
    second.upgrade_kubelet(NEW);
    worker.upgrade(NEW, false, &PATCHES);
    worker.upgrade_kubelet(NEW);
    let carried = |node: &Node| {
        untouched(node)
            .lines()
            .filter(|line| !line.contains("scheduler") && !line.contains("manager"))
            .collect::<String>()
    };
    let rest = [&second, &worker].map(carried);
    let status = cluster.wait_until("Ready", "");
    assert!(status.whole["lostAtUpgrade"].is_null(), "{}", status.whole);
    assert_eq!((untouched(&first), [&second, &worker].map(carried)), (patched, rest));
    assert_mentions(&addons(cluster), &["memory: 200Mi", "registry.corp.example", "syncPeriod: 45s"]);
    let joined = cluster.join("w2");
    cluster.wait_until("Ready", "4/4");
    for node in [&first, &second, &worker, &joined] {
        assert_configured(cluster, node);
    }

    cluster.roll(&json!({}));
    for node in cluster.planes() {
        let manifests = node.manifests();
        assert!(
            ["event-ttl", "audit", "--v=", "64Mi", "name: A"].iter().all(|word| !manifests.contains(word)),
            "{manifests}"
        );
        assert!(!names(&node).contains("api.example.com"));
        assert_eq!(node.sh("find /etc/kubernetes/kubeturn -type f"), "");
    }
    assert!(["cp1", "cp2", "w1", "w2"].iter().all(|node| max_pods(cluster, node) == 110));
    let left = addons(cluster) + &cluster.kubeadm_config();
    assert!(
        ["200Mi", "corp.example", "45s", "extraArgs", "certSANs"].iter().all(|word| !left.contains(word)),
        "{left}"
    );
    // An inspection compares every manifest with what this kubeadm writes.
    cluster.annotate("retry", "inspect");
    until("the inspections", || {
        let compared = |node: &Node| {
            cluster.get(&format!("/apis/kubeturn.dev/v1alpha1/nodestates/{}", node.name))["status"]["report"]["findings"].take()
        };
        cluster.planes().iter().map(compared).all(|found| {
            assert!(found["lostAtUpgrade"].is_null(), "{found}");
            found.is_object()
        })
    });
}

pub fn nodes_that_join_in_mid_rollout_or_under_an_old_name_are_new(cluster: &Cluster) {
    cluster.install();
    let spec = |flag: &str, field: &str| {
        let own = with(
            json!({"name": "all", "nodeSelector": {}, "kubelet": {"config": {"podPidsLimit": 999}}}),
            arg("scheduler", "profiling", "false"),
        );
        with(
            args("scheduler", &[(flag, "70"), ("profiling", "true")]),
            json!({"scheduler": scheduler_patch(), "kubelet": {"config": {field: 70, "podPidsLimit": 500}}, "overrides": [own]}),
        )
    };
    cluster.roll(&spec("kube-api-qps", "maxPods"));

    // The first node takes long enough for both joins to read the old ConfigMaps.
    cluster.boot("cp2");
    cluster.boot("w1");
    cluster.apply(&with(spec("kube-api-burst", "registryBurst"), json!({"rollout": {"minReady": "45s"}})));
    cluster.wait_for("the first node", |status| status.reason == "Applying");
    let (worker, plane) = (cluster.join("w1"), cluster.join("cp2"));
    assert!(plane.runs("kube-scheduler", "--kube-api-qps=70"));
    cluster.apply(&spec("kube-api-burst", "registryBurst"));
    let check = |node: &Node| {
        let config = cluster.kubelet_config(&node.name);
        assert_eq!(
            [&config["maxPods"], &config["registryBurst"], &config["podPidsLimit"]],
            [110, 70, 999],
            "{}",
            node.name
        );
        if node.is_control_plane() {
            let has = |flag| node.runs("kube-scheduler", flag);
            assert!(has("--kube-api-burst=70") && !has("--kube-api-qps=70"));
            assert!(has("--profiling=false") && !has("--profiling=true"));
            assert_mentions(&node.manifests(), &["memory: 64Mi"]);
        }
    };
    cluster.wait_until("Ready", "3/3");
    check(&worker);
    check(&plane);

    // Neither Node is deleted. One gets a new machine, and the other's host is reset and keeps its journal.
    cluster.wipe("w1");
    plane.sh("kubeadm reset --force");
    for name in ["w1", "cp2"] {
        until("the Node to go down", || cluster.kubectl_patiently(&["get", "node", name], "").contains("NotReady"));
    }
    cluster.join("w1");
    cluster.join("cp2");
    until("the override", || plane.runs("kube-scheduler", "--profiling=false"));
    cluster.wait_until("Ready", "3/3");
    check(&worker);
    check(&plane);
}
