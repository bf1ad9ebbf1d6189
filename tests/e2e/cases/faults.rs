//! Faults that strike while a node has a new manifest and has not committed it.

use kubeturn_e2e::{Cluster, Monitor, Node, arg, assert_mentions, eventually, until, with};
use serde_json::json;

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

/// Waits for a node to write a manifest with `--event-ttl`, and at once runs `strike` there.
fn next_victim<'a>(cluster: &'a Cluster, spared: &[&Node], strike: &str) -> Node<'a> {
    let victim = eventually("a node in mid-change", || {
        let status = cluster.status()?;
        assert_eq!(status.state, "Reconciling");
        let mut others = cluster.planes().into_iter().filter(|node| spared.iter().all(|it| it.name != node.name));
        others.find(|node| status.reason == "Applying" && node.journal()["open"].is_object())
    });
    // On the node, since the kubelet starts the new server within a second.
    let is_written = format!("grep -qs -e --event-ttl {MANIFEST}");
    victim.sh(&format!("timeout 120 sh -c 'until {is_written}; do sleep 0.2; done'; {strike}"));
    cluster.say(&format!("{} is in mid-change", victim.name));
    victim
}

/// For a cluster with one control-plane node, whose spec has just been given `--event-ttl`.
pub fn cut_power_in_mid_change(cluster: &Cluster, manifests_before: &[String]) {
    let node = next_victim(cluster, &[], "");
    node.cut_power();
    assert_eq!(cluster.manifests(), manifests_before, "the boot unit runs before the kubelet");
    cluster.wait_for("the undo", |status| status.message.contains("the node restarted in mid-change"));
}

/// Nothing is left of the attempts that a fault cut short.
pub fn assert_converged(cluster: &Cluster) {
    for node in cluster.planes() {
        assert!(node.runs("kube-apiserver", "--event-ttl=2h"), "{}", node.name);
        assert!(node.journal()["open"].is_null());
        assert!(!node.manifests().contains(".kubeturn-"));
    }
    assert_mentions(&cluster.kubeadm_config(), &["value: 2h"]);
    assert!(cluster.cordoned().is_empty());
    cluster.kubectl(&["get", "configmap", "precious"]);
}

pub fn one_rollout_outlasts_lost_nodes_processes_and_networks(cluster: &Cluster) {
    cluster.install();
    cluster.kubectl(&["create", "configmap", "precious"]);
    cluster.wait_healthy();
    let manifests = cluster.manifests();
    let is_undone = |node: &Node| {
        let manifest = node.try_sh(&format!("cat {MANIFEST}"));
        manifest.is_ok_and(|manifest| manifests.iter().any(|before| before.contains(&manifest)))
    };
    let wait_for_undo = |cause: &str| {
        cluster.wait_for("the undo", |status| status.reason == "Interrupted" && status.message.contains(cause));
    };

    let own = cluster.controller_node();
    let missing = cluster.planes().into_iter().find(|node| node.name != own).unwrap();
    cluster.lab(&["halt", &missing.name]);
    // `minReady` keeps a change open until its fault has landed. An undo gets a `nodeTimeout` too, and a scheduler that
    // started without its API server may wait a minute to try again.
    cluster
        .apply(&with(arg("apiServer", "event-ttl", "2h"), json!({"rollout": {"minReady": "5s", "nodeTimeout": "2m"}})));
    let status = cluster.wait_for("a wait for the node", |status| status.reason == "NodeDown");
    assert_mentions(&status.message, &[&missing.name, "journalctl -u kubelet"]);
    assert!(cluster.cordoned().is_empty());
    let mut monitor = Monitor::start(cluster);
    cluster.lab(&["boot", &missing.name]);
    assert_eq!(cluster.manifests(), manifests);

    let first = next_victim(cluster, &[], "");
    delete_its_node_and_bring_it_back(cluster, &first);

    let second = next_victim(cluster, &[&first], "systemctl stop kubelet");
    until("the undo with no kubelet", || is_undone(&second));
    second.sh("systemctl start kubelet");
    wait_for_undo("kubelet.service stopped in mid-change");
    next_victim(cluster, &[&first], "");
    cluster.node(&cluster.controller_node()).sh("kill -9 $(pgrep -f '^/usr/local/bin/kubeturn controller')");

    let third = next_victim(cluster, &[&first, &second], "");
    monitor.excuse_writes(|| {
        cluster.lab(&["unplug", &third.name]);
        until("the undo with no network", || is_undone(&third));
        cluster.lab(&["plug", &third.name]);
        until("its API server", || third.try_sh("curl -fsk --max-time 5 https://127.0.0.1:6443/readyz").is_ok());
    });
    wait_for_undo("could not reach any other control-plane node");
    next_victim(cluster, &[&first, &second], "");
    cluster.kubectl_patiently(&["-n", "kubeturn-system", "delete", "jobs", "--all", "--wait=false"], "");

    cluster.wait_ready();
    assert_converged(cluster);
    monitor.finish();
}

fn delete_its_node_and_bring_it_back(cluster: &Cluster, node: &Node) {
    cluster.kubectl_patiently(&["delete", "node", &node.name, "--ignore-not-found"], "");
    cluster.wait_for("a wait for the member", |status| status.message.contains("etcd member"));
    assert!(cluster.cordoned().is_empty());
    // A kubelet registers only when it starts, and then without kubeadm's label.
    until("the end of the change", || node.journal()["open"].is_null());
    node.sh("systemctl restart kubelet");
    let label = "node-role.kubernetes.io/control-plane=";
    cluster.kubectl_patiently(&["label", "--overwrite", "node", &node.name, label], "");
}
