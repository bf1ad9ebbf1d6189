//! The API server: its objects, and the checks that it makes on a controller's writes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use kubeturn_api::{ClusterConfigStatus, NodeStateStatus, Order, Report, Settings};
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::objects::Request;
use kubeturn_core::drain::{Life, Pod};
use kubeturn_core::rollout::{self, CertificateObjects, Config, JobState, KubeadmConfig, Ledger, Node, job_name};
use kubeturn_core::serving_requests;
use serde_json::Value;

use crate::{AddonObjects, Event, specs};

#[derive(Clone)]
pub struct Api {
    /// Rises with every change to any object.
    pub(crate) version: u64,
    pub ledger: Rc<Ledger>,
    pub(crate) ledger_version: u64,
    pub kubeadm: Rc<KubeadmConfig>,
    pub(crate) kubeadm_version: u64,
    pub kubelet: Rc<KubeadmConfig>,
    pub(crate) kubelet_version: u64,
    pub addons: BTreeMap<Addon, Rc<AddonObjects>>,
    pub(crate) resource: Option<Rc<Resource>>,
    pub nodes: BTreeMap<String, Arc<Node>>,
    pub node_states: BTreeMap<String, Arc<NodeStateStatus>>,
    pub(crate) jobs: BTreeMap<String, Job>,
    /// The Events that kubelets record when they start, by node.
    pub(crate) kubelet_starts: BTreeMap<String, Vec<jiff::Timestamp>>,
    /// The kubelets' requests for serving certificates that are pending.
    pub requests: Vec<serving_requests::Request>,
    /// The kubeconfig in `cluster-info`.
    pub cluster_info: String,
    /// One workload pod per node, until it is evicted.
    pub(crate) pods: BTreeMap<String, Pod>,
    /// How many pods of the Deployment that specs wait for are available. `None` until it exists.
    pub(crate) awaited_pods: Option<u32>,
    /// The budget of every pod.
    pub(crate) budget_is_spent: bool,
    /// The nodes whose pod has spent a budget of its own.
    pub(crate) spent_budgets: BTreeSet<String>,
    /// Once, so that a drain is blocked after its dry run has passed.
    pub spends_budget_on_cordon: bool,
    /// Breaks the claim, to show that the simulator notices.
    pub ignores_ledger_version: bool,
}

/// The ClusterConfig.
#[derive(Clone, Default)]
pub(crate) struct Resource {
    pub config: Config,
    pub settings: Settings,
    pub generation: i64,
    pub version: u64,
    pub status: Option<Rc<ClusterConfigStatus>>,
}

#[derive(Clone)]
pub(crate) struct Job {
    pub order: Rc<Order>,
    pub state: JobState,
    pub trouble: Option<String>,
    /// Seconds until its pod runs.
    pub wait: i64,
}

/// One request, with the resourceVersion that it was based on.
#[derive(Clone)]
pub(crate) enum Write {
    Ledger(Rc<Ledger>, u64),
    Cordon {
        seen: Node,
        attempt: u64,
    },
    Release {
        seen: Node,
        attempt: u64,
    },
    Avoid {
        node: String,
        is_on: bool,
    },
    Evict(Pod),
    CreateJob(Job),
    DeleteJob(String),
    Publish(KubeadmConfig, u64),
    PublishKubelet(KubeadmConfig, u64),
    Addon(Rc<Request>),
    Approve(String),
    ClusterInfo(String),
    /// The controller's part of the NodeStates, where `None` deletes one. No decision reads that part, so these
    /// count as one write.
    NodeStates(Vec<(String, Option<NodeStateStatus>)>),
    Status(Rc<ClusterConfigStatus>, u64),
}

pub(crate) struct Conflict;

