//! The second API server that serves while a node's own restarts, and the nftables rules that send clients to it.
//!
//! It has the flags from before the change, so a bad flag does not affect it.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use serde_json::{Value, json};

use crate::certificates::names::service_address;
use crate::document::quantity;
use crate::manifest::{Manifest, Plan};
use crate::{items, list};

pub const NAME: &str = "kubeturn-stand-in";
/// Below the range for node ports, and below the one that Linux takes ports for clients from.
pub const PORT: u16 = 26443;
/// Leads to the real server while its own port leads to the stand-in. Nothing listens on it.
pub const SIDE_DOOR: u16 = 26444;
pub const TABLE: &str = "inet kubeturn";
/// Another host calls from these, and no client does. So only its calls test the way to the stand-in's port.
pub const CALLER_PORTS: RangeInclusive<u16> = 26445..=26449;
pub const CALLER_TABLE: &str = "inet kubeturn-caller";

/// `has_room` says whether the node can grant it the real server's CPU request.
pub fn pod(server: &Manifest, has_room: bool) -> Value {
    let mut copy = server.clone();
    copy.set_flag("secure-port", &[format!("--secure-port={PORT}")]);
    // The `kubernetes` Service must not learn of its port.
    copy.set_flag("endpoint-reconciler-type", &["--endpoint-reconciler-type=none".into()]);
    let mut container = copy.container().as_object().cloned().unwrap_or_default();
    // These name the real server's port. A sidecar would clash with the real one's too, so none is copied.
    container.retain(|field, _| field != "ports" && !field.ends_with("Probe"));
    // To fit a static pod's requests, the kubelet evicts other pods whatever their budgets.
    let mut requests = json!({"cpu": "0", "memory": "0"});
    if has_room && let Some(cpu) = server.container().pointer("/resources/requests/cpu") {
        requests["cpu"] = cpu.clone();
    }
    container.entry("resources").or_insert(json!({}))["requests"] = requests;
    let mut pod = copy.pod;
    // kubeadm and kubeturn must find only one pod with the API server's labels.
    pod["metadata"] = json!({"name": NAME, "namespace": "kube-system", "labels": {"app.kubernetes.io/name": NAME}});
    pod["spec"]["containers"] = json!([container]);
    pod
}

/// What the kubelet could admit beside the pods that it has, without evicting one.
#[derive(Debug, PartialEq, Eq)]
pub struct Room {
    pub for_a_pod: bool,
    pub for_its_cpu: bool,
}

/// `pods` are those on the `node` that have not ended.
pub fn room(server: &Manifest, node: &Value, pods: &[Value]) -> Room {
    let allocatable = &node["status"]["allocatable"];
    let (mut free_cpu, mut free_pods) = (amount(&allocatable["cpu"]), amount(&allocatable["pods"]));
    for pod in pods {
        free_cpu -= cpu_of_pod(pod);
        free_pods -= 1.0;
    }
    Room { for_a_pod: free_pods >= 1.0, for_its_cpu: free_cpu >= cpu(server.container()) }
}

pub fn asks_for_more_cpu(plan: &Plan) -> bool {
    cpu_of_pod(&plan.after.pod) > cpu_of_pod(&plan.before.pod)
}

fn amount(value: &Value) -> f64 {
    quantity::of(value).unwrap_or(0.0)
}

/// A limit with no request counts as the request.
fn cpu(part: &Value) -> f64 {
    let resources = &part["resources"];
    quantity::of(&resources["requests"]["cpu"]).unwrap_or_else(|| amount(&resources["limits"]["cpu"]))
}

/// At least what the kubelet counts.
fn cpu_of_pod(pod: &Value) -> f64 {
    let spec = &pod["spec"];
    let containers = items(&spec["containers"]).iter().chain(items(&spec["initContainers"]));
    containers.map(cpu).sum::<f64>().max(cpu(spec)) + amount(&spec["overhead"]["cpu"])
}

/// Whether a filter picks packets by this port. `rules` is what `nft list ruleset` or `iptables-save` prints.
pub fn has_rule_for(rules: &str, port: u16) -> bool {
    let port = port.to_string();
    let mut filters = rules.lines().filter(|line| !line.contains("dnat")).filter_map(|line| line.split_once("dport"));
    filters.any(|(_, rest)| rest.split([' ', ',']).take_while(|word| *word != "counter").any(|word| word == port))
}

