//! Nodes that exist only in the API, and agents that only answer.

use std::collections::BTreeSet;

use kubeturn_e2e::{Cluster, Proxy, until};
use serde_json::{Value, json};

const JOBS: &str = "/apis/batch/v1/namespaces/kubeturn-system/jobs";

/// With the labels and the list of images that make a real Node large.
fn node(number: u32) -> Value {
    let name = format!("stand-in-{number:04}");
    let mut labels = json!({
        "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "kubernetes.io/hostname": name,
        "beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "general-purpose-8", "topology.kubernetes.io/region": "region-1",
        "topology.kubernetes.io/zone": format!("zone-{}", number % 3),
    });
    labels["size"] = if number.is_multiple_of(4) { "large" } else { "small" }.into();
    let image = |n| json!({"names": [format!("registry.example/team/app-{n}@sha256:{n:064}"), format!("registry.example/team/app-{n}:v1")], "sizeBytes": 1 << 27});
    json!({
        "metadata": {"name": name, "labels": labels},
        "status": {
            "addresses": [
                {"type": "InternalIP", "address": format!("10.1.{}.{}", number / 250, number % 250)},
                {"type": "Hostname", "address": name},
            ],
            "conditions": [{"type": "Ready", "status": "True"}],
            "images": (0..25).map(image).collect::<Vec<_>>(),
            "nodeInfo": {"kubeletVersion": "v1.34.3"},
        },
    })
}

/// What a worker lists.
fn certificates() -> Value {
    let entry = |name, kind, key_id| {
        let (start, end) = ("2020-01-01T00:00:00Z", "2120-01-01T00:00:00Z");
        json!({"name": name, "kind": kind, "notBefore": start, "notAfter": end, "issuer": "kubernetes", "keyId": key_id})
    };
    json!([
        entry("ca", "Authority", "0123456789abcdef"),
        entry("kubelet.conf", "Kubelet", ""),
        entry("kubelet-server", "SelfSigned", ""),
    ])
}

pub fn add_nodes(cluster: &Cluster, count: u32) {
    // They would mark these nodes as down, and make pods for them.
    let plane = cluster.node("cp1");
    plane.sh("cd /etc/kubernetes/manifests; rm kube-controller-manager.yaml kube-scheduler.yaml");
    until("the controller manager to stop", || plane.try_sh("pgrep kube-controller").is_err());
    let api = cluster.proxy();
    for number in 0..count {
        api.send("POST", "/api/v1/nodes", &node(number)).expect("cannot create a Node");
    }
}

pub struct Agents {
    api: Proxy,
    answered: BTreeSet<u64>,
    changed: BTreeSet<String>,
}

impl Agents {
    pub fn new(cluster: &Cluster) -> Self {
        Self { api: cluster.proxy(), answered: BTreeSet::new(), changed: BTreeSet::new() }
    }

    pub fn jobs(&self) -> Vec<Value> {
        self.api.json(JOBS).and_then(|list| list["items"].as_array().cloned()).expect("cannot list the Jobs")
    }

    pub fn workers_changed(&self) -> usize {
        self.changed.len()
    }

    pub fn answer(&mut self) {
        for job in self.jobs() {
            let order = job["spec"]["template"]["metadata"]["annotations"]["kubeturn.dev/order"].as_str();
            let order: Value = order.and_then(|json| serde_json::from_str(json).ok()).expect("a Job has no order");
            let (node, attempt) = order["node"].as_str().zip(order["attempt"].as_u64()).expect("a bad order");
            if !self.answered.insert(attempt) {
                continue;
            }
            let mut report = json!({"attempt": attempt, "outcome": "Succeeded", "message": "stand-in"});
            if order["worker"].is_null() {
                report["etcd"] = json!({"members": []});
            } else if order["task"] == "Apply" {
                assert!(self.changed.insert(node.into()), "{node} was changed twice");
                report["confirmed"] =
                    json!({"nodeUid": order["nodeUid"], "revision": order["revision"], "kubelet": order["worker"]});
            }
            if order["task"] == "Inspect" && !order["worker"].is_null() {
                let state =
                    self.api.json(&format!("/apis/kubeturn.dev/v1alpha1/nodestates/{node}")).expect("no NodeState");
                report["confirmed"] = state["status"]["report"]["confirmed"].clone();
                report["findings"] = json!({});
            }
            let state = format!("/apis/kubeturn.dev/v1alpha1/nodestates/{node}/status");
            let mut status = json!({"report": report});
            if !order["worker"].is_null() {
                status["certificates"] = certificates();
            }
            self.api.send("PATCH", &state, &json!({"status": status})).expect("cannot report");
            // The controller manager would expire a control-plane node's Job. A worker's is kubeturn's to delete.
            if order["worker"].is_null() {
                let path = format!("{JOBS}/{}", job["metadata"]["name"].as_str().unwrap_or_default());
                self.api.send("DELETE", &path, &json!({"propagationPolicy": "Background"}));
            }
        }
    }
}
