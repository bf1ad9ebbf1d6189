//! Replacing CAs, the service-account key and the endpoint. This has what those tests share.

pub mod authority;
pub mod endpoint;
pub mod keys;

use kubeturn_e2e::{Cluster, Monitor, PodClient, Status, until};

/// A client outside and a pod, neither of which reads its CA again.
struct Clients<'a> {
    outside: Monitor<'a>,
    pod: PodClient<'a>,
}

impl<'a> Clients<'a> {
    fn start(cluster: &'a Cluster) -> Self {
        Self { pod: PodClient::start_verifying(cluster, "w1"), outside: Monitor::start(cluster) }
    }

    #[track_caller]
    fn had_no_failure(self) {
        let (failed, calls) = self.pod.finish();
        self.outside.finish();
        assert!(failed == 0 && calls > 0, "{failed} of the pod's {calls} calls failed");
    }
}

#[track_caller]
fn await_approval(cluster: &Cluster, field: &str) -> Status {
    cluster.wait_for("a wait for approval", |status| {
        let current = &status.whole["rotation"]["current"];
        status.reason == "AwaitingApproval" && current["field"] == field && current["approval"].is_string()
    })
}

/// Returns once the wait is over.
#[track_caller]
fn approve(cluster: &Cluster) {
    cluster.kubeturn("approve").says(0, &["Approved the next phase"]);
    until("the approval to count", || cluster.status().is_some_and(|status| status.reason != "AwaitingApproval"));
}

#[track_caller]
fn update_kubeconfig(cluster: &Cluster, words: &[&str]) {
    cluster.kubeturn("kubeconfig").says(0, words);
    cluster.reconnect();
}

/// All at once, so that no node can lean on a connection from before.
fn reboot(cluster: &Cluster, nodes: &[&str]) {
    for name in nodes {
        cluster.lab(&["halt", name]);
    }
    let since = cluster.lab(&["run", "date", "-u", "+%FT%T"]);
    for name in nodes {
        cluster.lab(&["boot", name]);
    }
    for name in nodes {
        let node = cluster.node(name).registered_name();
        let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}");
        until("a fresh Lease", || cluster.get(&lease)["spec"]["renewTime"].as_str() > Some(since.trim()));
        let logs = format!("/api/v1/nodes/{node}/proxy/healthz");
        until("the API server to reach the kubelet", || cluster.try_text(&logs).is_some());
    }
    cluster.wait_healthy();
}

fn join(cluster: &Cluster, nodes: &[&str], summary: &str) {
    for name in nodes {
        cluster.join(name);
    }
    cluster.wait_healthy();
    cluster.wait_updated(summary);
}

/// Neither the API nor a worker nor a log has a private key, and no node has kept a spare.
fn no_key_is_left(cluster: &Cluster) {
    let mut seen = cluster.kubectl(&["get", "nodestates,clusterconfig", "-o", "json"]);
    seen += &cluster.kubectl(&["-n", "kube-system", "get", "configmap", "kubeturn-ledger", "-o", "json"]);
    seen += &cluster.kubeturn_logs();
    assert!(!seen.contains("PRIVATE KEY"));
    for node in cluster.planes().into_iter().chain([cluster.node("w1")]) {
        node.sh("! journalctl -u 'kubeturn*' | grep -q 'PRIVATE KEY' && ! grep -rl 'PRIVATE KEY' /var/lib/kubeturn --exclude-dir=snapshots");
    }
    for node in cluster.planes() {
        node.sh(&format!("test ! -e {}/kubeturn-rotation", kubeturn_e2e::pki()));
    }
    cluster.node("w1").sh("! ls /etc/kubernetes/pki/*.key");
}
