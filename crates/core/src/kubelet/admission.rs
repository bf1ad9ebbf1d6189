//! Which running pods a kubelet would end. One that starts admits its pods again, and ends those that it would not
//! take now, with no eviction and whatever their disruption budgets say.

use kubeturn_api::{Guard, NodeSelector};
use serde_json::{Value, json};

use crate::document::quantity;
use crate::document::tree::{self, Tree};
use crate::guards::Finding;
use crate::{items, list_first, text};

const DEFAULT_MAX_PODS: u64 = 110;
const MOST_NAMED: usize = 3;
pub(super) const TOPOLOGY: [&str; 3] =
    ["topologyManagerPolicy", "topologyManagerScope", "topologyManagerPolicyOptions"];
pub(super) const SYSCTLS: &str = "allowedUnsafeSysctls";
/// Each resource, with the eviction signal that is also taken from what pods may use.
pub(super) const RESOURCES: [(&str, &str); 3] =
    [("cpu", ""), ("memory", "memory.available"), ("ephemeral-storage", "nodefs.available")];

/// The node and its unfinished pods, as the API has them.
pub struct Load {
    pub node: Value,
    pub pods: Vec<Value>,
}

/// Which of a node's pods are still there when its kubelet restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staying {
    All,
    /// Static pods, those of `DaemonSet`s, and the agent's own.
    AfterDrain,
}

/// A field of the spec, and what it does to the pods.
type Harm = (String, String);

impl Load {
    fn staying(&self, staying: Staying) -> Vec<&Value> {
        let stays = |pod: &&Value| {
            pod["metadata"]["deletionTimestamp"].is_null() && (staying == Staying::All || outlasts_a_drain(pod))
        };
        self.pods.iter().filter(stays).collect()
    }
}

pub fn check(before: &Tree, after: &Tree, load: &Load, staying: Staying) -> Vec<Finding> {
    let pods = load.staying(staying);
    let mut harms = too_many(after, &load.node, pods.len());
    harms.extend(RESOURCES.into_iter().filter_map(|kind| too_large(before, after, &load.node, &pods, kind)));
    harms.extend(forbidden_sysctls(before, after, &pods));
    harms.extend(misaligned(before, after, &pods));
    let misplaced = named(&pods, |pod| matches_labels(pod, &load.node) == Some(false));
    harms.extend(misplaced.map(|pods| {
        ("kubelet".into(), format!("has to restart, and the node no longer has the labels that {pods} asked for"))
    }));

    let way_out = way_out(staying);
    let finding = |(field, harm): Harm| Finding {
        guard: Some(Guard::EndsPods),
        field,
        problem: format!("{harm}, so the kubelet would end pods with no eviction and no budget. {way_out}"),
    };
    harms.into_iter().map(finding).collect()
}

/// A reload of systemd discards the device rules that NVIDIA's runtime hook has added behind its back.
pub fn lost_gpus(load: &Load, staying: Staying) -> Option<Finding> {
    let has_gpu = |pod: &Value| {
        let containers = items(&pod["spec"]["containers"]).iter().chain(items(&pod["spec"]["initContainers"]));
        let mut limits = containers.filter_map(|container| container["resources"]["limits"].as_object()).flatten();
        limits.any(|(name, count)| name.starts_with("nvidia.com/") && *count != "0")
    };
    let (pods, way_out) = (named(&load.staying(staying), has_gpu)?, way_out(staying));
    let problem = format!("needs a reload of systemd, which can take the GPUs from {pods}. {way_out}");
    Some(Finding { guard: Some(Guard::EndsPods), field: "kubelet".into(), problem })
}

fn way_out(staying: Staying) -> &'static str {
    match staying {
        Staying::All => {
            "No drain empties this node, since its drain is Never or no other node can take its pods. Move or stop \
             pods first"
        }
        Staying::AfterDrain => "A drain leaves static pods and those of DaemonSets. Leave room for them",
    }
}

