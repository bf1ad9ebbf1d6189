//! Reads the control-plane nodes and their health.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod, Taint};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use kubeturn_api::{Component, names};
use kubeturn_core::revision::short_hash;
use kubeturn_core::rollout;
use kubeturn_core::surroundings::installer;

use crate::error::Action;
use crate::{Connection, Error};

pub(crate) const CONTROL_PLANE_NODES: &str = "node-role.kubernetes.io/control-plane";
pub const STATIC_PODS: &str = "tier=control-plane";
pub(crate) const MIRROR: &str = "kubernetes.io/config.mirror";
const ZONE: &str = "topology.kubernetes.io/zone";
const ENDPOINT: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";
/// Kubernetes sets these for a cordon or a condition, so they say nothing of what a node is for.
const PASSING_TAINTS: &str = "node.kubernetes.io/";

pub(crate) async fn read(connection: &Connection, claimed: Option<&str>) -> Result<Vec<rollout::Node>, Error> {
    let nodes = Api::<Node>::all(connection.client());
    let mut all = nodes.list(&ListParams::default().labels(CONTROL_PLANE_NODES)).await.action("list the nodes")?.items;
    if let Some(claimed) = claimed.filter(|claimed| all.iter().all(|node| node.name_any() != *claimed)) {
        all.extend(nodes.get_opt(claimed).await.action(format!("read the Node {claimed}"))?);
    }
    let pods = Api::<Pod>::namespaced(connection.client(), names::KUBE_SYSTEM);
    let pods = pods.list(&ListParams::default().labels(STATIC_PODS)).await.action("list the static pods")?.items;

    let check = async |node: &Node| {
        let mut node = describe(node, &pods);
        // A mirror pod can be half a minute out of date, so the server itself is asked too.
        if let Some(endpoint) = &node.endpoint
            && node.is_ready()
        {
            node.unanswered_since = connection.probe(endpoint).await;
        }
        node
    };
    let nodes = futures::future::join_all(all.iter().map(check)).await;
    let serves = |node: &rollout::Node| {
        node.unanswered_since.is_none()
            && (node.healthy.contains(&Component::ApiServer) || node.starting.contains(&Component::ApiServer))
    };
    let safe = nodes.iter().filter(|n| n.is_ready() && serves(n) && Some(n.name.as_str()) != claimed);
    connection.prefer(&safe.filter_map(|node| node.endpoint.as_ref()).collect::<Vec<_>>());
    Ok(nodes)
}

fn ready_since(node: &Node) -> Option<jiff::Timestamp> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    let ready = conditions.iter().find(|condition| condition.type_ == "Ready" && condition.status == "True")?;
    Some(ready.last_transition_time.as_ref().map_or(jiff::Timestamp::UNIX_EPOCH, |time| time.0))
}