/// An API server that stops takes itself out of the `kubernetes` Service. If it was the only one, kube-proxy would turn
/// every pod away. So this second EndpointSlice keeps the same address in the Service.
pub fn endpoint_slice(endpoint: SocketAddr, node: &str, node_uid: &str) -> Value {
    json!({
        "metadata": {
            "name": NAME,
            "labels": {"kubernetes.io/service-name": "kubernetes", "endpointslice.kubernetes.io/managed-by": "kubeturn.dev"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid}],
        },
        "addressType": if endpoint.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": [{"addresses": [endpoint.ip()], "conditions": {"ready": true}}],
        "ports": [{"name": "https", "port": endpoint.port(), "protocol": "TCP"}],
    })
}

/// Gives the caller the very path that clients will take, so that each firewall sees what it would see of theirs.
///
/// The ports run out by themselves, in case the check is killed.
pub fn caller_rules(endpoint: SocketAddr) -> String {
    let (port, callers) = (endpoint.port(), list(CALLER_PORTS));
    format!(
        "table {CALLER_TABLE} {{
  set callers {{ type inet_service; timeout 2m; elements = {{ {callers} }}; }}
  chain prerouting {{
    type nat hook prerouting priority -111
    fib daddr type local tcp sport @callers tcp dport {port} dnat to :{PORT}
  }}
}}
"
    )
}

/// A pod that calls `endpoint` from the node `from`. It takes its image and account from the agent's Job.
///
/// On the server's own node it is on the pod network, whose packets pass that host's firewall too.
pub fn caller(agent_job: &Value, from: &str, endpoint: SocketAddr) -> Value {
    let agent = &agent_job["spec"]["template"]["spec"];
    let container = &agent["containers"][0];
    let labels = json!({"app.kubernetes.io/name": "kubeturn", "app.kubernetes.io/component": "witness"});
    json!({
        "metadata": {"generateName": "kubeturn-caller-", "labels": labels},
        "spec": {
            "nodeName": from,
            "hostNetwork": agent["nodeName"] != from,
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "enableServiceLinks": false,
            "serviceAccountName": agent["serviceAccountName"],
            "automountServiceAccountToken": false,
            "imagePullSecrets": agent["imagePullSecrets"],
            "securityContext": {"runAsUser": 65532, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "caller",
                "image": container["image"],
                "imagePullPolicy": container["imagePullPolicy"],
                "args": ["call", endpoint],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}

/// A server that binds one address also calls itself there, and those calls cannot be told from its clients'.
pub fn suits(server: &Manifest) -> bool {
    server
        .value("bind-address")
        .is_none_or(|address| address.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified()))
}

/// For `nft -f`. Only new connections are affected. It holds nothing but numbers and addresses.
pub fn rules(server: &Manifest, endpoint: SocketAddr) -> String {
    let port = endpoint.port();
    let local = [
        format!("fib daddr type local tcp dport {SIDE_DOOR} dnat to :{port}"),
        // The real server calls itself there, with a certificate and a token that only it knows.
        "ip daddr 127.0.0.0/8 return".into(),
        "ip6 daddr ::1 return".into(),
        format!("fib daddr type local tcp dport {port} dnat to :{PORT}"),
    ]
    .join("\n    ");
    // A connection is translated once, so this must come before kube-proxy's rule for the Service.
    let service = server.value("service-cluster-ip-range").and_then(|range| service_address(&range));
    let service = service.filter(|service| service.is_ipv4() == endpoint.is_ipv4()).map(|service| {
        let family = if matches!(service, IpAddr::V4(_)) { "ip" } else { "ip6" };
        format!("{family} daddr {service} tcp dport 443 dnat {family} to {}", SocketAddr::new(endpoint.ip(), PORT))
    });
    let chain = |hook| {
        let service = service.as_deref().unwrap_or_default();
        format!("  chain {hook} {{\n    type nat hook {hook} priority -110\n    {local}\n    {service}\n  }}\n")
    };
    format!("table {TABLE} {{\n{}{}}}\n", chain("prerouting"), chain("output"))
}
