//! The files in `config/examples`, each checked by its real effect. The CIS benchmark's has a test of its own.

use kubeturn_e2e::{Cluster, Issuer, assert_mentions, eventually, until, with};
use serde_json::{Value, json};

use crate::workload;

const METRICS: [(&str, &str); 3] = [
    ("https://10.77.0.11:10257", "workqueue_depth"),
    ("https://10.77.0.11:10259", "scheduler_"),
    ("http://10.77.0.11:2381", "etcd_server_has_leader"),
];

macro_rules! example {
    ($name:literal) => {
        include_str!(concat!("../../../config/examples/", $name, ".yaml"))
    };
}

/// The specs of several examples as one, since each rollout takes minutes.
pub fn merged(cluster: &Cluster, examples: &[&str]) -> Value {
    let read = |example: &&str| {
        let stored = cluster.kubectl_patiently(&["apply", "--dry-run=server", "-o", "json", "-f", "-"], example);
        serde_json::from_str::<Value>(&stored).expect("no JSON")["spec"].take()
    };
    examples.iter().map(read).fold(json!({}), with)
}

pub fn each_example_has_its_effect(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    cluster.label(&["cp1"], "size", "large");
    let issuer = Issuer::start(&node);
    let fields = format!("url: {}\n            certificateAuthority: {}", issuer.url, json!(issuer.certificate));
    let oidc = example!("oidc-authentication").replace("url: https://id.example.com", &fields);
    let lasting = merged(cluster, &[example!("scheduler-profile"), example!("kubelet-pools"), example!("addons")]);
    let first = merged(cluster, &[example!("audit-logging"), &oidc]);
    let second = merged(cluster, &[example!("pod-security"), example!("prometheus-metrics")]);

    cluster.roll(&with(lasting.clone(), first));
    assert_audited(cluster);
    // The server fetches the issuer's keys in the background.
    let user = eventually("the login", || issuer.whoami(cluster, &node).ok());
    assert_mentions(&user, &["oidc:tester", "oidc:admins"]);
    assert_schedules_by_profile(cluster);
    assert_eq!(cluster.kubelet_config("cp1")["maxPods"], 250);
    let lookup = "nft list table ip kube-proxy; busybox nslookup -type=a registry.corp.example. 10.96.0.10";
    assert_mentions(&node.sh(lookup), &["192.0.2.10"]);

    let privileged = ["run", "root", "--image=none", "--privileged", "--dry-run=server"];
    let bearer = scraper(cluster);
    let scrape = |url: &str| cluster.try_lab(&["run", "curl", "-fsSk", "-H", &bearer, &format!("{url}/metrics")], "");
    cluster.kubectl(&privileged);
    assert!(METRICS.iter().all(|(url, _)| scrape(url).is_err()));

    cluster.roll(&with(lasting, second));
    assert_eq!(node.sh("ls -A /etc/kubernetes/kubeturn/kube-apiserver"), "admission.yaml\n");
    assert_mentions(&cluster.try_kubectl(&privileged, "").unwrap_err(), &["violates PodSecurity \"baseline"]);
    for (url, metric) in METRICS {
        assert!(scrape(url).unwrap().contains(metric), "{url}");
    }
}

fn assert_audited(cluster: &Cluster) {
    cluster.kubectl(&["create", "configmap", "audited"]);
    let search = "grep -q '\"name\":\"audited\"' /var/log/kubernetes/audit.log";
    until("the audit event", || cluster.node("cp1").try_sh(search).is_ok());
}

fn assert_schedules_by_profile(cluster: &Cluster) {
    let pod = with(workload::pod(), json!({"schedulerName": "bin-packing"}));
    cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "packed"}, "spec": pod}));
    cluster.kubectl(&["wait", "--for=condition=PodScheduled", "pod/packed", "--timeout=5m"]);
    // It has no controller, so it would block a drain.
    cluster.kubectl(&["delete", "pod", "packed", "--now"]);
}

/// The header of an account that may read metrics.
fn scraper(cluster: &Cluster) -> String {
    let role = ["--clusterrole=system:monitoring", "--serviceaccount=default:default"];
    cluster.kubectl(&[&["create", "clusterrolebinding", "scrape"], &role[..]].concat());
    format!("Authorization: Bearer {}", cluster.kubectl(&["create", "token", "default"]).trim())
}
