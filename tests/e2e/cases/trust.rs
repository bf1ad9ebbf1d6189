use kubeturn_e2e::{Cluster, assert_mentions, with};
use serde_json::json;

use crate::workload;

pub fn an_agent_can_write_its_own_record_and_nothing_else(cluster: &Cluster) {
    cluster.install_with_kustomize();
    cluster.roll(&json!({}));
    let ledger = "/api/v1/namespaces/kube-system/configmaps/kubeturn-ledger";
    cluster.get(ledger);
    cluster.kubectl(&["-n", "kubeturn-system", "create", "secret", "generic", "private"]);

    // The token that the kubelet gives an agent pod on cp1.
    let pod = with(workload::pod(), json!({"serviceAccountName": "kubeturn-agent", "nodeName": "cp1"}));
    cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "agent", "namespace": "kubeturn-system"}, "spec": pod}));
    let mint = |bound: &[&str]| {
        cluster.kubectl(&[&["-n", "kubeturn-system", "create", "token", "kubeturn-agent"], bound].concat())
    };
    let (token, unbound) = (mint(&["--bound-object-kind=Pod", "--bound-object-name=agent"]), mint(&[]));
    let send = |token: &str, args: &[&str], input: &str| {
        let server = [
            "--kubeconfig=/dev/null",
            "--server=https://10.77.0.1:6443",
            "--insecure-skip-tls-verify",
            "--token",
            token.trim(),
        ];
        cluster.try_kubectl(&[&server, args].concat(), input)
    };
    // Stopped, since it would remove the record of a node that does not exist.
    cluster.kubectl(&["-n", "kubeturn-system", "delete", "deployment", "kubeturn", "--cascade=foreground"]);
    cluster.create(
        &json!({"apiVersion": "kubeturn.dev/v1alpha1", "kind": "NodeState", "metadata": {"name": "other"}, "spec": {}}),
    );
    let report = |token: &str, node: &str| {
        let path = format!("/apis/kubeturn.dev/v1alpha1/nodestates/{node}");
        let state = with(cluster.get(&path), json!({"status": {"report": {"attempt": 1, "outcome": "Succeeded"}}}));
        send(token, &["replace", "--validate=false", "--raw", &format!("{path}/status"), "-f", "-"], &state.to_string())
    };

    report(&token, "cp1").unwrap();
    assert_mentions(&report(&token, "other").unwrap_err(), &["only the NodeState of its own node"]);
    assert_mentions(&report(&unbound, "cp1").unwrap_err(), &["only the NodeState of its own node"]);

    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "agent"}}).to_string();
    let node = with(cluster.get("/api/v1/nodes/cp1"), json!({"spec": {"unschedulable": true}})).to_string();
    let forbidden: [(&[&str], &str); 7] = [
        (&["get", "--raw", "/api/v1/namespaces/kubeturn-system/secrets/private"], ""),
        (&["get", "--raw", "/api/v1/secrets"], ""),
        (&["replace", "--validate=false", "--raw", "/api/v1/nodes/cp1", "-f", "-"], &node),
        (&["create", "--raw", "/api/v1/namespaces/kubeturn-system/pods/agent/eviction", "-f", "-"], &eviction),
        (&["replace", "--validate=false", "--raw", ledger, "-f", "-"], &cluster.get(ledger).to_string()),
        (&["delete", "nodestate", "cp1"], ""),
        (&["delete", "clusterconfig", "cluster"], ""),
    ];
    for (args, input) in forbidden {
        assert_mentions(&send(&token, args, input).expect_err(&args.join(" ")), &["Forbidden"]);
    }
    assert_mentions(&send(&token, &["auth", "can-i", "patch", "nodes"], "").unwrap_err(), &["no"]);
    let controller = "--as=system:serviceaccount:kubeturn-system:kubeturn-controller";
    assert_mentions(
        &cluster.try_kubectl(&["auth", "can-i", "get", "secrets", "-n", "kube-system", controller], "").unwrap_err(),
        &["no"],
    );
    cluster.kubectl(&["delete", "--ignore-not-found", "-k", "config/default"]);
}
