//! Upgrading, uninstalling and removing kubeturn.

use kubeturn_e2e::{Cluster, arg, assert_mentions, until, with};
use serde_json::{Value, json};

const AGENT: &str = "/opt/kubeturn/bin/kubeturn";

/// Keeps a node's change open until the test has stepped in.
fn slowly(spec: Value) -> Value {
    with(spec, json!({"rollout": {"minReady": "15s"}}))
}

fn uninstall(cluster: &Cluster) {
    cluster.lab(&["helm", "uninstall", "kubeturn", "-n", "kubeturn-system", "--wait"]);
    assert!(cluster.cordoned().is_empty());
    until("the pods to go", || cluster.pods("kubeturn-system", "").is_empty());
}

fn max_pods(cluster: &Cluster) -> [Value; 2] {
    ["cp1", "w1"].map(|node| cluster.kubelet_config(node)["maxPods"].take())
}

pub fn kubeturn_can_go_at_any_time_come_back_and_leave_no_trace(cluster: &Cluster) {
    let (node, manifests) = (cluster.node("cp1"), cluster.manifests());
    let traces = || {
        node.sh("find /etc /opt /run /var/lib/kubelet /var/lib/kubeturn -xdev -name '*kubeturn*' 2>/dev/null || true")
    };
    cluster.install();

    cluster.apply(&slowly(with(arg("scheduler", "v", "2"), json!({"kubelet": {"config": {"maxPods": 150}}}))));
    cluster.wait_for("a restart", |status| status.message.contains("restarting"));
    uninstall(cluster);
    assert!(node.runs("kube-scheduler", "--v=2"));
    assert_eq!(max_pods(cluster), [150, 110]);
    assert!(!node.sh(&format!("{AGENT} node status")).contains("Open change"));
    assert_mentions(&cluster.kubeadm_config(), &["value: \"2\""]);
    assert_eq!(cluster.status().unwrap().reason, "Uninstalled");
    let pids = cluster.pids();
    cluster.install();
    cluster.wait_until("Ready", "2/2");
    assert_eq!((cluster.pids(), max_pods(cluster)), (pids.clone(), [json!(150), json!(150)]));
    crate::drift::a_workers_restart_a_plan_and_a_retry_each_bring_an_inspection(cluster);
    crate::kubelet::the_only_workers_pods_are_not_ended_unasked(cluster);
    let history = cluster.wait_ready().whole["history"].take();

    // Another binary: the same program with a byte added.
    let next = std::env::temp_dir().join(format!("{}-{}", cluster.name(), std::process::id()));
    let build = format!(
        "mkdir {0}; (cat target/dist/kubeturn; echo) >{0}/kubeturn; tests/lab/lab load lab.local/kubeturn:next {0}/kubeturn; rm -r {0}",
        next.display()
    );
    cluster.lab(&["run", "sh", "-ec", &build]);
    cluster.lab(&[
        "helm",
        "upgrade",
        "kubeturn",
        "charts/kubeturn",
        "-n",
        "kubeturn-system",
        "--reuse-values",
        "--set",
        "image.tag=next",
        "--wait",
    ]);
    let agent = node.sh(&format!("cksum {AGENT}"));
    cluster.annotate("retry", "inspect");
    until("the new agent", || node.sh(&format!("cksum {AGENT}")) != agent);
    assert_eq!((cluster.wait_until("Ready", "").whole["history"].take(), cluster.pids()), (history, pids));

    assert_mentions(
        &node.try_sh(&format!("{AGENT} node remove")).unwrap_err(),
        &["kube-scheduler, kubelet", "empty spec"],
    );
    cluster.apply(&slowly(json!({})));
    cluster.wait_for("a restart", |status| status.message.contains("restarting"));
    cluster.kubectl(&["delete", "clusterconfig", "cluster", "--timeout=10s"]);
    until("the node to finish", || cluster.cordoned().is_empty());
    assert_eq!(max_pods(cluster), [110, 150]);
    assert!(!cluster.kubeadm_config().contains("value: \"2\""), "kubeadm-config has a flag that no node runs");
    cluster.roll(&json!({}));
    uninstall(cluster);
    assert_mentions(&cluster.kubectl(&["get", "clusterconfig"]), &["True"]);
    assert_mentions(&node.sh(&format!("{AGENT} node remove")), &["kubeturn-boot.service", AGENT]);
    assert_eq!((traces(), cluster.manifests()), (String::new(), manifests));
    cluster.kubectl(&["delete", "-f", "config/crd/kubeturn.yaml", "--timeout=60s"]);
    node.cut_power();
    until("the rebooted node", || node.runs("kube-scheduler", "--leader-elect=true"));
    cluster.wait_healthy();
}
