//! Reads the workers, their records and their Jobs from watches, so that a reconcile makes no request for each.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::batch::v1::{Job, JobStatus};
use k8s_openapi::api::core::v1::{Node, NodeAddress, NodeCondition, NodeSpec, NodeStatus, NodeSystemInfo};
use kube::api::ObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use kubeturn_api::{CertificateKind, NodeState, NodeStateStatus, names};
use kubeturn_core::rollout::{self, JobState, Ledger, Workers};
use serde::Deserialize;
use tokio::sync::Notify;

use crate::cache::Cache;
use crate::certificates::Requests;
use crate::kubelet_starts::KubeletStarts;
use crate::nodes::CONTROL_PLANE_NODES;
use crate::{Error, jobs, nodes};

/// By now a Job with no report is worth the requests that ask why.
const SLOW_START: SignedDuration = SignedDuration::from_secs(20);

/// A Node without its list of images, which is most of it.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Node)]
struct SlimNode {
    metadata: ObjectMeta,
    spec: Option<NodeSpec>,
    #[serde(default)]
    status: SlimStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SlimStatus {
    addresses: Option<Vec<NodeAddress>>,
    conditions: Option<Vec<NodeCondition>>,
    node_info: Option<NodeSystemInfo>,
}

/// A Job without its order.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Job)]
struct SlimJob {
    metadata: ObjectMeta,
    status: Option<JobStatus>,
}

pub(crate) struct Watches {
    nodes: Cache<rollout::Node>,
    states: Cache<NodeStateStatus>,
    /// Each with its UID.
    jobs: Cache<Option<(rollout::Job, String)>>,
    kubelet_starts: KubeletStarts,
    pub(crate) requests: Requests,
}

fn summarise(SlimNode { metadata, spec, status }: SlimNode) -> rollout::Node {
    let SlimStatus { addresses, conditions, node_info } = status;
    let status = NodeStatus { addresses, conditions, node_info, ..NodeStatus::default() };
    nodes::describe(&Node { metadata, spec, status: Some(status) }, &[])
}

/// Without what no decision reads, since thousands of them would take memory.
fn summarise_state(state: NodeState) -> NodeStateStatus {
    let mut status = NodeStateStatus { preview: None, log: Vec::new(), ..state.status.unwrap_or_default() };
    status.certificates.retain(|certificate| certificate.kind != CertificateKind::SelfSigned);
    status.certificates.shrink_to_fit();
    for certificate in &mut status.certificates {
        certificate.issuer = String::new();
    }
    status
}

impl Watches {
    pub(crate) fn start(client: &Client, wake: &Arc<Notify>) -> Self {
        let (workers, jobs) = (format!("!{CONTROL_PLANE_NODES}"), Api::default_namespaced(client.clone()));
        let more_than_a_heartbeat = |old: &rollout::Node, new: &rollout::Node| {
            *old != rollout::Node { resource_version: old.resource_version.clone(), ..new.clone() }
        };
        let job = |SlimJob { metadata, status }| {
            let job = Job { metadata, status, spec: None };
            Some((jobs::describe(&job)?, job.uid()?))
        };
        let labelled = |labels: &str| Config::default().labels(labels);
        Self {
            nodes: Cache::start(Api::all(client.clone()), labelled(&workers), wake, summarise, more_than_a_heartbeat),
            states: Cache::start(Api::all(client.clone()), Config::default(), wake, summarise_state, |old, new| {
                old.report != new.report
            }),
            jobs: Cache::start(jobs, labelled(names::WORKER), wake, job, PartialEq::ne),
            kubelet_starts: KubeletStarts::watch(client, wake),
            requests: Requests::watch(client, wake),
        }
    }

    /// `planes` were read live, and so overrule a watch that still has one of them as a worker.
    pub(crate) async fn read(
        &self,
        client: &Client,
        ledger: &Ledger,
        planes: &[rollout::Node],
    ) -> Result<Workers, Error> {
        let (mut nodes, jobs) = (self.nodes.read().await?, self.jobs.read().await?);
        let states = self.states.read().await?;
        for plane in planes {
            if nodes.contains_key(&plane.name) {
                Arc::make_mut(&mut nodes).remove(&plane.name);
            }
        }
        let claims = &ledger.workers.claims;
        let oldest = claims.iter().filter(|(_, claim)| claim.has_order()).min_by_key(|(_, claim)| claim.attempt);
        let slow = oldest.filter(|(_, claim)| claim.since + SLOW_START < Timestamp::now());
        let mut described = BTreeMap::new();
        for (job, uid) in jobs.values().filter_map(|job| job.as_ref().as_ref()) {
            let mut job = job.clone();
            if job.state == JobState::Active && slow.is_some_and(|(_, claim)| claim.attempt == job.attempt) {
                job.trouble = jobs::trouble(client, uid).await.unwrap_or_default();
            }
            described.insert(job.attempt, job);
        }
        Ok(Workers { nodes, states, jobs: described, kubelet_starts: self.kubelet_starts.by_node(), config: None })
    }
}
