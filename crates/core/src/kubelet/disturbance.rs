//! Whether a restart is enough for a change. It is not if the kubelet would [end pods](super::admission), or place
//! them otherwise.

use serde_json::Value;

use super::admission::{self, Load, RESOURCES, SYSCTLS, Staying, TOPOLOGY, held_back};
use crate::document::tree::{self, Tree};
use crate::items;

/// The CPU and memory managers' checkpoints, each with the field that sets its policy.
pub const MANAGERS: [(&str, &str); 2] =
    [("cpu_manager_state", "cpuManagerPolicy"), ("memory_manager_state", "memoryManagerPolicy")];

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
    let may_end_pods = |load: &Load| {
        !admission::check(before, after, load, Staying::All).is_empty()
            || load.pods.iter().any(|pod| admission::matches_labels(pod, &load.node).is_none())
    };
    !stale_state(before, after).is_empty()
        || (is_aligned(after) && TOPOLOGY.into_iter().any(differs))
        || differs("podsPerCore")
        || differs("reservedSystemCPUs")
        || forbids_a_sysctl(before, after)
        || load.map_or_else(|| leaves_less_room(before, after), may_end_pods)
}

/// Whether some pods, had the node enough of them, would no longer fit.
pub fn leaves_less_room(before: &Tree, after: &Tree) -> bool {
    let per_core = |config: &Tree| config.get("podsPerCore").and_then(Value::as_u64).filter(|most| *most > 0);
    // Any capacity will do to compare two percentages.
    let grows =
        |(resource, signal)| held_back(after, resource, signal, 1e12) > held_back(before, resource, signal, 1e12);
    admission::max_pods(after) < admission::max_pods(before)
        || per_core(after).is_some_and(|new| per_core(before).is_none_or(|old| new < old))
        || forbids_a_sysctl(before, after)
        || RESOURCES.into_iter().any(grows)
}

fn forbids_a_sysctl(before: &Tree, after: &Tree) -> bool {
    items_of(before, SYSCTLS).iter().any(|sysctl| !items_of(after, SYSCTLS).contains(sysctl))
}

fn items_of<'a>(config: &'a Tree, field: &str) -> &'a [Value] {
    config.get(field).map_or(&[], items)
}
