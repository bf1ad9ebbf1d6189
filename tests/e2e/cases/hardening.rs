//! `hardening.fileModes`, and the example for the CIS benchmark.

use kubeturn_e2e::{Cluster, Monitor, Node, assert_mentions, until};
use serde_json::json;

use crate::examples::merged;

const CONTROLS: &str = include_str!("cis-controls.sh");
const CONFIG: &str = "/var/lib/kubelet/config.yaml";

/// The numbers of the controls that are open, each with what it found.
fn open_controls(node: &Node, which: &str) -> String {
    node.sh(&format!("set -- {which}\n{CONTROLS}"))
}

fn modes(node: &Node) -> String {
    let find =
        "find /etc/kubernetes /etc/cni /etc/systemd/system/kubelet* /usr/lib/systemd/system/kubelet* /var/lib/etcd";
    node.sh(&format!(
        "{find} {CONFIG} -name member -prune -o -name 'kubeturn' -prune -o -printf '%p %m %U:%G\n' 2>/dev/null | sort"
    ))
}

/// The manual leaves this to the user.
fn add_etcd_user(node: &Node) {
    for (file, entry) in [("/etc/passwd", "etcd:x:990:991::/:/usr/sbin/nologin"), ("/etc/group", "etcd:x:991:")] {
        node.borrow(file);
        node.sh(&format!("echo '{entry}' >>{file}"));
    }
}

pub fn modes_are_tightened_put_back_and_given_back(cluster: &Cluster) {
    let nodes = ["cp1", "w1"].map(|name| cluster.node(name));
    cluster.install();
    add_etcd_user(&nodes[0]);
    nodes[0].borrow("/etc/kubernetes/pki/sa.key");
    nodes[0].sh("chown 7:7 /etc/kubernetes/pki/sa.key; chmod 640 /etc/kubernetes/pki/sa.key");
    let (found, pids) = (nodes.each_ref().map(modes), cluster.pids());
    assert_mentions(&open_controls(&nodes[0], "files"), &["1.1.19", "1.1.21", "4.1.1", "4.1.9"]);

    cluster.roll(&json!({"hardening": {"fileModes": "CIS"}}));
    assert_eq!(nodes.each_ref().map(|node| open_controls(node, "files")), ["", ""]);

    // As a package's upgrade would.
    nodes[1].sh(&format!("chmod 664 {CONFIG}"));
    cluster.kubeturn("inspect").says(3, &[CONFIG, "0664"]);
    cluster.annotate("retry", "1");
    until("the repair", || open_controls(&nodes[1], "files").is_empty());
    cluster.wait_until("Ready", "every node");

    cluster.roll(&json!({}));
    assert_eq!((nodes.each_ref().map(modes), cluster.pids()), (found, pids));
}

pub fn the_cis_example_leaves_no_control_open(cluster: &Cluster) {
    let open = |name: &str| open_controls(&cluster.node(name), "files flags");
    cluster.install();
    cluster.planes().iter().for_each(add_etcd_user);
    assert_mentions(&open("cp1"), &["1.2.1 ", "1.2.5", "1.2.15", "1.2.28", "4.1.9", "4.2.13"]);

    cluster.wait_healthy();
    let monitor = Monitor::start(cluster);
    cluster.roll(&merged(cluster, &[include_str!("../../../config/examples/cis-benchmark.yaml")]));
    monitor.finish();
    assert_eq!(["cp1", "cp2", "cp3", "w1"].map(open), ["", "", "", ""]);
    assert_in_effect(cluster);

    cluster.join("w2");
    cluster.wait_updated("5/5");
    assert_eq!(open("w2"), "");

    // It writes the manifests, the certificates and the kubelet's file anew.
    let (first, version) = (cluster.node("cp1"), format!("v{}", cluster.version()));
    first.sh("chmod 644 /usr/lib/systemd/system/kubelet.service 2>/dev/null || chmod 644 /etc/systemd/system/kubelet.service");
    cluster.lab(&["upgrade", "cp1", "apply", "--yes", &version]);
    until("the modes to come back", || cluster.status().is_some() && open("cp1").is_empty());
    cluster.wait_updated("5/5");
}

fn assert_in_effect(cluster: &Cluster) {
    let node = cluster.node("cp1");
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}, "spec": {"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]}});
    let refusal = |args: &[&str], input: &str| cluster.try_kubectl(args, input).unwrap_err();
    assert_mentions(&refusal(&["create", "-f", "-"], &service.to_string()), &["external IPs is denied"]);
    assert_mentions(&refusal(&["get", "--raw", "/debug/pprof/goroutine?debug=1"], ""), &["NotFound"]);
    let handshake =
        |cipher| node.try_sh(&format!("curl -sk --tls-max 1.2 --ciphers {cipher} https://127.0.0.1:6443/livez"));
    assert!(handshake("ECDHE-RSA-AES128-GCM-SHA256").is_ok() && handshake("ECDHE-RSA-CHACHA20-POLY1305").is_err());
}
