//! Faults that strike while a node has a new manifest and has not committed it.

use kubeturn_e2e::{Cluster, Monitor, Node, arg, assert_mentions, eventually, until, with};
use serde_json::{Value, json};

/// `minReady` keeps the change open for long enough that a fault lands in it.
fn ttl() -> Value {
    with(arg("apiServer", "event-ttl", "2h"), json!({"rollout": {"minReady": "5s"}}))
}

/// Waits for a node that has not had a fault yet to write its new manifest, and at once runs `strike` there.
fn next_victim<'a>(cluster: &'a Cluster, spared: &mut Vec<String>, strike: &str) -> Node<'a> {
    let victim = eventually("a node in mid-change", || {
        assert!(cluster.status().is_none_or(|status| status.state == "Reconciling"));
        cluster.planes().into_iter().find(|node| !spared.contains(&node.name) && node.journal()["open"].is_object())
    });
    // On the node, since the kubelet starts the new server within a second.
    let is_written = "grep -qs -e --event-ttl /etc/kubernetes/manifests/kube-apiserver.yaml";
    victim.sh(&format!("timeout 120 sh -c 'until {is_written}; do sleep 0.05; done'; {strike}"));
    spared.push(victim.name.clone());
    cluster.say(&format!("{} is in mid-change", victim.name));
    victim
}

fn converges(cluster: &Cluster) {
    cluster.wait_ready();
    for node in cluster.planes() {
        assert!(node.runs("kube-apiserver", "--event-ttl=2h"), "{}", node.name);
        assert!(node.journal()["open"].is_null());
        assert!(!node.manifests().contains(".kubeturn-"));
    }
    assert_mentions(&cluster.kubeadm_config(), &["value: 2h"]);
    assert!(cluster.cordoned().is_empty());
    cluster.kubectl(&["get", "configmap", "precious"]);
}

fn start(cluster: &Cluster) {
    cluster.install();
    cluster.kubectl(&["create", "configmap", "precious"]);
    cluster.wait_healthy();
}

/// Until the node's own API server is ready, which takes its etcd member too.
fn wait_serving(node: &Node) {
    until("the API server", || node.try_sh("curl -fsk --max-time 5 https://127.0.0.1:6443/readyz").is_ok());
}

pub fn killed_processes_do_not_derail_a_rollout(cluster: &Cluster) {
    start(cluster);
    let monitor = Monitor::start(cluster);
    let mut done = Vec::new();
    let own = cluster.node(&cluster.controller_node());
    cluster.apply(&ttl());

    next_victim(cluster, &mut done, "");
    own.sh("kill -9 $(pgrep -f '^/usr/local/bin/kubeturn controller')");

    next_victim(cluster, &mut done, "");
    cluster.kubectl_patiently(&["-n", "kubeturn-system", "delete", "jobs", "--all", "--wait=false"], "");

    next_victim(cluster, &mut done, "systemctl kill --signal=KILL kubeturn-change");
    cluster.wait_for("the undo", |status| status.message.contains("the host unit was stopped in mid-change"));
    converges(cluster);
    monitor.finish();
}

pub fn one_node_is_back_as_it_was_after_a_power_cut(cluster: &Cluster) {
    start(cluster);
    let manifests = cluster.manifests();
    cluster.apply(&ttl());
    let node = next_victim(cluster, &mut Vec::new(), "");
    node.cut_power();
    assert_eq!(cluster.manifests(), manifests, "the boot unit runs before the kubelet");
    cluster.wait_for("the undo", |status| status.message.contains("the node restarted in mid-change"));
    converges(cluster);
}

pub fn a_node_undoes_alone_without_kubelet_power_or_network(cluster: &Cluster) {
    start(cluster);
    let mut monitor = Monitor::start(cluster);
    let manifests = cluster.manifests();
    let is_undone = |node: &Node| {
        let manifest = node.try_sh("cat /etc/kubernetes/manifests/kube-apiserver.yaml");
        manifest.is_ok_and(|manifest| manifests.iter().any(|before| before.contains(&manifest)))
    };
    let mut done = Vec::new();
    // The undo gets as long, and a scheduler that started without its API server may wait a minute to try again.
    cluster.apply(&with(ttl(), json!({"rollout": {"nodeTimeout": "2m"}})));

    let node = next_victim(cluster, &mut done, "systemctl stop kubelet");
    until("the undo with no kubelet", || is_undone(&node));
    node.sh("systemctl start kubelet");

    let node = next_victim(cluster, &mut done, "");
    monitor.excuse_writes(|| {
        node.cut_power();
        assert!(is_undone(&node), "the boot unit runs before the kubelet");
        wait_serving(&node);
    });

    let node = next_victim(cluster, &mut done, "");
    monitor.excuse_writes(|| {
        cluster.lab(&["unplug", &node.name]);
        until("the undo with no network", || is_undone(&node));
        cluster.lab(&["plug", &node.name]);
        wait_serving(&node);
    });

    converges(cluster);
    monitor.finish();
}

pub fn a_missing_node_holds_up_the_others(cluster: &Cluster) {
    start(cluster);
    let own = cluster.controller_node();
    let (manifests, other) = (cluster.manifests(), cluster.planes().into_iter().find(|node| node.name != own).unwrap());

    cluster.lab(&["halt", &other.name]);
    cluster.apply(&ttl());
    let status = cluster.wait_for("a wait for the node", |status| status.reason == "NodeDown");
    assert_mentions(&status.message, &[&other.name, "journalctl -u kubelet"]);
    assert!(cluster.cordoned().is_empty());
    let monitor = Monitor::start(cluster);
    cluster.lab(&["boot", &other.name]);
    assert_eq!(cluster.manifests(), manifests);

    let node = next_victim(cluster, &mut vec![own], "");
    cluster.kubectl_patiently(&["delete", "node", &node.name, "--ignore-not-found"], "");
    cluster.wait_for("a wait for the member", |status| status.message.contains("etcd member"));
    assert!(cluster.cordoned().is_empty());
    // A kubelet registers only when it starts, and then without kubeadm's label.
    until("the end of the change", || node.journal()["open"].is_null());
    node.sh("systemctl restart kubelet");
    cluster
        .kubectl_patiently(&["label", "--overwrite", "node", &node.name, "node-role.kubernetes.io/control-plane="], "");
    converges(cluster);
    monitor.finish();
}
