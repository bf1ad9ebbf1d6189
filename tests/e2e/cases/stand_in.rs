//! `rollout.controlPlane.standIn`, and faults that strike while a manifest is parked.

use kubeturn_e2e::{Cluster, Node, PodClient, Writer, arg, assert_mentions, default_stand_in, resource, until, with};
use serde_json::{Value, json};

use crate::bad_changes::live;

fn spec(hours: u32) -> Value {
    let rollout = json!({"rollout": {"minReady": "3s", "controlPlane": {"standIn": true}}});
    with(arg("apiServer", "event-ttl", &format!("{hours}h")), rollout)
}

fn assert_nothing_is_left(node: &Node) {
    assert!(!node.sh("nft list tables; ls -A /etc/kubernetes/manifests").contains("kubeturn"));
    assert!(!node.sh("ss -Hltn").contains(":26443"));
}

/// Runs the command on the node as soon as the API server's manifest is parked.
fn strike_while_parked(node: &Node, command: &str) {
    node.sh(&format!(
        "timeout 300 sh -c 'while [ -e /etc/kubernetes/manifests/kube-apiserver.yaml ]; do sleep 0.2; done'; {command}"
    ));
}

pub fn by_default_no_request_fails_and_a_firewall_is_named_in_the_plan(cluster: &Cluster) {
    let node = cluster.node("cp1");
    let spec = |hours: &str| with(arg("apiServer", "event-ttl", hours), default_stand_in());
    cluster.install();
    cluster.wait_healthy();
    // Other clusters share the cores.
    cluster.lab(&["favour", "cp1"]);

    let (outside, inside) = (Writer::start(cluster), PodClient::start(cluster, "w1"));
    cluster.roll(&spec("2h"));
    let (writes, (failed_calls, _)) = (outside.finish(), inside.finish());
    assert_eq!((&writes["failed"], failed_calls), (&json!(0), 0), "{writes}");
    assert!(node.runs("kube-apiserver", "--event-ttl=2h"));
    assert_nothing_is_left(&node);
    assert!(!cluster.kubectl(&["get", "endpointslices"]).contains("kubeturn"));

    node.afterwards("nft delete table inet firewall");
    for (rule, words) in [
        ("ip saddr 192.0.2.0/24 tcp dport 6443 drop", "rules for port 6443 and none for 26443"),
        ("iifname != lo tcp dport 26443 drop", "cannot reach its port 26443"),
    ] {
        node.sh(&format!(
            "nft 'table inet firewall {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}'"
        ));
        let plan = cluster.kubeturn_with("plan -f -", &resource(&spec("3h")).to_string());
        plan.says(0, &["Outage: the API is down for about 10 s", words]);
    }
    cluster.roll(&spec("3h"));
    assert!(node.runs("kube-apiserver", "--event-ttl=3h"));
    assert_eq!(node.sh("journalctl -u kubeturn-change").matches("starting a stand-in").count(), 1);
    assert_nothing_is_left(&node);
}

pub fn one_node_has_no_outage_and_nothing_is_left_behind(cluster: &Cluster) {
    let node = cluster.node("cp1");
    cluster.install();
    cluster.wait_healthy();
    // Other clusters share the cores.
    cluster.lab(&["favour", "cp1"]);

    node.sh("mv /usr/sbin/nft /usr/sbin/nft.away");
    assert_mentions(&cluster.stall(&spec(2)).message, &["standIn", "nft is not installed"]);
    node.sh("mv /usr/sbin/nft.away /usr/sbin/nft");

    let (scheduler, client) = (node.pid("kube-scheduler"), Writer::start(cluster));
    cluster.apply(&spec(3));
    // As a pod reaches it.
    strike_while_parked(&node, "sleep 3; curl -fsk --max-time 20 https://10.96.0.1/livez");
    cluster.wait_ready();
    assert!(node.runs("kube-apiserver", "--event-ttl=3h"));
    assert_nothing_is_left(&node);

    live::undone(cluster, live::each_with(live::out_of_memory(), &spec(3)));
    assert_nothing_is_left(&node);

    cluster.apply(&spec(4));
    strike_while_parked(&node, "systemctl kill --signal=KILL kubeturn-change");
    let status = cluster.wait_for("the undo", |status| status.reason == "Interrupted");
    assert_mentions(&status.message, &["the host unit was stopped in mid-change"]);
    assert!(node.runs("kube-apiserver", "--event-ttl=3h"));
    assert_nothing_is_left(&node);
    let writes = client.finish();
    assert_eq!((&writes["failed"], node.pid("kube-scheduler")), (&json!(0), scheduler), "{writes}");

    strike_while_parked(&node, "true");
    node.cut_power();
    assert_nothing_is_left(&node);
    assert!(node.manifests().contains("--event-ttl=3h"));
    cluster.roll(&spec(3));
    assert!(!cluster.kubectl(&["get", "endpointslices"]).contains("kubeturn"));
    until("its mirror pod to go", || {
        cluster.pods("kube-system", "app.kubernetes.io/name=kubeturn-stand-in").is_empty()
    });
}