fn field(path: &[&str]) -> String {
    format!("kubelet.config.{}", path.join("."))
}

/// `None` if no pod is hit.
fn named(pods: &[&Value], is_hit: impl Fn(&Value) -> bool) -> Option<String> {
    let name = |pod: &&Value| format!("{}/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
    let names = list_first(MOST_NAMED, pods.iter().filter(|pod| is_hit(pod)).map(name));
    (!names.is_empty()).then_some(names)
}

fn outlasts_a_drain(pod: &Value) -> bool {
    let metadata = &pod["metadata"];
    !metadata["annotations"]["kubernetes.io/config.mirror"].is_null()
        || metadata["labels"]["app.kubernetes.io/name"] == "kubeturn"
        || items(&metadata["ownerReferences"]).iter().any(|owner| owner["kind"] == "DaemonSet")
}

pub(super) fn max_pods(config: &Tree) -> u64 {
    config.get("maxPods").and_then(Value::as_u64).filter(|most| *most > 0).unwrap_or(DEFAULT_MAX_PODS)
}

/// How many pods a kubelet admits on a machine with so many cores.
pub fn room_for_pods(config: &Tree, cores: u64) -> u64 {
    max_pods(config).min(pods_for_cores(config, cores).unwrap_or(u64::MAX))
}

fn pods_for_cores(config: &Tree, cores: u64) -> Option<u64> {
    let per_core = config.get("podsPerCore").and_then(Value::as_u64).filter(|most| *most > 0)?;
    Some(per_core.saturating_mul(cores))
}

fn too_many(after: &Tree, node: &Value, count: usize) -> Vec<Harm> {
    let cores = text(&node["status"]["capacity"]["cpu"]).parse::<u64>().ok();
    let limits =
        [("maxPods", Some(max_pods(after))), ("podsPerCore", cores.and_then(|cores| pods_for_cores(after, cores)))];
    let exceeded = |(name, most): (&str, Option<u64>)| {
        let most = most.filter(|most| count as u64 > *most)?;
        Some((field(&[name]), format!("leaves room for {most} pods and {count} would be there, kubeturn's included")))
    };
    limits.into_iter().filter_map(exceeded).collect()
}

fn too_large(
    before: &Tree,
    after: &Tree,
    node: &Value,
    pods: &[&Value],
    (resource, signal): (&str, &str),
) -> Option<Harm> {
    let [capacity, allocatable] = ["capacity", "allocatable"].map(|kind| quantity::of(&node["status"][kind][resource]));
    let lost = held_back(after, resource, signal, capacity?) - held_back(before, resource, signal, capacity?);
    let requested: f64 = pods.iter().map(|pod| request(pod, resource)).sum();
    // Sums of millicores are not exact.
    if lost <= 0.0 || requested <= allocatable? - lost + 1e-6 {
        return None;
    }
    let cpus: &[&str] = if resource == "cpu" { &["reservedSystemCPUs"] } else { &[] };
    let paths = [cpus, &["kubeReserved", resource], &["systemReserved", resource], &["evictionHard", signal]];
    let changed = paths.into_iter().find(|path| tree::get(before, path) != tree::get(after, path))?;
    Some((field(changed), format!("leaves less {resource} than the node's pods have requested")))
}

/// As Kubernetes counts it: an init container runs beside only the sidecars that come before it.
fn request(pod: &Value, resource: &str) -> f64 {
    let spec = &pod["spec"];
    let of = |part: &Value| quantity::of(&part["resources"]["requests"][resource]);
    let (mut sidecars, mut starting) = (0.0, 0.0_f64);
    for container in items(&spec["initContainers"]) {
        let own = of(container).unwrap_or(0.0);
        starting = starting.max(sidecars + own);
        if container["restartPolicy"] == "Always" {
            sidecars += own;
        }
    }
    let running = sidecars + items(&spec["containers"]).iter().filter_map(of).sum::<f64>();
    of(spec).unwrap_or(running.max(starting)) + quantity::of(&spec["overhead"][resource]).unwrap_or(0.0)
}

fn forbidden_sysctls(before: &Tree, after: &Tree, pods: &[&Value]) -> Option<Harm> {
    let allows = |config: &Tree, name: &str| {
        let mut patterns = config.get(SYSCTLS).map_or(&[][..], items).iter().map(|p| text(p).replace('/', "."));
        patterns.any(|pattern| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start)))
    };
    let is_hit = |pod: &Value| {
        let used = items(&pod["spec"]["securityContext"]["sysctls"]).iter();
        used.map(|sysctl| text(&sysctl["name"]).replace('/', ".")).any(|n| allows(before, &n) && !allows(after, &n))
    };
    Some((field(&[SYSCTLS]), format!("no longer allows a sysctl of {}", named(pods, is_hit)?)))
}

