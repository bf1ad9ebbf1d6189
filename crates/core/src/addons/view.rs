//! What a reconcile knows about an addon.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::names;
use serde_json::Value;

use super::Addon;
use super::dns::Answers;
use super::dns_cache::DnsCache;
use super::template::Template;
use crate::document::tree::Tree;
use crate::{diagnosis, items, text, yaml};

#[derive(Clone, Debug, Default)]
pub struct View {
    /// Null if they do not exist.
    pub config_map: Value,
    pub workload: Value,
    pub canary: Option<Pod>,
    /// Its own pods, while it is rehearsed or changed. Of kube-proxy's, only those that the step in hand needs.
    pub pods: Vec<Pod>,
    /// The addresses of the Services that lead to CoreDNS, whatever their names.
    pub service: Vec<IpAddr>,
    /// One of them sends queries to pods that are not ready.
    pub serves_unready_pods: bool,
    /// What stands between pods and CoreDNS.
    pub cache: Option<DnsCache>,
    pub answers: Answers,
    pub probes: Probes,
    pub dry_run: Option<DryRun>,
}

/// What the API server makes of a rehearsal's pod template.
#[derive(Clone, Debug)]
pub struct DryRun {
    /// The rehearsal's.
    pub attempt: u64,
    /// The workload as it would be stored, or why it is refused.
    pub result: Result<Value, String>,
}

/// What tries kube-proxy on a node.
#[derive(Clone, Debug, Default)]
pub struct Probes {
    pub pods: Vec<Pod>,
    /// Each with its address.
    pub services: Vec<(String, String)>,
    pub slices: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub node: String,
    pub address: Option<IpAddr>,
    /// The value of its label [`names::CHANGE`].
    pub mark: Option<u64>,
    pub state: PodState,
    pub created: Option<Timestamp>,
    pub ready_since: Option<Timestamp>,
    pub is_leaving: bool,
    /// Its log if it has exited, and otherwise whatever Kubernetes says of it.
    pub words: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodState {
    #[default]
    Waiting,
    Running,
    Succeeded,
    /// Now or earlier.
    Crashed,
    /// Its node had no room for it.
    Rejected,
}

/// An old CoreDNS pod takes a few seconds to leave its node.
const PLACED_WITHIN: SignedDuration = SignedDuration::from_secs(15);

impl Pod {
    /// Whether the anti-affinity of other pods has kept it from every node for a while. The scheduler may not try it again
    /// for five minutes, even if those have gone.
    pub fn is_kept_out(&self, now: Timestamp) -> bool {
        let has_waited = self.created.is_some_and(|created| now >= created + PLACED_WITHIN);
        self.node.is_empty() && has_waited && self.words.contains("existing pods anti-affinity")
    }

    pub fn last_words(&self) -> String {
        diagnosis::last_error(&self.words).unwrap_or_else(|| "it gave no reason".into())
    }
}

impl View {
    pub fn container(&self, addon: Addon) -> Option<&Value> {
        let containers = items(&self.workload["spec"]["template"]["spec"]["containers"]);
        containers.iter().find(|container| container["name"] == addon.name())
    }

    pub fn text(&self, addon: Addon) -> Option<&str> {
        self.config_map["data"][addon.file()].as_str()
    }

    /// Or why the addon cannot be managed.
    pub fn document(&self, addon: Addon) -> Result<Tree, String> {
        let (Some(stored), Some(container)) = (self.text(addon), self.container(addon)) else {
            let (kind, file) = (addon.kind(), addon.file());
            return Err(format!(
                "this cluster lacks kubeadm's {kind} kube-system/{addon}, or its ConfigMap with {file}"
            ));
        };
        if addon == Addon::KubeProxy {
            let config =
                yaml::parse(stored).map_err(|error| format!("the ConfigMap kube-system/{addon} is {error}"))?;
            return config
                .as_object()
                .cloned()
                .ok_or_else(|| format!("the ConfigMap kube-system/{addon} has no fields"));
        }
        let parts = [
            ("corefile", &stored.into()),
            ("replicas", &self.workload["spec"]["replicas"]),
            ("resources", &container["resources"]),
        ];
        let is_set = |value: &Value| !value.is_null() && value.as_object().is_none_or(|map| !map.is_empty());
        Ok(parts
            .into_iter()
            .filter(|(_, value)| is_set(value))
            .map(|(key, value)| (key.into(), value.clone()))
            .collect())
    }

    /// Takes note of those of the namespace's Services that select the workload's pods.
    pub fn take_services(&mut self, services: &[Value]) {
        let labels = &self.workload["spec"]["template"]["metadata"]["labels"];
        for spec in services.iter().map(|service| &service["spec"]) {
            let Some(selector) = spec["selector"].as_object().filter(|selector| !selector.is_empty()) else { continue };
            if selector.iter().all(|(key, value)| labels[key] == *value) {
                self.service.extend(items(&spec["clusterIPs"]).iter().filter_map(|ip| text(ip).parse::<IpAddr>().ok()));
                self.serves_unready_pods |= spec["publishNotReadyAddresses"] == true;
            }
        }
    }

    pub fn template(&self) -> Template {
        Template::of(&self.workload)
    }

    pub fn template_mark(&self) -> Option<u64> {
        text(&self.workload["spec"]["template"]["metadata"]["labels"][names::CHANGE]).parse().ok()
    }

    /// The attempt that last wrote either object.
    pub fn written(&self) -> u64 {
        let attempt = |object: &Value| text(&object["metadata"]["annotations"][names::PUBLISHED]).parse().unwrap_or(0);
        attempt(&self.config_map).max(attempt(&self.workload))
    }

    /// Its controller has seen the workload as it is now.
    pub fn is_observed(&self) -> bool {
        self.workload["status"]["observedGeneration"] == self.workload["metadata"]["generation"]
    }

    /// Whether anything but kubeadm and kubeturn has written the ConfigMap.
    pub fn is_hand_edited(&self) -> bool {
        let entries = items(&self.config_map["metadata"]["managedFields"]);
        entries.iter().any(|entry| !["kubeadm", "kubeturn"].contains(&text(&entry["manager"])))
    }

    /// The client that last wrote the ConfigMap or the workload's spec.
    pub fn last_writer(&self) -> &str {
        let entries = [&self.config_map, &self.workload].map(|object| items(&object["metadata"]["managedFields"]));
        let others =
            entries.into_iter().flatten().filter(|e| e["subresource"] != "status" && e["manager"] != "kubeturn");
        others.max_by_key(|entry| text(&entry["time"])).map_or("another client", |entry| text(&entry["manager"]))
    }
}
