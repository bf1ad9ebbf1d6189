//! A client that calls the `kubernetes` Service from a pod's network about ten times a second, with no retries.

use serde_json::json;

use crate::cluster::text;
use crate::{Cluster, Node, eventually, until};

const CALLS: &str = "/run/pod-client";

pub struct PodClient<'a>(Node<'a>);

impl<'a> PodClient<'a> {
    pub fn start(cluster: &'a Cluster, worker: &str) -> Self {
        let node = cluster.node(worker);
        let container = json!({"name": "idle", "image": "lab.local/busybox:1", "command": ["sleep", "987654"]});
        let spec =
            json!({"nodeName": node.registered_name(), "containers": [container], "terminationGracePeriodSeconds": 1});
        cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client"}, "spec": spec}));
        let pid = eventually("the client's pod", || node.try_sh("pgrep -xf 'sleep 987654'").ok());
        let service = text(&cluster.get("/api/v1/namespaces/default/services/kubernetes")["spec"]["clusterIP"]);
        // The image has no client for TLS, so the node lends the pod its own.
        let call = format!("curl -fsk --noproxy '*' --max-time 5 -o /dev/null https://{service}/version");
        node.write("/run/pod-client.sh", &format!("while :; do {call}; echo $?; sleep 0.1; done >{CALLS}"));
        node.sh(&format!("rm -f {CALLS}"));
        node.serve("pod-client", &format!("nsenter --net --target {} sh /run/pod-client.sh", pid.trim()));
        until("its first call", || node.try_sh(&format!("test -s {CALLS}")).is_ok());
        Self(node)
    }

    /// How many calls failed, and how many there were.
    pub fn finish(self) -> (usize, usize) {
        let codes = self.0.sh(&format!("systemctl stop pod-client; cat {CALLS}"));
        (codes.lines().filter(|code| *code != "0").count(), codes.lines().count())
    }
}
