//! Good on two nodes and bad on the third.

use kubeturn_e2e::{Cluster, Monitor, Node, arg, assert_mentions, eventually, with};
use serde_json::json;

use super::{Case, on_port};

/// Case `n` listens on port 9100 + `n`.
pub fn cases() -> Vec<Case> {
    vec![
        (
            arg("etcd.local", "listen-metrics-urls", "http://127.0.0.1:2381,http://127.0.0.1:9100"),
            &["etcd exited", "address already in use"],
        ),
        (
            on_port("controllerManager", "kube-controller-manager", 9101),
            &["kube-controller-manager exited", "address already in use"],
        ),
        (
            with(on_port("scheduler", "kube-scheduler", 9102), json!({"rollout": {"onFailure": "Halt"}})),
            &["kube-scheduler exited", "Halt"],
        ),
    ]
}

#[test]
#[ignore = "boots a cluster"]
fn a_failure_on_the_third_node_puts_the_first_two_back() {
    let cluster = Cluster::up("later", 3, 0);
    cluster.install();
    let (manifests, stored) = (cluster.manifests(), cluster.kubeadm_config());
    let quick = json!({"rollout": {"minReady": "3s"}});

    for ((spec, cause), port) in cases().into_iter().zip(9100..) {
        let monitor = Monitor::start(&cluster);
        let spec = with(spec, quick.clone());
        cluster.apply(&spec);
        // Whichever is left once two have the change, which is before kubeturn turns to it.
        let is_changed = |node: &Node| node.manifests().contains(&port.to_string());
        let last = eventually("two changed nodes", || {
            assert!(cluster.status().is_none_or(|status| status.state == "Reconciling"));
            let mut unchanged: Vec<_> = cluster.planes().into_iter().filter(|node| !is_changed(node)).collect();
            unchanged.pop().filter(|_| unchanged.is_empty())
        });
        last.occupy(port);

        let mut status = cluster.wait_stalled();
        assert_mentions(&status.message, &[cause, &[&format!("{}: ", last.name)]].concat());
        if spec["rollout"]["onFailure"] == "Halt" {
            assert_eq!(cluster.planes().iter().filter(|node| is_changed(node)).count(), 2);
            assert!(!is_changed(&last));
            status = cluster.stall(&with(spec, json!({"rollout": {"onFailure": "RollBack"}})));
        }
        assert_eq!(status.reason, "RolledBack");
        assert_eq!(cluster.manifests(), manifests);
        assert!(cluster.cordoned().is_empty());
        let record = monitor.finish();
        assert_eq!(record.order.len(), 5, "three changes and two undos: {:?}", record.order);
        assert_eq!(record.kubeadm_configs, [stored.clone()].into());
        cluster.wait_healthy();
    }
}
