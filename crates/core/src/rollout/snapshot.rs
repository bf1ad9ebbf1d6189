//! All that one reconcile knows about the cluster. Nothing changes it while the decision is made.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{Component, Installer, Report};
use serde_json::Value;

use super::cluster::{CertificateObjects, Config, Job, KubeadmConfig, Node, Workers, topology};
use super::ledger::Ledger;
use super::policy::Policy;
use crate::addons::Addon;
use crate::addons::view::View;
use crate::certificates::authorities;
use crate::certificates::expiry::{self, Margins};
use crate::surroundings::admission::Refusal;
use crate::surroundings::installer;
use crate::surroundings::outage::{FloatingAddress, Topology};
use crate::{drain, kubeadm};

/// A busy API server can miss a few probes.
const OUT_OF_REACH_AFTER: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub now: Timestamp,
    pub config: Option<Config>,
    /// As it is stored. A decision edits a copy.
    pub ledger: Ledger,
    /// Or why it cannot be used. Read after the ledger, so it is never the older of the two.
    pub kubeadm: Result<KubeadmConfig, String>,
    /// The control-plane nodes, and the claimed node even if it has lost that label.
    pub nodes: Vec<Node>,
    /// Those nodes' latest reports, by name.
    pub reports: BTreeMap<String, Report>,
    /// Those for control-plane nodes.
    pub jobs: Vec<Job>,
    /// For each node that [`Ledger::draining_nodes`] names.
    pub pods_to_evict: BTreeMap<String, Vec<drain::Pod>>,
    /// The node that this controller runs on.
    pub own_node: Option<String>,
    pub workers: Workers,
    /// Those that the spec or the ledger names.
    pub addons: BTreeMap<Addon, View>,
    /// Why the API would not admit an agent. It is asked only when [`needs_dry_run`](super::needs_dry_run) says so.
    pub admission: Option<Refusal>,
    pub floating_address: Option<FloatingAddress>,
    pub certificates: CertificateObjects,
    /// What could not be read, with the error. Its part above is empty.
    pub failed_reads: BTreeMap<Read, String>,
}

/// A part of the snapshot that some work can do without. With any other missing, nothing is decided.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    /// The Secrets and ConfigMaps that the spec refers to.
    References,
    /// Their Nodes, reports and Jobs.
    Workers,
    Addon(Addon),
    /// On this node.
    Pods(String),
    /// Its Lease. No work waits for it, since a node moves the address by itself.
    FloatingAddress,
}

