//! etcd's emergencies: a database that is full, and one that has been restored.

use kubeturn_e2e::{Cluster, Node, arg, assert_mentions, until};

const ETCD: &str = "/opt/kubeturn/bin/kubeturn node etcd";

pub fn a_full_etcd_is_cleared_and_a_restored_one_stops_kubeturn(cluster: &Cluster) {
    let node = cluster.node("cp1");
    node.add_flag_by_hand("etcd", "--quota-backend-bytes=33554432");
    until("the quota", || node.runs("etcd", "--quota-backend-bytes=33554432"));
    cluster.wait_healthy();
    cluster.install();
    cluster.roll(&arg("scheduler", "v", "1"));
    assert_mentions(&node.sh(ETCD), &["cp1", "leader", "Alarms: none"]);
    assert_mentions(&node.sh(&format!("{ETCD} --clear-nospace")), &["nothing was done"]);

    node.sh("head -c 700000 /dev/urandom | base64 >/root/large");
    until("etcd to be full", || node.etcdctl("put filler </root/large 2>&1 || true").contains("space exceeded"));
    assert!(cluster.try_kubectl(&["create", "configmap", "refused"], "").is_err());
    assert_mentions(&node.sh(ETCD), &["Alarms: NOSPACE", "--clear-nospace"]);
    assert_mentions(&node.sh(&format!("{ETCD} --clear-nospace")), &["defragmented cp1", "takes writes again"]);
    cluster.kubectl_patiently(&["create", "configmap", "taken"], "");

    node.etcdctl("snapshot save /root/before.db");
    cluster.roll(&arg("scheduler", "v", "2"));
    restore(&node);
    let stalled = cluster.wait_until("Stalled", "LedgerBehind");
    assert_mentions(&stalled.message, &["cp1", "restored", "kubeturn.dev/retry"]);
    // The spec is the old one again, and even a new one waits.
    assert_eq!(cluster.stall(&arg("scheduler", "v", "3")).reason, "LedgerBehind");
    assert!(node.runs("kube-scheduler", "--v=2"));
    cluster.kubeturn("retry").says(0, &[]);
    cluster.wait_past("Stalled");
    cluster.wait_ready();
    assert!(node.runs("kube-scheduler", "--v=3"));
}

/// As etcd's manual says.
fn restore(node: &Node) {
    let peer = format!("https://{}:2380", node.address());
    node.sh("mkdir /root/parked; mv /etc/kubernetes/manifests/* /root/parked");
    until("the control plane to stop", || node.try_sh("pgrep -f '^(etcd|kube-apiserver) '").is_err());
    node.sh(&format!(
        "rm -r /var/lib/etcd/*
         etcdutl snapshot restore /root/before.db --data-dir /var/lib/etcd --name cp1 --initial-cluster cp1={peer} \
           --initial-advertise-peer-urls {peer} --bump-revision 1000000 --mark-compacted
         mv /root/parked/* /etc/kubernetes/manifests; systemctl restart kubelet"
    ));
}
