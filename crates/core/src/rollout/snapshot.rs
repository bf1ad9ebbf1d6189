//! What one pass knows about the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kubeturn_api::{ClusterConfigSpec, Component, NodeStateStatus, Report};
use serde_json::Value;

use super::Ledger;
use crate::addons::Addon;
use crate::addons::view::View;
use crate::document::tree::Tree;
use crate::files::Sources;
use crate::overrides::Matched;
use crate::revision::Revision;
use crate::{drain, kubeadm};

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub now: Timestamp,
    pub config: Option<Config>,
    pub ledger: Ledger,
    /// Or why it cannot be used. Read after the ledger, so it is never the older of the two.
    pub kubeadm: Result<KubeadmConfig, String>,
    /// The control-plane nodes, and the claimed node even if it has lost that label.
    pub nodes: Vec<Node>,
    /// By node name.
    pub reports: BTreeMap<String, Report>,
    pub jobs: Vec<Job>,
    /// The claimed node's pods, when [`Claim::needs_survey`](super::Claim::needs_survey) asks for them.
    pub survey: Option<Survey>,
    /// The node that this controller runs on.
    pub own_node: Option<String>,
    pub workers: Workers,
    /// Those that the spec or the ledger names.
    pub addons: BTreeMap<Addon, View>,
}

/// There may be thousands, so these come from watches and may lag. The claims on them are in the ledger, which does not.
#[derive(Clone, Debug, Default)]
pub struct Workers {
    /// Every Node that is not labelled as control plane.
    pub nodes: Arc<BTreeMap<String, Arc<Node>>>,
    pub states: Arc<BTreeMap<String, Arc<NodeStateStatus>>>,
    /// By attempt.
    pub jobs: BTreeMap<u64, Job>,
    /// Of those that are being drained.
    pub surveys: BTreeMap<String, Survey>,
    /// When each node's kubelet has lately started, by that node's clock. It has the control plane's too.
    pub kubelet_starts: BTreeMap<String, Vec<Timestamp>>,
    /// `kubelet-config`, if it exists and can be read.
    pub config: Option<KubeadmConfig>,
}

impl Workers {
    pub fn report(&self, node: &str) -> Option<&Report> {
        self.states.get(node)?.report.as_ref()
    }

    pub(super) fn stored(&self) -> Option<&Tree> {
        self.config.as_ref()?.config.as_object()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub spec: ClusterConfigSpec,
    pub sources: Sources,
    /// The values of the annotations.
    pub retry: Option<String>,
    pub release_claim: Option<String>,
    pub renew_certificates: Option<String>,
    pub paused: Option<String>,
    pub approve: Option<String>,
    /// The first object in `rollout.waitFor` that is not available, and why.
    pub unavailable: Option<String>,
    /// Why the stored spec cannot be read. `spec` is then empty.
    pub unreadable: Option<String>,
}

impl Config {
    pub fn revision(&self) -> Result<Revision, String> {
        self.unreadable.clone().map_or_else(|| Revision::freeze_with(&self.spec, &self.sources), Err)
    }
}

#[derive(Clone, Debug)]
pub struct KubeadmConfig {
    pub config: Value,
    /// The attempt that last published to it, or 0.
    pub published: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub is_control_plane: bool,
    pub zone: String,
    pub addresses: Vec<String>,
    /// `None` while it is not Ready.
    pub ready_since: Option<Timestamp>,
    pub unschedulable: bool,
    /// The attempts in the annotations of these names.
    pub cordoned_for: Option<u64>,
    pub released: u64,
    /// Components that are known to be healthy. Unknown counts as unhealthy.
    pub healthy: BTreeSet<Component>,
    /// Components whose mirror pod says nothing yet, or only that their first container runs.
    pub starting: BTreeSet<Component>,
    /// Its API server's `host:port`.
    pub endpoint: Option<String>,
    /// The Kubernetes versions in its static pods' images.
    pub versions: BTreeSet<String>,
    pub labels: BTreeMap<String, String>,
    pub kubelet_version: String,
    /// The kubelet's hash of each of its static pods.
    pub static_pods: Vec<String>,
    /// A hash of its machine ID.
    pub machine: String,
    /// Changes with each boot.
    pub boot: String,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub fn is_linux(&self) -> bool {
        self.labels.get("kubernetes.io/os").is_none_or(|os| os == "linux")
    }