impl Snapshot {
    pub fn control_plane(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.is_control_plane)
    }

    /// A control-plane node.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// A control-plane node or a worker.
    pub fn any_node(&self, name: &str) -> Option<&Node> {
        self.node(name).or_else(|| self.workers.nodes.get(name).map(|node| &**node))
    }

    pub fn all_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().chain(self.workers.nodes.values().map(|node| &**node))
    }

    /// Whether a drain would move the node's pods, and not only stop them. They tolerate its own taints, so another
    /// node with no more than those can take them.
    pub(super) fn has_room_for_pods_of(&self, name: &str) -> bool {
        let Some(node) = self.any_node(name) else { return false };
        self.all_nodes().any(|other| {
            other.name != name
                && other.is_ready()
                && other.is_linux()
                && (!other.unschedulable || self.is_soon_uncordoned(other))
                && other.taints.is_subset(&node.taints)
        })
    }

    fn is_soon_uncordoned(&self, node: &Node) -> bool {
        let record = &self.ledger.workers;
        node.cordoned_for.is_some()
            && !record.claims.get(&node.name).is_some_and(|claim| record.is_silent(claim, self.now))
    }

    /// A control-plane node's answer to one order.
    pub fn report(&self, node: &str, attempt: u64) -> Option<&Report> {
        self.reports.get(node).filter(|report| report.attempt == attempt)
    }

    pub(super) fn job(&self, attempt: u64) -> Option<&Job> {
        self.jobs.iter().find(|job| job.attempt == attempt).or_else(|| self.workers.jobs.get(&attempt))
    }

    /// The latest attempt that left a mark outside the ledger. Reports are untrusted, so they do not count.
    pub(super) fn latest_attempt(&self) -> u64 {
        // Attempts follow the clock. A kubelet can annotate its own Node, and must not use up the numbers.
        let plausible = self.now.as_second().unsigned_abs() + 10_000_000;
        let on_nodes = self.all_nodes().map(|node| node.released.max(node.cordoned_for.unwrap_or(0)));
        let on_nodes = on_nodes.filter(|attempt| *attempt < plausible);
        let on_jobs = self.jobs.iter().chain(self.workers.jobs.values()).map(|job| job.attempt);
        let on_config_maps = self.kubeadm.iter().chain(&self.workers.config).map(|stored| stored.published);
        let on_addons = self.addons.values().map(View::written);
        on_nodes.chain(on_jobs).chain(on_config_maps).chain(on_addons).max().unwrap_or(0)
    }

    pub(super) fn has_stacked_etcd(&self) -> bool {
        self.kubeadm.as_ref().map_or(true, |stored| kubeadm::has_stacked_etcd(&stored.config))
    }

    pub(super) fn installer(&self) -> Option<Installer> {
        let reported = self.ledger.inventories.values().filter_map(|inventory| inventory.installer);
        let on_nodes = self.control_plane().filter_map(|node| node.installer).chain(reported);
        installer::find(&self.kubeadm.as_ref().ok()?.config, on_nodes)
    }

    pub(super) fn topology(&self, policy: &Policy) -> Topology<'_> {
        let config = self.kubeadm.as_ref().map_or(&Value::Null, |stored| &stored.config);
        topology(&self.nodes, config, self.floating_address.as_ref(), policy.stand_in)
    }

    /// The components that a control-plane node should run and that are not known to be healthy.
    pub(super) fn down(&self, node: &Node) -> BTreeSet<Component> {
        let mut down = BTreeSet::from(Component::ALL);
        if !self.has_stacked_etcd() {
            down.remove(&Component::Etcd);
        }
        if node.is_ready() {
            down.retain(|component| !node.healthy.contains(component) && !self.is_just_verified(node, *component));
        }
        if node.unanswered_since.is_some() {
            down.insert(Component::ApiServer);
        }
        down
    }

    /// Those of them that are known to be down: the kubelet says so, or the API server has long been out of reach.
    /// A doubt closes the gate for other nodes, but does not let this one skip it.
    pub(super) fn broken(&self, node: &Node) -> BTreeSet<Component> {
        let is_out_of_reach = node.unanswered_since.is_some_and(|since| self.now >= since + OUT_OF_REACH_AFTER);
        let mut broken = &self.down(node) & &node.failing;
        if is_out_of_reach {
            broken.insert(Component::ApiServer);
        }
        broken
    }

    /// Whether the node has seen the component healthy, and its kubelet has yet to probe it.
    fn is_just_verified(&self, node: &Node, component: Component) -> bool {
        let Some(verified) = &self.ledger.verified else { return false };
        verified.uid == node.uid
            && self.now < verified.until
            && verified.components.contains(&component)
            && node.starting.contains(&component)
    }

    /// The defaults stand in for a section that is refused, so that an undo or a renewal can go on.
    pub(super) fn policy(&self) -> Policy {
        let Some(config) = &self.config else { return Policy::default() };
        Policy::new(&config.spec.rollout).unwrap_or_default()
    }

    /// The value of the annotation `release-claim`.
    pub(super) fn release_request(&self) -> Option<&String> {
        self.config.as_ref()?.release_claim.as_ref()
    }

    /// How long a new certificate lasts.
    pub(crate) fn lifetime(&self) -> SignedDuration {
        expiry::lifetime(self.kubeadm.as_ref().map_or(&Value::Null, |stored| &stored.config))
    }

    pub(crate) fn margins(&self) -> Margins {
        let spec = self.config.as_ref().map(|config| &config.spec.certificates);
        Margins {
            leaves: self.renewal_margin(),
            authorities: spec.and_then(|spec| authorities::extend_before(spec).ok()?),
        }
    }

    /// A refused `renewBefore` still shows that the user wants renewal, so a safe margin stands in for it.
    pub(crate) fn renewal_margin(&self) -> Option<SignedDuration> {
        let lifetime = self.lifetime();
        expiry::renew_before(&self.config.as_ref()?.spec.certificates, lifetime).unwrap_or(Some(lifetime / 3))
    }
}
