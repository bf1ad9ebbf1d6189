//! What the proofs of a rehearsal create on its throw-away API server.

use serde_json::{Value, json};

/// Of the namespace, the Node and the pods' account.
pub const NAME: &str = "kubeturn-proof";
pub const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
pub const JOIN_TOKEN: &str = "abcdef.0123456789abcdef";

pub fn named(name: &str, mut object: Value) -> Value {
    object["metadata"]["name"] = name.into();
    object
}

/// The label keeps any default Pod Security level from having a say.
pub fn namespace(name: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "privileged"}}})
}

pub fn node() -> Value {
    let room = json!({"cpu": "64", "memory": "256Gi", "pods": "110"});
    let now = jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now});
    json!({
        "metadata": {"name": NAME, "labels": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": NAME}},
        "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
    })
}

/// No kubelet will run it.
pub fn pod(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {"proof": name}},
        "spec": {
            "serviceAccountName": NAME,
            "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "it", "image": "proof.invalid/it:1"}],
        },
    })
}

/// A Deployment, DaemonSet or StatefulSet.
pub fn workload(name: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"proof": name}}, "serviceName": name, "template": pod(name)});
    named(name, json!({"spec": spec}))
}

pub fn job(name: &str) -> Value {
    let mut template = pod(name);
    template["spec"]["restartPolicy"] = "Never".into();
    named(name, json!({"spec": {"template": template}}))
}

/// With an address of each family, since the Service may get either.
pub fn running_status() -> Value {
    let addresses = json!([{"ip": "192.0.2.1"}, {"ip": "2001:db8::1"}]);
    let ready = json!({"type": "Ready", "status": "True"});
    json!({"status": {"phase": "Running", "podIP": "192.0.2.1", "podIPs": addresses, "conditions": [ready]}})
}

/// Just under Kubernetes' limit of 1 MiB. Helm's releases and the spec's own files come close to that.
pub fn large_secret() -> Value {
    named("large", json!({"stringData": {"it": "a".repeat(1_000_000)}}))
}

pub fn volume() -> Value {
    let spec =
        json!({"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/proof"}});
    named(NAME, json!({"spec": spec}))
}

pub fn claim() -> Value {
    named(NAME, json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}}))
}

/// A binding of one of Kubernetes' own roles to a group, as kubeadm makes them.
pub fn grant(role: &str, group: &str) -> Value {
    let binding =
        json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "Group", "name": group}]});
    named(&format!("{NAME}:{role}"), binding)
}

/// What kubeadm leaves for a joining node, each with the path of its collection.
pub fn for_joining() -> [(&'static str, Value); 4] {
    let (id, secret) = JOIN_TOKEN.split_once('.').unwrap_or_default();
    let token = json!({"type": "bootstrap.kubernetes.io/token", "stringData": {
        "token-id": id,
        "token-secret": secret,
        "usage-bootstrap-authentication": "true",
        "usage-bootstrap-signing": "true",
    }});
    let role = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]});
    let binding =
        json!({"roleRef": {"kind": "Role", "name": NAME}, "subjects": [{"kind": "User", "name": "system:anonymous"}]});
    [
        ("/api/v1/namespaces/kube-system/secrets", named(&format!("bootstrap-token-{id}"), token)),
        (
            "/api/v1/namespaces/kube-public/configmaps",
            named("cluster-info", json!({"data": {"kubeconfig": "kind: Config"}})),
        ),
        ("/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/roles", named(NAME, role)),
        ("/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/rolebindings", named(NAME, binding)),
    ]
}

/// It needs all that the control plane's mirror pods and kube-proxy need.
pub fn system_pod() -> Value {
    let mut pod = pod("kubeturn-dry-run");
    let spec = &mut pod["spec"];
    spec["serviceAccountName"] = "default".into();
    spec["hostNetwork"] = true.into();
    spec["priorityClassName"] = "system-node-critical".into();
    spec["volumes"] = json!([{"name": "host", "hostPath": {"path": "/etc/kubernetes"}}]);
    spec["containers"][0]["securityContext"] = json!({"privileged": true});
    pod
}
