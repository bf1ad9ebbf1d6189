use kubeturn_e2e::{Cluster, arg, assert_mentions, until, with};
use serde_json::json;

use crate::workload;

pub fn a_blocked_drain_names_its_obstacle_and_tries_again(cluster: &Cluster) {
    cluster.use_real_defaults();
    cluster.install();
    let spec = arg("scheduler", "v", "1");
    let blocked_by = |parts: &[&str]| {
        cluster.wait_for("a blocked drain", |status| {
            status.reason == "DrainBlocked" && parts.iter().all(|part| status.message.contains(part))
        })
    };

    // Each eviction passes alone, but the first one's replacement has nowhere to go.
    workload::deploy(cluster, 2, 1);
    cluster.apply(&with(spec.clone(), json!({"rollout": {"drain": {"timeout": "15s"}}})));
    until("the cordon", || cluster.cordoned() == ["cp1"]);
    blocked_by(&["pod default/workload-", "workload-budget", "will try again"]);
    assert!(cluster.cordoned().is_empty());

    let bare = with(workload::pod(), json!({"volumes": [{"name": "scratch", "emptyDir": {}}]}));
    cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}, "spec": bare}));
    cluster.kubectl(&["wait", "--for=condition=Ready", "pod/bare", "--timeout=5m"]);
    cluster.kubectl(&["delete", "deployment/workload", "pdb/workload-budget"]);
    blocked_by(&["pod default/bare", "rollout.drain.force"]);
    cluster.apply(&with(spec.clone(), json!({"rollout": {"drain": {"force": true}}})));
    blocked_by(&["pod default/bare", "rollout.drain.deleteEmptyDirData"]);
    assert!(!cluster.node("cp1").runs("kube-scheduler", "--v=1"));

    hang_evictions(cluster);
    cluster.apply(&with(spec, json!({"rollout": {"drain": {"force": true, "deleteEmptyDirData": true}}})));
    blocked_by(&["an admission webhook hangs"]);
    cluster.kubectl(&["delete", "validatingwebhookconfiguration", "hanging"]);
    cluster.wait_ready();
    assert!(cluster.node("cp1").runs("kube-scheduler", "--v=1"));
    assert_mentions(&cluster.try_kubectl(&["get", "pod", "bare"], "").unwrap_err(), &["not found"]);
    assert!(cluster.cordoned().is_empty());
}

/// As with Longhorn, whose budget goes only once the node is cordoned and its other pods have left.
pub fn a_budget_that_waits_for_the_cordon_is_waited_for(cluster: &Cluster) {
    cluster.install();
    workload::deploy(cluster, 1, 1);
    cluster.apply(&with(arg("scheduler", "v", "2"), json!({"rollout": {"controlPlane": {"drain": "Always"}}})));
    until("the cordon", || cluster.cordoned() == ["cp1"]);
    cluster
        .wait_for("the budget", |status| status.reason == "DrainBlocked" && status.message.contains("workload-budget"));
    cluster.kubectl(&["delete", "pdb/workload-budget"]);
    cluster.wait_ready();
    assert!(cluster.node("cp1").runs("kube-scheduler", "--v=2"));
    assert!(cluster.cordoned().is_empty());
}

/// Sends every eviction to a webhook on cp1 that takes connections and never answers.
fn hang_evictions(cluster: &Cluster) {
    let node = cluster.node("cp1");
    node.occupy(9444);
    until("the listener", || node.try_sh("grep -q '0100007F:24E4 00000000:0000 0A' /proc/net/tcp").is_ok());
    node.sh("systemctl kill --signal=STOP occupy-9444");
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]});
    cluster.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "hanging"},
        "webhooks": [{
            "name": "hanging.example.com",
            "clientConfig": {"url": "https://127.0.0.1:9444"},
            "rules": [rule],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }],
    }));
    // The API server takes a moment to load it.
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "bare"}}).to_string();
    let path = "/api/v1/namespaces/default/pods/bare/eviction?dryRun=All";
    until("the webhook", || cluster.try_kubectl(&["create", "--raw", path, "-f", "-"], &eviction).is_err());
}