/// `pods` are the static pods' mirrors.
pub fn describe(node: &Node, pods: &[Pod]) -> rollout::Node {
    let name = node.name_any();
    let attempt = |key: &str| node.annotations().get(key).and_then(|value| value.parse().ok());
    let mirror = |component: Component| {
        let is_here = |pod: &Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_ref() == Some(&name));
        pods.iter().find(|pod| {
            pod.name_any() == format!("{component}-{name}") && is_here(pod) && pod.annotations().contains_key(MIRROR)
        })
    };
    let is_unprobed = |component| mirror(component).is_some_and(is_starting);
    // A mirror pod is missing for a moment whenever the kubelet replaces it, which says nothing.
    let is_failing = |component| mirror(component).is_some_and(|pod| !is_ready(pod) && !is_starting(pod));
    let versioned = Component::ALL.into_iter().filter(|component| *component != Component::Etcd);
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    rollout::Node {
        uid: node.uid().unwrap_or_default(),
        resource_version: node.resource_version().unwrap_or_default(),
        is_control_plane: node.labels().contains_key(CONTROL_PLANE_NODES),
        zone: node.labels().get(ZONE).cloned().unwrap_or_default(),
        addresses: addresses.map(|address| address.address.clone()).collect(),
        ready_since: ready_since(node),
        unschedulable: node.spec.as_ref().and_then(|spec| spec.unschedulable).unwrap_or(false),
        cordoned_for: attempt(names::CORDONED_FOR),
        released: attempt(names::RELEASED).unwrap_or(0),
        is_avoided: all_taints(node).any(|taint| taint.key == names::DRAINED_SOON),
        healthy: Component::ALL.into_iter().filter(|component| mirror(*component).is_some_and(is_ready)).collect(),
        starting: Component::ALL.into_iter().filter(|component| is_unprobed(*component)).collect(),
        failing: Component::ALL.into_iter().filter(|component| is_failing(*component)).collect(),
        unanswered_since: None,
        endpoint: mirror(Component::ApiServer).and_then(|pod| pod.annotations().get(ENDPOINT).cloned()),
        versions: versioned.filter_map(|component| version(mirror(component)?, component)).collect(),
        labels: node.labels().into(),
        taints: taints(node),
        kubelet_version: info.map(|info| info.kubelet_version.clone()).unwrap_or_default(),
        static_pods: Component::ALL.into_iter().filter_map(|c| mirror(c)?.annotations().get(MIRROR).cloned()).collect(),
        machine: info
            .filter(|info| !info.machine_id.is_empty())
            .map(|info| short_hash(info.machine_id.as_bytes()))
            .unwrap_or_default(),
        boot: info.map(|info| info.boot_id.clone()).unwrap_or_default(),
        installer: installer::of_node(node.labels(), node.annotations()),
        name: name.clone(),
    }
}

pub(crate) fn all_taints(node: &Node) -> impl Iterator<Item = &Taint> {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten())
}

fn taints(node: &Node) -> BTreeSet<String> {
    let counted =
        all_taints(node).filter(|taint| taint.effect != "PreferNoSchedule" && !taint.key.starts_with(PASSING_TAINTS));
    counted.map(|taint| format!("{}={}", taint.key, taint.value.as_deref().unwrap_or_default())).collect()
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

fn is_starting(pod: &Pod) -> bool {
    let containers = pod.status.as_ref().and_then(|status| status.container_statuses.as_deref()).unwrap_or_default();
    let is_running =
        |container: &ContainerStatus| container.state.as_ref().is_some_and(|state| state.running.is_some());
    let is_new = |container: &ContainerStatus| {
        is_running(container) && container.restart_count == 0 && container.started != Some(true)
    };
    !is_ready(pod) && containers.iter().all(|container| container.ready || is_new(container))
}

/// The image's tag, if it is a version. A vendor's suffix does not count.
fn version(pod: &Pod, component: Component) -> Option<String> {
    let container = pod.spec.as_ref()?.containers.iter().find(|container| container.name == component.name())?;
    let (_, tag) = container.image.as_ref()?.split('@').next()?.rsplit_once(":v")?;
    Some(format!("v{}", tag.split(['-', '_']).next()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_component_is_failing_only_if_its_mirror_pod_says_so() {
        let node = serde_json::from_value(json!({"metadata": {"name": "cp"}})).unwrap();
        let exited = json!({"name": "it", "image": "", "imageID": "", "ready": false, "restartCount": 2});
        let mirror = json!({
            "metadata": {"name": "kube-scheduler-cp", "annotations": {super::MIRROR: "hash"}},
            "spec": {"nodeName": "cp", "containers": []},
            "status": {"containerStatuses": [exited]},
        });
        let failing = super::describe(&node, &[serde_json::from_value(mirror).unwrap()]).failing;
        assert_eq!(failing, [kubeturn_api::Component::Scheduler].into());
    }

    #[test]
    fn only_taints_that_keep_pods_away_for_good_count() {
        let taints = json!([
            {"key": "gpu", "value": "a", "effect": "NoSchedule"},
            {"key": "edge", "effect": "NoExecute"},
            {"key": "spot", "effect": "PreferNoSchedule"},
            {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
        ]);
        let node = serde_json::from_value(json!({"spec": {"taints": taints}})).unwrap();
        assert_eq!(Vec::from_iter(super::describe(&node, &[]).taints), ["edge=", "gpu=a"]);
    }
}
