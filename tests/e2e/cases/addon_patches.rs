//! Patches of CoreDNS's Deployment and kube-proxy's DaemonSet.

use std::collections::BTreeSet;

use kubeturn_e2e::{Cluster, assert_mentions, resource, until, with};
use serde_json::{Value, json};

use crate::upgrade::{NEW, PATCHES};

fn patch(section: &str, pod: &Value) -> Value {
    json!({section: {"patches": [{"patch": {"spec": {"template": {"spec": pod}}}}]}})
}

/// The API server respells the quantity and fills in the probe. The last patch would add its toleration twice.
fn spec() -> Value {
    let own =
        json!({"labelSelector": {"matchLabels": {"k8s-app": "kube-dns"}}, "topologyKey": "kubernetes.io/hostname"});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [own]}}});
    let proxy = json!({
        "name": "kube-proxy",
        "resources": {"requests": {"memory": "0.125Gi"}},
        "readinessProbe": {"httpGet": {"port": 10256, "path": "/healthz"}},
    });
    let add = json!({"op": "add", "path": "/spec/template/spec/tolerations/-", "value": {"key": "dns", "operator": "Exists"}});
    let last = json!({"coreDNS": {"patches": [{"type": "json", "patch": [add]}]}});
    with(with(patch("coreDNS", &apart), last), patch("kubeProxy", &json!({"containers": [proxy]})))
}

/// Of CoreDNS's workload and kube-proxy's, without the pods' labels.
fn workloads(cluster: &Cluster) -> [Value; 2] {
    ["deployments/coredns", "daemonsets/kube-proxy"].map(|name| {
        let mut spec = cluster.get(&format!("/apis/apps/v1/namespaces/kube-system/{name}"))["spec"].take();
        spec["template"]["metadata"].take();
        spec
    })
}

fn pods(cluster: &Cluster, app: &str) -> Vec<Value> {
    let mut pods = cluster.pods("kube-system", &format!("k8s-app={app},app.kubernetes.io/component!=canary"));
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods
}

fn has_dns_patches(pod: &Value) -> bool {
    let is_required = pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].is_array();
    is_required && pod["tolerations"].to_string().matches("\"dns\"").count() == 1
}

#[track_caller]
fn assert_patched(cluster: &Cluster) {
    let dns = pods(cluster, "kube-dns");
    let nodes: BTreeSet<_> = dns.iter().filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect();
    assert_eq!((dns.len(), nodes.len()), (2, 2), "{nodes:?}");
    assert!(dns.iter().all(|pod| has_dns_patches(&pod["spec"]) && pod["status"]["phase"] == "Running"), "{dns:?}");
    let proxies = pods(cluster, "kube-proxy");
    assert!(proxies.len() > 1);
    for pod in proxies {
        assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"]["memory"], "128Mi");
    }
}

pub fn corednss_replicas_are_spread_and_a_misspelt_patch_is_refused(cluster: &Cluster) {
    cluster.install();
    let found = workloads(cluster);
    let typo = cluster.stall(&patch("kubeProxy", &json!({"nodeSelektor": {"a": "b"}})));
    assert_mentions(&typo.message, &["kubeProxy.patches", "unknown field \"spec.template.spec.nodeSelektor\""]);
    assert_eq!(workloads(cluster), found);

    cluster.roll(&spec());
    assert_patched(cluster);
    cluster.roll(&json!({}));
    assert_eq!(workloads(cluster), found);
}

pub fn patches_outlast_kubeadm_upgrade_and_go_again(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    let found = workloads(cluster);
    let plan = cluster.kubeturn_with("plan -f -", &resource(&spec()).to_string());
    plan.says(0, &["coreDNS.template.spec.tolerations", "requiredDuringScheduling", "128Mi"]);
    cluster.roll(&spec());
    assert_patched(cluster);

    // kubeadm takes patches for CoreDNS, and none for kube-proxy.
    let is_patched = || {
        let [dns, proxy] = workloads(cluster);
        [has_dns_patches(&dns["template"]["spec"]), proxy.to_string().contains("128Mi")]
    };
    let await_repair = || {
        until("the patches", || is_patched() == [true, true]);
        cluster.wait_until("Ready", "");
        assert_patched(cluster);
    };
    // The worker needs the new kube-proxy's image.
    cluster.lab(&["install", "w1", NEW, "kubeadm"]);
    node.upgrade(NEW, true, &PATCHES);
    assert_eq!(is_patched(), [true, false]);
    node.upgrade_kubelet(NEW);
    await_repair();
    node.upgrade(NEW, false, &[]);
    assert_eq!(is_patched(), [false, false]);
    await_repair();

    cluster.roll(&json!({}));
    // The new kubeadm writes other images and ports.
    let without_its_own = |mut spec: Value| {
        let container = &mut spec["template"]["spec"]["containers"][0];
        for field in ["image", "ports"] {
            container[field] = Value::Null;
        }
        for probe in ["livenessProbe", "readinessProbe"] {
            container[probe] = container[probe]["httpGet"]["path"].clone();
        }
        spec
    };
    assert_eq!(workloads(cluster).map(without_its_own), found.map(without_its_own));
}

pub fn a_bad_patch_is_refused_or_undone_and_an_edit_is_adopted(cluster: &Cluster) {
    cluster.install();
    let found = workloads(cluster);
    let own = |fields| json!({"containers": [with(json!({"name": "coredns"}), fields)]});
    let crashing = json!({"name": "helper", "image": "lab.local/busybox:1", "command": ["sh", "-c", "echo error: no luck; exit 1"]});
    for (section, pod, reason, words) in [
        ("coreDNS", json!({"tolerations": [{"operator": "Exits"}]}), "Refused", "tolerations[0].operator"),
        ("coreDNS", json!({"tolerations": "all"}), "Refused", "refuses: json: cannot unmarshal string"),
        ("coreDNS", own(json!({"args": ["-conf", "/missing"]})), "RehearsalFailed", "/missing"),
        ("kubeProxy", json!({"nodeSelector": {"a": "b"}}), "Refused", "guard: Placement"),
        ("coreDNS", json!({"containers": [crashing]}), "RolledBack", "no luck"),
        ("kubeProxy", json!({"initContainers": [crashing]}), "RolledBack", "no luck"),
    ] {
        let status = cluster.stall(&patch(section, &pod));
        assert_mentions(&status.message, &[words]);
        assert_eq!((status.reason.as_str(), workloads(cluster)), (reason, found.clone()));
    }
    cluster.roll(&json!({}));

    let edit = |value: Value| {
        let patch = json!({"spec": {"template": {"metadata": {"annotations": {"example.com/team": value}}}}});
        cluster.kubectl(&["-n", "kube-system", "patch", "deployment/coredns", "-p", &patch.to_string()]);
        cluster.kubectl(&["-n", "kube-system", "rollout", "status", "deployment/coredns"]);
    };
    edit("network".into());
    let exported = cluster.kubeturn("export");
    exported.says(0, &["example.com/team: network"]);
    assert!(!exported.out.contains("tolerations") && !exported.out.contains("affinity"), "{}", exported.out);
    let generation =
        || cluster.get("/apis/apps/v1/namespaces/kube-system/deployments/coredns")["metadata"]["generation"].take();
    let before = generation();
    cluster.kubectl_patiently(&["apply", "-f", "-"], &exported.out);
    cluster.wait_ready();
    assert_eq!(generation(), before);
    edit(Value::Null);
    cluster.wait_until("Drifted", "coreDNS.template.metadata.annotations.example.com/team is unset");
}
