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

    workload::deploy(cluster, 1, 1);
    cluster.apply(&spec);
    blocked_by(&["pod default/workload-", "workload-budget"]);
    assert!(cluster.cordoned().is_empty(), "the dry run comes before the cordon");

    // Each eviction passes alone, but the first one's replacement has nowhere to go.
    cluster.kubectl(&["delete", "clusterconfig", "cluster"]);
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

    cluster.roll(&with(spec, json!({"rollout": {"drain": {"force": true, "deleteEmptyDirData": true}}})));
    assert!(cluster.node("cp1").runs("kube-scheduler", "--v=1"));
    assert_mentions(&cluster.try_kubectl(&["get", "pod", "bare"], "").unwrap_err(), &["not found"]);
    assert!(cluster.cordoned().is_empty());
}
