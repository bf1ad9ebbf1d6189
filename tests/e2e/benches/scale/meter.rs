//! Reads the controller's costs from outside: from the kernel, and from the API server's own counters.

use kubeturn_e2e::{Cluster, Node, eventually};
use serde_json::json;

const FIND: &str = "pgrep -f '^[^ ]*kubeturn controller'";
const MS_PER_TICK: f64 = 10.0;

/// The API server counts requests by flow schema, so the controller gets two of its own.
pub fn count_requests(cluster: &Cluster) {
    let account = json!({"namespace": "kubeturn-system", "name": "kubeturn-controller"});
    for (name, precedence, verbs) in [("reads", 700, json!(["get", "list", "watch"])), ("writes", 701, json!(["*"]))] {
        let rule = json!({
            "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
            "resourceRules": [{"verbs": verbs, "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"]}],
            "nonResourceRules": [{"verbs": verbs, "nonResourceURLs": ["*"]}],
        });
        cluster.create(&json!({
            "apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": {"name": name},
            "spec": {"matchingPrecedence": precedence, "priorityLevelConfiguration": {"name": "workload-low"}, "rules": [rule]},
        }));
    }
}

pub struct Meter<'a> {
    cluster: &'a Cluster,
    node: Node<'a>,
    pid: String,
}

fn number(word: Option<&str>) -> f64 {
    word.and_then(|word| word.parse().ok()).expect("not a number")
}

impl<'a> Meter<'a> {
    pub fn find(cluster: &'a Cluster) -> Self {
        let node = cluster.node(&cluster.controller_node());
        Self { cluster, pid: node.sh(FIND).trim().into(), node }
    }

    pub fn restart(self) -> Self {
        self.node.sh(&format!("kill {}", self.pid));
        let new = || self.node.try_sh(FIND).ok().map(|pid| pid.trim().to_owned()).filter(|pid| *pid != self.pid);
        Self { pid: eventually("a new controller", new), ..self }
    }

    /// Resident, with the pages of the program itself.
    pub fn peak_megabytes(&self) -> f64 {
        let line = self.node.sh(&format!("grep VmHWM /proc/{}/status", self.pid));
        number(line.split_whitespace().nth(1)) * 1024.0 / 1e6
    }

    pub fn cpu_ms(&self) -> f64 {
        let stat = self.node.sh(&format!("cat /proc/{}/stat", self.pid));
        [13, 14].into_iter().map(|field| number(stat.split(' ').nth(field)) * MS_PER_TICK).sum()
    }

    /// Each API server counts only its own, so all are asked.
    pub fn requests(&self, schema: &str) -> f64 {
        let read = |plane: &Node| {
            let server = format!("--server=https://{}:6443", plane.address());
            plane.sh(&format!("kubectl --kubeconfig /etc/kubernetes/admin.conf {server} get --raw /metrics"))
        };
        let metrics = self.cluster.planes().iter().map(read).collect::<Vec<_>>().join("\n");
        let name = format!("apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{schema}\"");
        metrics.lines().filter(|line| line.starts_with(&name)).map(|line| number(line.rsplit(' ').next())).sum()
    }
}
