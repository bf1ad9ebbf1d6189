//! Pods for a drain to deal with, and pods that show what a worker can run.

use kubeturn_e2e::{Cluster, eventually, with};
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

/// Makes a pod on `w1` that pulls its image. Returns `Running`, or else why its container cannot start.
pub fn start_on_worker(cluster: &Cluster, name: &str, image: &str, more: Value) -> String {
    let spec = json!({
        "nodeName": cluster.node("w1").registered_name(), "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "idle", "image": image}],
    });
    cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": with(spec, more)}));
    eventually(name, || {
        let pod = cluster.try_get(&format!("/api/v1/namespaces/default/pods/{name}"))?;
        let state = &pod["status"]["containerStatuses"][0]["state"];
        let failure = state["waiting"]["message"].as_str().filter(|why| !why.starts_with("Back-off"));
        let failure = failure.or(state["waiting"]["reason"].as_str().filter(|why| *why == "ImagePullBackOff"));
        state.get("running").map(|_| "Running").or(failure).map(String::from)
    })
}
