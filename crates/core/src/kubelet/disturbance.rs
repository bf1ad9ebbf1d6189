//! Whether a restart is enough for a change. A kubelet that starts admits its running pods again, and ends those that
//! no longer fit.

use kubeturn_api::NodeSelector;
use serde_json::{Value, json};

use super::quantity;
use super::tree::{self, Tree};
use crate::items;

/// The CPU and memory managers' checkpoints, each with the field that sets its policy.
pub const MANAGERS: [(&str, &str); 2] =
    [("cpu_manager_state", "cpuManagerPolicy"), ("memory_manager_state", "memoryManagerPolicy")];
const TOPOLOGY: [&str; 3] = ["topologyManagerPolicy", "topologyManagerScope", "topologyManagerPolicyOptions"];
const SYSCTLS: &str = "allowedUnsafeSysctls";
/// Each resource, with the eviction signal that is also taken from what pods may use.
pub(super) const RESOURCES: [(&str, &str); 3] =
    [("cpu", ""), ("memory", "memory.available"), ("ephemeral-storage", "nodefs.available")];

/// The node and its unfinished pods, as the API has them.
pub struct Load {
    pub node: Value,
    pub pods: Vec<Value>,
}

/// The values that a checkpoint depends on, or none if the manager is off.
fn inputs<'a>(config: &'a Tree, policy: &str, others: &[&[&str]]) -> Vec<Option<&'a Value>> {
    let is_on = config.get(policy).and_then(Value::as_str).is_some_and(|name| !name.eq_ignore_ascii_case("none"));
    let all = std::iter::once(config.get(policy)).chain(others.iter().map(|path| tree::get(config, path)));
    if is_on { all.collect() } else { Vec::new() }
}

/// The checkpoints that would stop the kubelet from starting, by their names in its root folder.
pub fn stale_state(before: &Tree, after: &Tree) -> Vec<&'static str> {
    let cpu: &[&[&str]] =
        &[&["cpuManagerPolicyOptions"], &["reservedSystemCPUs"], &["kubeReserved", "cpu"], &["systemReserved", "cpu"]];
    let memory: &[&[&str]] = &[&["reservedMemory"]];
    let managers = MANAGERS.into_iter().zip([cpu, memory]);
    let stale = managers.filter(|((_, policy), all)| inputs(before, policy, all) != inputs(after, policy, all));
    stale.map(|((file, _), _)| file).collect()
}

/// Without `load`, anything that leaves pods less room counts.
pub fn disturbs_pods(before: &Tree, after: &Tree, load: Option<&Load>) -> bool {
    let differs = |field: &str| before.get(field) != after.get(field);
    let is_aligned = |config| !inputs(config, TOPOLOGY[0], &[]).is_empty();
    let most_pods = |config: &Tree| config.get("maxPods").and_then(Value::as_u64).filter(|n| *n > 0).unwrap_or(110);
    let has_more_than = |most| load.is_none_or(|load| load.pods.len() as u64 > most);
    !stale_state(before, after).is_empty()
        || (is_aligned(after) && TOPOLOGY.into_iter().any(differs))
        || load.is_some_and(|load| !load.pods.iter().all(|pod| still_matches(pod, &load.node)))
        || items_of(before, SYSCTLS).iter().any(|sysctl| !items_of(after, SYSCTLS).contains(sysctl))
        || differs("podsPerCore")
        || differs("reservedSystemCPUs")
        || (most_pods(after) < most_pods(before) && has_more_than(most_pods(after)))
        || RESOURCES.into_iter().any(|(resource, signal)| overflows(before, after, resource, signal, load))
}

fn items_of<'a>(config: &'a Tree, field: &str) -> &'a [Value] {
    config.get(field).map_or(&[], items)
}

/// A pod outlives the labels that it was scheduled for, but only until the kubelet restarts. An operator that is not
/// understood counts as not met.
fn still_matches(pod: &Value, node: &Value) -> bool {
    let labels = serde_json::from_value(node["metadata"]["labels"].clone()).unwrap_or_default();
    let meets = |key: &str, part: &Value| {
        part.is_null()
            || serde_json::from_value::<NodeSelector>(json!({key: part})).is_ok_and(|all| all.matches(&labels))
    };
    let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = items(&required["nodeSelectorTerms"]);
    meets("matchLabels", &pod["spec"]["nodeSelector"])
        && (terms.is_empty() || terms.iter().any(|term| meets("matchExpressions", &term["matchExpressions"])))
}

fn overflows(before: &Tree, after: &Tree, resource: &str, signal: &str, load: Option<&Load>) -> bool {
    let of_node = |kind: &str| quantity::of(&load?.node["status"][kind][resource]);
    let capacity = of_node("capacity").unwrap_or(1e12);
    let lost = held_back(after, resource, signal, capacity) - held_back(before, resource, signal, capacity);
    let requested: f64 = load.iter().flat_map(|load| &load.pods).map(|pod| request(pod, resource)).sum();
    lost > 0.0 && of_node("allocatable").is_none_or(|allocatable| requested > allocatable - lost)
}

pub(super) fn held_back(config: &Tree, resource: &str, signal: &str, capacity: f64) -> f64 {
    let paths = [["kubeReserved", resource], ["systemReserved", resource], ["evictionHard", signal]];
    paths.iter().filter_map(|path| quantity::threshold(tree::get(config, path)?, capacity)).sum()
}

/// Init containers are counted in full, which can only cause a drain too many.
fn request(pod: &Value, resource: &str) -> f64 {
    let spec = &pod["spec"];
    let parts = items(&spec["containers"]).iter().chain(items(&spec["initContainers"])).chain([spec]);
    let amounts = parts.map(|part| &part["resources"]["requests"][resource]).chain([&spec["overhead"][resource]]);
    amounts.filter_map(quantity::of).sum()
}
