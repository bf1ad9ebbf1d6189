//! The labels and placement that kubeadm 1.31 to 1.34 gives the pods of kube-proxy and CoreDNS.

use kubeturn_core::addons::Addon;
use serde_json::{Value, json};

pub fn pod_template(addon: Addon) -> Value {
    let linux = json!({"kubernetes.io/os": "linux"});
    if addon == Addon::KubeProxy {
        let spec = json!({
            "nodeSelector": linux,
            "priorityClassName": "system-node-critical",
            "tolerations": [{"operator": "Exists"}],
        });
        return json!({"metadata": {"labels": {"k8s-app": "kube-proxy"}}, "spec": spec});
    }
    let others = json!({"matchExpressions": [{"key": "k8s-app", "operator": "In", "values": ["kube-dns"]}]});
    let apart =
        json!({"weight": 100, "podAffinityTerm": {"labelSelector": others, "topologyKey": "kubernetes.io/hostname"}});
    let spec = json!({
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "nodeSelector": linux,
        "priorityClassName": "system-cluster-critical",
        "tolerations": [
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
            {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"},
        ],
    });
    json!({"metadata": {"labels": {"k8s-app": "kube-dns"}}, "spec": spec})
}
