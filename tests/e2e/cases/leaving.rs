//! Upgrading, uninstalling and removing kubeturn.

use kubeturn_e2e::{Cluster, arg, assert_mentions, until, with};
use serde_json::{Value, json};

const AGENT: &str = "/opt/kubeturn/bin/kubeturn";
const JOURNAL: &str = "/var/lib/kubeturn/journal.json";

/// Keeps a node's change open until the test has stepped in.
fn slowly(spec: Value) -> Value {
    with(spec, json!({"rollout": {"minReady": "15s"}}))
}

fn uninstall(cluster: &Cluster) {
    cluster.lab(&["helm", "uninstall", "kubeturn", "-n", "kubeturn-system", "--wait"]);
    assert!(cluster.cordoned().is_empty());
    until("the pods to go", || cluster.pods("kubeturn-system", "").is_empty());
}

fn having(cluster: &Cluster, flag: &str) -> usize {
    cluster.planes().iter().filter(|node| node.runs("kube-scheduler", flag)).count()
}

fn set_ledger_format(cluster: &Cluster, old: u32, new: u32) {
    let ledger = cluster.kubectl(&["-n", "kube-system", "get", "configmap", "kubeturn-ledger", "-o", "json"]);
    let mut ledger: Value = serde_json::from_str(&ledger).expect("not JSON");
    let text = ledger["data"]["ledger.json"].as_str().expect("no ledger");
    let text = text.replace(&format!("\"format\":{old}"), &format!("\"format\":{new}"));
    ledger["data"]["ledger.json"] = text.into();
    ledger["metadata"]["resourceVersion"].take();
    cluster.try_kubectl(&["replace", "-f", "-"], &ledger.to_string()).expect("cannot replace the ledger");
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
    assert_eq!(having(cluster, "--v=2"), 1);
    assert!(cluster.planes().iter().all(|node| !node.sh(&format!("{AGENT} node status")).contains("Open change")));
    assert_eq!(cluster.status().unwrap().reason, "Uninstalled");
    let pids = cluster.pids();
    cluster.install();
    cluster.wait_until("Ready", "2/2");
    assert_eq!(cluster.pids().iter().filter(|now| pids.contains(now)).count(), 1);
    let history = cluster.wait_ready().whole["history"].take();

    // Another binary: the same program with a byte added.
    let pids = cluster.pids();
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
    assert_eq!((cluster.wait_until("Ready", "").whole["history"].take(), cluster.pids()), (history, pids.clone()));

    set_ledger_format(cluster, 1, 2);
    cluster.wait_until("Stalled", "it has format 2 and this kubeturn reads format 1");
    set_ledger_format(cluster, 2, 1);
    node.sh(&format!("cp {JOURNAL} /root; sed -i '0,/\"format\": 1/s//\"format\": 2/' {JOURNAL}"));
    cluster.apply(&slowly(json!({})));
    cluster.wait_until("Stalled", "journal.json: it has format 2");
    assert_eq!(cluster.pids(), pids);
    node.sh(&format!("cp /root/journal.json {JOURNAL}"));

    assert_mentions(
        &node.try_sh(&format!("{AGENT} node remove")).unwrap_err(),
        &["kube-scheduler, kubelet", "empty spec"],
    );
    cluster.annotate("retry", "again");
    cluster.wait_until("Reconciling", "restarting");
    cluster.kubectl(&["delete", "clusterconfig", "cluster", "--timeout=10s"]);
    until("the node to finish", || cluster.cordoned().is_empty());
    assert_eq!(having(cluster, "--v=2"), 1);
    cluster.roll(&json!({}));
    uninstall(cluster);
    assert_mentions(&cluster.kubectl(&["get", "clusterconfig"]), &["True"]);
    assert_mentions(&node.sh(&format!("{AGENT} node remove")), &["kubeturn-boot.service", AGENT]);
    assert_eq!((traces(), cluster.manifests()), (String::new(), manifests));
    cluster.kubectl(&["delete", "-f", "config/crd/kubeturn.yaml", "--timeout=60s"]);
    node.cut_power();
    until("the rebooted node", || node.runs("kube-scheduler", "--leader-elect=true"));
}
