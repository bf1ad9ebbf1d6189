//! Good on two nodes and bad on the third.

use kubeturn_e2e::{Cluster, Monitor, Node, arg, assert_mentions, eventually, with};
use serde_json::json;

use super::{Case, container};

const PORT: u16 = 9100;

pub fn cases() -> Vec<Case> {
    let flag = arg("etcd.local", "listen-metrics-urls", &format!("http://127.0.0.1:2381,http://127.0.0.1:{PORT}"));
    let patch = container("etcd.local", "etcd", json!({"resources": {"requests": {"memory": "101Mi"}}}));
    vec![(with(flag, patch), &["etcd exited", "address already in use"])]
}

pub fn a_failure_on_the_third_node_puts_the_first_two_back(cluster: &Cluster) {
    cluster.install();
    let (manifests, stored) = (cluster.manifests(), cluster.kubeadm_config());

    for (spec, cause) in cases() {
        let monitor = Monitor::start(cluster);
        cluster.apply(&spec);
        // Whichever is left once two have the change, which is before kubeturn turns to it.
        let is_changed =
            |node: &Node| node.try_sh(&format!("grep -q :{PORT} /etc/kubernetes/manifests/etcd.yaml")).is_ok();
        let last = eventually("two changed nodes", || {
            assert!(cluster.status().is_none_or(|status| status.state == "Reconciling"));
            let mut unchanged: Vec<_> = cluster.planes().into_iter().filter(|node| !is_changed(node)).collect();
            unchanged.pop().filter(|_| unchanged.is_empty())
        });
        last.occupy(PORT);

        let status = cluster.wait_stalled();
        assert_mentions(&status.message, &[cause, &[&format!("{}: ", last.name)]].concat());
        assert_eq!(status.reason, "RolledBack");
        assert_eq!(cluster.manifests(), manifests);
        assert!(cluster.cordoned().is_empty());
        let record = monitor.finish();
        assert_eq!(record.order.len(), 5, "three changes and two undos: {:?}", record.order);
        assert_eq!(record.kubeadm_configs, [stored.clone()].into());
        cluster.wait_healthy();
    }

    let anothers_address = arg("etcd.local", "listen-metrics-urls", "http://127.0.0.1:2381,http://10.77.0.12:2381");
    let first = json!({"name": "first", "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": "cp1"}}});
    let status = cluster.stall(&json!({"overrides": [with(first, anothers_address)]}));
    assert_mentions(&status.message, &["cp1: ", "cannot assign requested address"]);
}
