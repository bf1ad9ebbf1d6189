//! The parts of a snapshot: what the controller has read from the API, as plain values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kubeturn_api::{
    Approval, Certificate, ClusterConfigSpec, Component, EtcdMember, Installer, NodeStateStatus, Report, Version, names,
};
use serde_json::Value;

use crate::document::tree::Tree;
use crate::files::Sources;
use crate::labels::Labels;
use crate::overrides::Matched;
use crate::revision::Revision;
use crate::serving_requests::Request;
use crate::surroundings::outage::{FloatingAddress, Topology};

/// The `ClusterConfig`, and the objects that it refers to.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub spec: ClusterConfigSpec,
    pub sources: Sources,
    /// Its UID and generation.
    pub edition: String,
    /// The client that last wrote the spec.
    pub author: String,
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
        match &self.unreadable {
            Some(why) => Err(why.clone()),
            None => Revision::freeze_with(&self.spec, &self.sources),
        }
    }

    /// Whether a new revision may have to wait for an approval, a window or another object.
    pub(super) fn may_hold_a_change(&self) -> bool {
        let rollout = &self.spec.rollout;
        rollout.approval == Approval::Manual || !rollout.windows.is_empty() || !rollout.wait_for.is_empty()
    }

    /// What pauses it, if anything does.
    pub(super) fn pause(&self) -> Option<String> {
        if self.spec.rollout.paused {
            Some("paused by rollout.paused".into())
        } else if self.paused.as_ref().is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
            Some(format!("paused by the annotation {}; kubeturn resume removes it", names::PAUSED))
        } else {
            None
        }
    }
}

/// The document in `kubeadm-config` or `kubelet-config`.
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
    /// The attempt for which kubeturn has cordoned it.
    pub cordoned_for: Option<u64>,
    /// The last attempt that let go of it.
    pub released: u64,
    /// It has the taint [`names::DRAINED_SOON`].
    pub is_avoided: bool,
    /// Components whose mirror pod is Ready.
    pub healthy: BTreeSet<Component>,
    /// Components whose mirror pod says nothing yet, or only that their first container runs.
    pub starting: BTreeSet<Component>,
    /// Components whose mirror pod says that they have exited or fail their probes.
    pub failing: BTreeSet<Component>,
    /// Since when its API server has failed every probe of the controller's own.
    pub unanswered_since: Option<Timestamp>,
    /// Its API server's `host:port`.
    pub endpoint: Option<String>,
    /// The Kubernetes versions in its static pods' images.
    pub versions: BTreeSet<String>,
    pub labels: Labels,
    /// Those that keep pods away, as `key=value`. Not those that follow a cordon or a condition.
    pub taints: BTreeSet<String>,
    pub kubelet_version: String,
    /// The kubelet's hash of each of its static pods.
    pub static_pods: Vec<String>,
    /// A hash of its machine ID.
    pub machine: String,
    /// Changes with each boot.
    pub boot: String,
    /// The one that has left its mark on the Node.
    pub installer: Option<Installer>,
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub fn is_linux(&self) -> bool {
        self.labels.get("kubernetes.io/os").is_none_or(|os| os == "linux")
    }

    /// Whether its kubelet is one that an upgrade to this version would replace.
    pub fn has_kubelet_before(&self, version: Version) -> bool {
        self.is_linux() && Version::read(&self.kubelet_version).is_some_and(|own| own < version)
    }

    /// An earlier claim's cordon does not count: it is about to be lifted, or already has been.
    pub(super) fn is_cordoned_for(&self, attempt: u64) -> bool {
        self.unschedulable && self.cordoned_for.is_none_or(|own| own == attempt)
    }

    /// The revision's overrides that match its labels.
    pub(super) fn matched(&self, revision: &Revision) -> Matched {
        Matched::by(&revision.settings, |selector| self.labels.meet(selector))
    }

    pub(super) fn hosts(&self, member: &EtcdMember) -> bool {
        is_on_node(member, &self.name, &self.addresses)
    }
}

/// How clients reach the control-plane nodes among `nodes`.
pub fn topology<'a>(
    nodes: &'a [Node],
    kubeadm: &Value,
    floating_address: Option<&'a FloatingAddress>,
    stand_in: Option<bool>,
) -> Topology<'a> {
    let control_plane = || nodes.iter().filter(|node| node.is_control_plane);
    let is_endpoint = |node: &&Node| node.endpoint.as_ref().is_some_and(|own| kubeadm["controlPlaneEndpoint"] == **own);
    let only_server = control_plane().find(is_endpoint).map(|node| node.name.as_str());
    Topology { control_plane_nodes: control_plane().count(), floating_address, only_server, stand_in }
}

pub(super) fn is_on_node(member: &EtcdMember, node: &str, addresses: &[String]) -> bool {
    member.name == node || addresses.contains(&member.address)
}

/// There may be thousands, so these come from watches and may lag. The claims on them are in the ledger, which does not.
#[derive(Clone, Debug, Default)]
pub struct Workers {
    /// Every Node that is not labelled as control plane.
    pub nodes: Arc<BTreeMap<String, Arc<Node>>>,
    pub states: Arc<BTreeMap<String, Arc<NodeStateStatus>>>,
    /// By attempt.
    pub jobs: BTreeMap<u64, Job>,
    /// When each node's kubelet has lately started, by that node's clock. It has the control plane's too.
    pub kubelet_starts: BTreeMap<String, Vec<Timestamp>>,
    /// `kubelet-config`, if it exists and can be read.
    pub config: Option<KubeadmConfig>,
}

impl Workers {
    /// The worker's answer to its latest order.
    pub fn report(&self, node: &str) -> Option<&Report> {
        self.states.get(node)?.report.as_ref()
    }

    /// As the worker last listed them.
    pub fn certificates(&self, node: &str) -> &[Certificate] {
        self.states.get(node).map_or(&[], |state| &state.certificates)
    }

    pub(super) fn kubelet_config(&self) -> Option<&Tree> {
        self.config.as_ref()?.config.as_object()
    }

    /// The only ones that kubeturn changes.
    pub(super) fn on_linux(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(|node| &**node).filter(|node| node.is_linux())
    }
}

/// What the API holds about certificates. No rollout waits for any of it.
#[derive(Clone, Debug, Default)]
pub struct CertificateObjects {
    /// The kubelets' requests for serving certificates that are pending.
    pub requests: Vec<Request>,
    /// The kubeconfig in `cluster-info`, with its resourceVersion. Read only while the cluster's CA is being extended.
    pub cluster_info: Option<(String, String)>,
    /// What `kube-root-ca.crt` gives to pods, likewise.
    pub root_ca: Option<String>,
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