impl Api {
    pub(crate) fn new() -> Self {
        Self {
            version: 0,
            ledger: Rc::default(),
            ledger_version: 0,
            kubeadm: Rc::new(KubeadmConfig { config: specs::kubeadm_as_found(), published: 0 }),
            kubeadm_version: 0,
            kubelet: Rc::new(KubeadmConfig { config: specs::kubelet_as_found(), published: 0 }),
            kubelet_version: 0,
            addons: BTreeMap::new(),
            kubelet_starts: BTreeMap::new(),
            requests: Vec::new(),
            cluster_info: String::new(),
            resource: None,
            nodes: BTreeMap::new(),
            node_states: BTreeMap::new(),
            jobs: BTreeMap::new(),
            pods: BTreeMap::new(),
            awaited_pods: None,
            budget_is_spent: false,
            spent_budgets: BTreeSet::new(),
            spends_budget_on_cordon: false,
            ignores_ledger_version: false,
        }
    }

    pub fn spec(&self) -> Option<&kubeturn_api::ClusterConfigSpec> {
        self.resource.as_ref().map(|resource| &resource.config.spec)
    }

    /// `None` while it describes an earlier spec.
    pub fn status(&self) -> Option<&ClusterConfigStatus> {
        let resource = self.resource.as_ref()?;
        resource.status.as_deref().filter(|status| status.observed_generation == resource.generation)
    }

    pub fn is(&self, condition: &str) -> bool {
        self.status().is_some_and(|status| status.conditions.iter().any(|c| c.type_ == condition && c.status == "True"))
    }

    pub fn reason(&self) -> &str {
        self.status().map_or("", |status| &status.conditions[0].reason)
    }

    pub fn message(&self) -> &str {
        self.status().map_or("", |status| &status.conditions[0].message)
    }

    /// The workers' Jobs, or the control plane's.
    pub fn list_jobs(&self, of_workers: bool) -> impl Iterator<Item = rollout::Job> {
        self.jobs.iter().filter(move |(_, job)| job.order.worker.is_some() == of_workers).map(|(name, job)| {
            rollout::Job {
                name: name.clone(),
                attempt: job.order.attempt,
                state: job.state,
                trouble: job.trouble.clone(),
            }
        })
    }

    pub(crate) fn certificates(&self, ledger: &Ledger) -> CertificateObjects {
        let cluster_info = rollout::is_extending_cluster_ca(ledger).then(|| (self.cluster_info.clone(), String::new()));
        CertificateObjects { requests: self.requests.clone(), cluster_info, root_ca: None }
    }

    pub(crate) fn refuses_eviction(&self, node: &str) -> bool {
        self.budget_is_spent || self.spent_budgets.contains(node)
    }

    pub fn edit_kubeadm_config(&mut self, edit: impl FnOnce(&mut Value)) {
        edit(&mut Rc::make_mut(&mut self.kubeadm).config);
        self.kubeadm_version = self.next_version();
    }

    pub fn edit_kubelet_config(&mut self, edit: impl FnOnce(&mut Value)) {
        edit(&mut Rc::make_mut(&mut self.kubelet).config);
        self.kubelet_version = self.next_version();
    }

    pub(crate) fn next_version(&mut self) -> u64 {
        self.version += 1;
        self.version
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let version = self.next_version();
        if let Some(node) = self.nodes.get_mut(name).map(Arc::make_mut) {
            edit(node);
            node.resource_version = version.to_string();
        }
    }

    pub(crate) fn edit_resource(&mut self, edit: impl FnOnce(&mut Resource)) {
        let version = self.next_version();
        if let Some(resource) = self.resource.as_mut().map(Rc::make_mut) {
            edit(resource);
            resource.version = version;
        }
    }

    /// Whether the NodeState took the report or holds a later one.
    pub(crate) fn deliver(&mut self, node: &str, report: &Report) -> bool {
        let is_worker = self.is_worker(node);
        let Some(state) = self.node_states.get_mut(node) else { return false };
        let mut new = NodeStateStatus::clone(state);
        new.take_report(report.clone(), is_worker);
        if state.report.as_ref().is_none_or(|old| old.attempt <= report.attempt) && **state != new {
            *state = Arc::new(new);
            self.version += 1;
        }
        true
    }

    fn is_worker(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(|node| !node.is_control_plane)
    }