/// Only the kubelet can tell whether a Guaranteed pod fits the machine's cores and NUMA nodes, so each one counts.
fn misaligned(before: &Tree, after: &Tree, pods: &[&Value]) -> Option<Harm> {
    let is = |path: &[&str], value: &str| tree::get(after, path).is_some_and(|found| found == value);
    let differs = |name: &&str| before.get(*name) != after.get(*name);
    let is_strict = is(&[TOPOLOGY[0]], "restricted") || is(&[TOPOLOGY[0]], "single-numa-node");
    let has_whole_cores =
        is(&["cpuManagerPolicy"], "static") && is(&["cpuManagerPolicyOptions", "full-pcpus-only"], "true");
    let managers = ["cpuManagerPolicyOptions", "cpuManagerPolicy"];
    let strict = TOPOLOGY.into_iter().chain(managers).chain(["memoryManagerPolicy"]).filter(|_| is_strict);
    let changed = strict.chain(managers.into_iter().filter(|_| has_whole_cores)).find(differs)?;
    let pods = named(pods, |pod| pod["status"]["qosClass"] == "Guaranteed")?;
    Some((field(&[changed]), format!("asks for an alignment that {pods} may not get")))
}

/// A pod outlives the labels that it was scheduled for, but only until the kubelet restarts. `None` if that rests on
/// an operator that is not understood.
pub(super) fn matches_labels(pod: &Value, node: &Value) -> Option<bool> {
    let labels = serde_json::from_value(node["metadata"]["labels"].clone()).unwrap_or_default();
    let meets = |key: &str, part: &Value| match part {
        Value::Null => Some(true),
        _ => serde_json::from_value::<NodeSelector>(json!({key: part})).ok().map(|all| all.matches(&labels)),
    };
    let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = items(&required["nodeSelectorTerms"]).iter();
    let terms: Vec<_> = terms.map(|term| meets("matchExpressions", &term["matchExpressions"])).collect();
    if !meets("matchLabels", &pod["spec"]["nodeSelector"])? {
        Some(false)
    } else if terms.is_empty() || terms.contains(&Some(true)) {
        Some(true)
    } else {
        (!terms.contains(&None)).then_some(false)
    }
}

pub(super) fn held_back(config: &Tree, resource: &str, signal: &str, capacity: f64) -> f64 {
    // These take the place of the other reservations.
    if let Some(cpus) = config.get("reservedSystemCPUs").map(text).filter(|cpus| resource == "cpu" && !cpus.is_empty())
    {
        return cpus.split(',').filter_map(count_cpus).sum();
    }
    let paths = [["kubeReserved", resource], ["systemReserved", resource], ["evictionHard", signal]];
    paths.iter().filter_map(|path| quantity::threshold(tree::get(config, path)?, capacity)).sum()
}

/// Of `3` or `0-3`.
fn count_cpus(range: &str) -> Option<f64> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let [first, last] = [first, last].map(|number| number.trim().parse::<u32>().ok());
    Some(f64::from(last?.checked_sub(first?)?) + 1.0)
}
