//! A client that calls the `kubernetes` Service from a pod's network about ten times a second, with no retries.

use serde_json::json;

use crate::cluster::text;
use crate::{Cluster, Node, eventually, until};

const CALLS: &str = "/run/pod-client";

pub struct PodClient<'a>(Node<'a>);

impl<'a> PodClient<'a> {
    pub fn start(cluster: &'a Cluster, worker: &str) -> Self {
        Self::calling(cluster, worker, "curl -fsk --noproxy '*' --max-time 5 -o /dev/null https://$service/version")
    }

    /// As most pods do, it reads its CA once and its token again and again. It calls about three times a second.
    pub fn start_verifying(cluster: &'a Cluster, worker: &str) -> Self {
        let call = "sleep 0.2; curl -fs --noproxy '*' --max-time 5 -o /dev/null --cacert /run/pod-client.crt \
                    -H \"Authorization: Bearer $(cat $account/token)\" https://$service/api";
        Self::calling(cluster, worker, call)
    }

    fn calling(cluster: &'a Cluster, worker: &str, call: &str) -> Self {
        let node = cluster.node(worker);
        let container = json!({"name": "idle", "image": "lab.local/busybox:1", "command": ["sleep", "987654"]});
        let spec =
            json!({"nodeName": node.registered_name(), "containers": [container], "terminationGracePeriodSeconds": 1});
        cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client"}, "spec": spec}));
        let pid = eventually("the client's pod", || node.try_sh("pgrep -xf 'sleep 987654'").ok());
        let service = text(&cluster.get("/api/v1/namespaces/default/services/kubernetes")["spec"]["clusterIP"]);
        // The image has no client for TLS, so the node lends the pod its own.
        let account = format!("/proc/{}/root/var/run/secrets/kubernetes.io/serviceaccount", pid.trim());
        let start = format!("service={service} account={account}; cp $account/ca.crt /run/pod-client.crt");
        node.write("/run/pod-client.sh", &format!("{start}; while :; do {call}; echo $?; sleep 0.1; done >{CALLS}"));
        node.sh(&format!("rm -f {CALLS}"));
        node.serve("pod-client", &format!("nsenter --net --target {} sh /run/pod-client.sh", pid.trim()));
        until("its first call", || node.try_sh(&format!("test -s {CALLS}")).is_ok());
        Self(node)
    }

    /// How many calls failed, and how many there were.
    pub fn finish(self) -> (usize, usize) {
        let codes = self.0.sh(&format!("systemctl stop pod-client; cat {CALLS}"));
        self.0.cluster.kubectl_patiently(&["delete", "pod", "client", "--ignore-not-found"], "");
        let failures: Vec<_> = codes.lines().enumerate().filter(|(_, code)| *code != "0").take(20).collect();
        self.0.cluster.say(&format!("the pod's first failed calls, with curl's exit codes: {failures:?}"));
        (codes.lines().filter(|code| *code != "0").count(), codes.lines().count())
    }
}