    /// An earlier claim's cordon does not count: it is about to be lifted, or already has been.
    pub(super) fn is_cordoned_for(&self, attempt: u64) -> bool {
        self.unschedulable && self.cordoned_for.is_none_or(|own| own == attempt)
    }

    pub(super) fn matched(&self, revision: &Revision) -> Matched {
        Matched::of(&revision.settings, &self.labels)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: String,
    pub attempt: u64,
    pub state: JobState,
    /// Why its pod is not running or why it failed, if Kubernetes says.
    pub trouble: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    Active,
    Ended,
    Deleting,
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub pods: Vec<drain::Pod>,
    /// Another node is Ready and schedulable.
    pub has_room: bool,
}

impl Survey {
    /// With nowhere to move pods to, a drain would only stop them.
    pub(super) fn pods_to_move(&self) -> &[drain::Pod] {
        if self.has_room { &self.pods } else { &[] }
    }
}

impl Snapshot {
    pub fn any_node(&self, name: &str) -> Option<&Node> {
        self.node(name).or_else(|| self.workers.nodes.get(name).map(|node| &**node))
    }

    pub(super) fn all_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().chain(self.workers.nodes.values().map(|node| &**node))
    }

    /// What a drain's [`Survey`] will find, once kubeturn's own cordons are lifted. Only another worker has room for
    /// a worker's pods.
    pub(super) fn has_room_for_pods_of(&self, name: &str) -> bool {
        let is_worker = self.node(name).is_none();
        self.all_nodes().any(|other| {
            other.name != name
                && other.is_ready()
                && (!other.unschedulable || other.cordoned_for.is_some())
                && (!is_worker || (!other.is_control_plane && other.is_linux()))
        })
    }

    pub(super) fn matched(&self, node: &str, revision: &Revision) -> Option<Matched> {
        Some(self.any_node(node)?.matched(revision))
    }

    pub fn control_plane(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_control_plane)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// A report counts only from the node that got the order.
    pub fn report(&self, node: &str, attempt: u64) -> Option<&Report> {
        self.reports.get(node).filter(|report| report.attempt == attempt)
    }

    /// The latest attempt that left a mark outside the ledger. Reports are untrusted, so they do not count.
    pub(super) fn latest_attempt(&self) -> u64 {
        // Attempts follow the clock. A kubelet can annotate its own Node, and must not use up the numbers.
        let plausible = self.now.as_second().unsigned_abs() + 10_000_000;
        let nodes = self.all_nodes().map(|node| node.released.max(node.cordoned_for.unwrap_or(0)));
        let nodes = nodes.filter(|attempt| *attempt < plausible);
        let published = self.kubeadm.iter().chain(&self.workers.config).map(|stored| stored.published);
        let published = published.chain(self.addons.values().map(View::written));
        nodes
            .chain(self.jobs.iter().chain(self.workers.jobs.values()).map(|job| job.attempt))
            .chain(published)
            .max()
            .unwrap_or(0)
    }

    pub(super) fn job(&self, attempt: u64) -> Option<&Job> {
        self.jobs.iter().find(|job| job.attempt == attempt).or_else(|| self.workers.jobs.get(&attempt))
    }

    pub(super) fn has_stacked_etcd(&self) -> bool {
        self.kubeadm.as_ref().map_or(true, |stored| kubeadm::has_stacked_etcd(&stored.config))
    }

    /// The components that a node should run and that are not known to be healthy.
    pub(super) fn down(&self, node: &Node) -> BTreeSet<Component> {
        let expected = Component::ALL.into_iter().filter(|c| *c != Component::Etcd || self.has_stacked_etcd());
        let is_vouched_for = |component: &Component| {
            let verified =
                self.ledger.verified.as_ref().filter(|verified| verified.uid == node.uid && self.now < verified.until);
            node.starting.contains(component)
                && verified.is_some_and(|verified| verified.components.contains(component))
        };
        expected.filter(|c| !node.is_ready() || !(node.healthy.contains(c) || is_vouched_for(c))).collect()
    }
}
