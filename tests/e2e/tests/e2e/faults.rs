//! Faults that strike while a node has a new manifest and has not committed it.

use kubeturn_e2e::{Cluster, Monitor, Node, arg, assert_mentions, eventually, until, with};
use serde_json::{Value, json};

fn ttl(hours: u32) -> Value {
    with(arg("apiServer", "event-ttl", &format!("{hours}h")), json!({"rollout": {"nodeTimeout": "90s"}}))
}

fn journal(node: &Node) -> Value {
    serde_json::from_str(&node.try_sh("cat /var/lib/kubeturn/journal.json").unwrap_or_default()).unwrap_or_default()
}

/// Waits for a node that has not had a fault yet to be in mid-change.
fn next_victim<'a>(cluster: &'a Cluster, hours: u32, spared: &mut Vec<String>) -> Node<'a> {
    let flag = format!("--event-ttl={hours}h");
    let victim = eventually("a node in mid-change", || {
        assert!(cluster.status().is_none_or(|status| status.state == "Reconciling"));
        let script = format!(
            "grep -q -e {flag} /etc/kubernetes/manifests/kube-apiserver.yaml; grep -q '\"open\": {{' /var/lib/kubeturn/journal.json"
        );
        cluster.planes().into_iter().find(|node| !spared.contains(&node.name) && node.try_sh(&script).is_ok())
    });
    spared.push(victim.name.clone());
    cluster.say(&format!("{} is in mid-change", victim.name));
    victim
}

fn converges(cluster: &Cluster, hours: u32) {
    cluster.wait_ready();
    for node in cluster.planes() {
        assert!(node.runs("kube-apiserver", &format!("--event-ttl={hours}h")), "{}", node.name);
        assert!(journal(&node)["open"].is_null());
        assert!(!node.manifests().contains(".kubeturn-"));
    }
    assert_mentions(&cluster.kubeadm_config(), &[&format!("value: {hours}h")]);
    assert!(cluster.cordoned().is_empty());
    cluster.kubectl(&["get", "configmap", "precious"]);
}

fn start(name: &str) -> Cluster {
    let cluster = Cluster::up(name, 3, 0);
    cluster.install();
    cluster.kubectl(&["create", "configmap", "precious"]);
    cluster.wait_healthy();
    cluster
}

#[test]
#[ignore = "boots a cluster"]
fn killed_processes_and_edits_do_not_derail_a_rollout() {
    let cluster = start("kills");
    let monitor = Monitor::start(&cluster);
    let mut done = Vec::new();
    cluster.apply(&ttl(2));

    next_victim(&cluster, 2, &mut done);
    cluster.node(&cluster.controller_node()).sh("kill -9 $(pgrep -f '^/usr/local/bin/kubeturn controller')");

    next_victim(&cluster, 2, &mut done);
    cluster.kubectl_patiently(&["-n", "kubeturn-system", "delete", "jobs", "--all", "--wait=false"], "");

    let node = next_victim(&cluster, 2, &mut done);
    node.sh("systemctl kill --signal=KILL kubeturn-change");
    cluster.wait_for("the undo", |status| status.message.contains("the host unit was stopped in mid-change"));
    converges(&cluster, 2);

    // The node in hand finishes with the target that it was given.
    cluster.apply(&ttl(3));
    let node = next_victim(&cluster, 3, &mut Vec::new());
    cluster.apply(&ttl(4));
    cluster.apply(&ttl(5));
    until("the commit", || journal(&node)["open"].is_null());
    assert_eq!(journal(&node)["report"]["outcome"], "Succeeded");
    assert!(node.manifests().contains("--event-ttl=3h"));

    let node = next_victim(&cluster, 5, &mut Vec::new());
    cluster.kubectl_patiently(&["delete", "clusterconfig", "cluster", "--ignore-not-found"], "");
    until("the uncordon", || cluster.cordoned().is_empty());
    assert!(node.runs("kube-apiserver", "--event-ttl=5h"));
    assert_eq!(cluster.planes().iter().filter(|node| node.manifests().contains("--event-ttl=5h")).count(), 1);
    cluster.apply(&ttl(5));
    converges(&cluster, 5);
    assert!(
        monitor
            .finish()
            .kubeadm_configs
            .iter()
            .all(|stored| !stored.contains("value: 3h") && !stored.contains("value: 4h"))
    );
}

#[test]
#[ignore = "boots a cluster"]
fn a_node_undoes_alone_without_kubelet_power_or_network() {
    let cluster = start("outages");
    let monitor = Monitor::start(&cluster);
    let is_undone = |node: &Node| !node.manifests().contains("--event-ttl");
    let mut done = Vec::new();
    cluster.apply(&ttl(2));

    let node = next_victim(&cluster, 2, &mut done);
    node.sh("systemctl stop kubelet");
    until("the undo with no kubelet", || is_undone(&node));
    node.sh("systemctl start kubelet");

    let node = next_victim(&cluster, 2, &mut done);
    cluster.lab(&["halt", &node.name]);
    cluster.lab(&["boot", &node.name]);
    until("the kubelet", || node.try_sh("systemctl is-active kubelet").is_ok());
    assert!(is_undone(&node), "the boot unit runs before the kubelet");

    let node = next_victim(&cluster, 2, &mut done);
    cluster.lab(&["unplug", &node.name]);
    until("the undo with no network", || is_undone(&node));
    cluster.lab(&["plug", &node.name]);

    converges(&cluster, 2);
    monitor.finish();
}

#[test]
#[ignore = "boots a cluster"]
fn a_missing_node_holds_up_the_others() {
    let cluster = start("missing");
    let own = cluster.controller_node();
    let (manifests, other) = (cluster.manifests(), cluster.planes().into_iter().find(|node| node.name != own).unwrap());

    cluster.lab(&["halt", &other.name]);
    cluster.apply(&ttl(2));
    let status = cluster.wait_for("a wait for the node", |status| status.reason == "NodeDown");
    assert_mentions(&status.message, &[&other.name, "journalctl -u kubelet"]);
    assert!(cluster.cordoned().is_empty());
    let monitor = Monitor::start(&cluster);
    cluster.lab(&["boot", &other.name]);
    assert_eq!(cluster.manifests(), manifests);

    let node = next_victim(&cluster, 2, &mut vec![own]);
    cluster.kubectl_patiently(&["delete", "node", &node.name, "--ignore-not-found"], "");
    cluster.wait_for("a wait for the member", |status| status.message.contains("etcd member"));
    assert!(cluster.cordoned().is_empty());
    // A kubelet registers only when it starts, and then without kubeadm's label.
    until("the end of the change", || journal(&node)["open"].is_null());
    node.sh("systemctl restart kubelet");
    cluster
        .kubectl_patiently(&["label", "--overwrite", "node", &node.name, "node-role.kubernetes.io/control-plane="], "");
    converges(&cluster, 2);
    monitor.finish();
}
