//! Pods for a drain to deal with.

use kubeturn_e2e::Cluster;
use serde_json::{Value, json};

/// Runs only on control-plane nodes.
pub fn pod() -> Value {
    json!({
        "containers": [{"name": "idle", "image": "lab.local/busybox:1"}],
        "nodeSelector": {"node-role.kubernetes.io/control-plane": ""},
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
        "topologySpreadConstraints": [{
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {"app": "workload"}},
        }],
    })
}

pub fn deploy(cluster: &Cluster, replicas: u32, min_available: u32) {
    let labels = json!({"app": "workload"});
    cluster.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "workload"},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod()}},
    }));
    cluster.create(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "workload-budget"},
        "spec": {"minAvailable": min_available, "selector": {"matchLabels": labels}},
    }));
    cluster.kubectl(&["rollout", "status", "deployment/workload", "--timeout=5m"]);
}

pub fn uids(cluster: &Cluster, namespace: &str, labels: &str) -> Vec<Value> {
    cluster.pods(namespace, labels).iter().map(|pod| pod["metadata"]["uid"].clone()).collect()
}