    pub(crate) fn write(&mut self, write: Write) -> Result<Option<Event>, Conflict> {
        if !self.is_current(&write) {
            return Err(Conflict);
        }
        let version = self.next_version();
        Ok(match write {
            Write::Ledger(ledger, _) => {
                let before = std::mem::replace(&mut self.ledger, Rc::clone(&ledger));
                self.ledger_version = version;
                Some(Event::LedgerSaved { before, after: ledger })
            }
            Write::Cordon { seen, attempt } => {
                self.edit_node(&seen.name, |node| (node.unschedulable, node.cordoned_for) = (true, Some(attempt)));
                self.budget_is_spent |= std::mem::take(&mut self.spends_budget_on_cordon);
                Some(Event::Cordoned(seen.name))
            }
            Write::Release { seen, attempt } => {
                self.edit_node(&seen.name, |node| {
                    node.unschedulable &= node.cordoned_for.take().is_none();
                    node.released = attempt;
                });
                Some(Event::Released(seen.name))
            }
            Write::Avoid { node, is_on } => {
                self.edit_node(&node, |node| node.is_avoided = is_on);
                Some(Event::Avoided(node, is_on))
            }
            Write::Evict(evicted) => self.evict(&evicted.uid),
            Write::CreateJob(job) => {
                let (name, order) = (job_name(job.order.task, job.order.attempt), Rc::clone(&job.order));
                self.node_states.entry(order.node.clone()).or_default();
                let is_new = !self.jobs.contains_key(&name);
                self.jobs.entry(name).or_insert(job);
                is_new.then_some(Event::JobCreated(order))
            }
            Write::DeleteJob(name) => self.jobs.get_mut(&name).map(|job| {
                job.state = JobState::Deleting;
                Event::JobDeleted(name)
            }),
            Write::Publish(config, _) => {
                (self.kubeadm, self.kubeadm_version) = (Rc::new(config), version);
                Some(Event::Published(Rc::clone(&self.kubeadm)))
            }
            Write::PublishKubelet(config, _) => {
                (self.kubelet, self.kubelet_version) = (Rc::new(config), version);
                Some(Event::PublishedKubelet(Rc::clone(&self.kubelet)))
            }
            Write::Addon(request) => self.write_addon(&request)?.then_some(Event::AddonWritten(request)),
            Write::Approve(name) => {
                self.requests.retain(|request| request.name != name);
                None
            }
            Write::ClusterInfo(kubeconfig) => {
                self.cluster_info = kubeconfig;
                None
            }
            Write::NodeStates(states) => {
                for (name, state) in states {
                    let old = self.node_states.remove(&name).unwrap_or_default();
                    let Some(mut state) = state else { continue };
                    state.report.clone_from(&old.report);
                    if self.is_worker(&name) {
                        state.certificates.clone_from(&old.certificates);
                    }
                    self.node_states.insert(name, Arc::new(state));
                }
                None
            }
            Write::Status(status, _) => {
                self.edit_resource(|resource| resource.status = Some(Rc::clone(&status)));
                Some(Event::Status(status))
            }
        })
    }

    fn evict(&mut self, uid: &str) -> Option<Event> {
        let node = self.pods.iter().find(|(_, pod)| pod.uid == uid)?.0.clone();
        if self.refuses_eviction(&node) {
            return None;
        }
        self.pods.get_mut(&node)?.life = Life::Terminating;
        Some(Event::Evicted(node))
    }

    fn is_current(&self, write: &Write) -> bool {
        match write {
            Write::Ledger(_, version) => *version == self.ledger_version || self.ignores_ledger_version,
            Write::Cordon { seen, .. } | Write::Release { seen, .. } => {
                self.nodes.get(&seen.name).is_some_and(|node| node.resource_version == seen.resource_version)
            }
            Write::Publish(_, version) => *version == self.kubeadm_version,
            Write::PublishKubelet(_, version) => *version == self.kubelet_version,
            Write::Status(_, version) => self.resource.as_ref().is_some_and(|resource| resource.version == *version),
            // An addon's objects make their own checks.
            Write::Addon(_)
            | Write::Avoid { .. }
            | Write::Evict(_)
            | Write::CreateJob(_)
            | Write::DeleteJob(_)
            | Write::Approve(_)
            | Write::ClusterInfo(_)
            | Write::NodeStates(_) => true,
        }
    }
}
