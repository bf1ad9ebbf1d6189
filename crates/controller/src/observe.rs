//! Builds one reconcile's snapshot.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{Api, ResourceExt};
use kubeturn_api::{ClusterConfig, NodeState, NodeStateStatus, names};
use kubeturn_core::rollout::{self, Config, KubeadmConfig, Ledger, Read, Snapshot};
use kubeturn_core::{kubeadm, yaml};

use crate::error::Action;
use crate::resource::{Stored, author};
use crate::workers::Watches;
use crate::{Controller, Error, Role, addons, awaited, certificates, drain, files, jobs, ledger, nodes, surroundings};

/// A snapshot, and the objects behind it that an effect or a status may write back.
pub(crate) struct Observed {
    pub snapshot: Snapshot,
    pub config: Option<ClusterConfig>,
    pub ledger: Option<ConfigMap>,
    pub kubeadm: Option<ConfigMap>,
    pub kubelet: Option<ConfigMap>,
    /// Those of the control plane.
    pub node_states: BTreeMap<String, NodeStateStatus>,
    pub contents: files::Contents,
    /// The control plane's agent Jobs that the controller manager has given no pod.
    pub podless: Vec<Job>,
    /// The errors behind the snapshot's own list.
    pub failed_reads: Vec<Error>,
}

/// The reads that have failed, of those that some work can do without.
#[derive(Default)]
struct FailedReads(Vec<(Read, Error)>);

impl FailedReads {
    fn take<T>(&mut self, read: Read, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.0.push((read, error))).ok()
    }
}

impl Observed {
    /// For what cannot do without any part.
    pub fn whole(mut self) -> Result<Self, Error> {
        match self.failed_reads.pop() {
            Some(error) => Err(error),
            None => Ok(self),
        }
    }

    pub fn ready_condition(&self) -> Option<&Condition> {
        self.config.as_ref()?.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == "Ready")
    }

    pub fn node_state(&self, name: &str) -> Option<&NodeStateStatus> {
        match self.snapshot.node(name) {
            Some(_) => self.node_states.get(name),
            None => self.snapshot.workers.states.get(name).map(|state| &**state),
        }
    }
}

impl Controller {
    pub(crate) async fn observe(&self, watches: &Watches) -> Result<Observed, Error> {
        let client = &self.connection.client();
        // First, so that nothing else is older. Anything newer makes the next write of the ledger fail.
        let (ledger, object) = ledger::read(client).await?;
        let config = if self.role == Role::Leaving { None } else { self.read_config().await? };
        Ok(Observed { ledger: object, ..Box::pin(self.observe_for(watches, ledger, config)).await? })
    }

    pub(crate) async fn observe_for(
        &self,
        watches: &Watches,
        ledger: Ledger,
        stored: Option<Stored>,
    ) -> Result<Observed, Error> {
        let unreadable = stored.as_ref().and_then(|stored| stored.unreadable.clone());
        let config = stored.map(|stored| stored.config);
        let client = &self.connection.client();
        let claim = ledger.claim.as_ref();
        let read = async |which: rollout::ConfigMap| {
            ledger::config_maps(client).get_opt(which.name()).await.action(format!("read {}", which.name()))
        };
        let (kubeadm, kubelet, nodes, (jobs, podless)) = tokio::try_join!(
            read(rollout::ConfigMap::Kubeadm),
            read(rollout::ConfigMap::Kubelet),
            nodes::read(&self.connection, claim.map(|claim| claim.node.as_str())),
            jobs::read(client),
        )?;
        // After the Jobs, so that one which has ended is seen with its report.
        let api = Api::<NodeState>::all(client.clone());
        let names: BTreeSet<_> = nodes.iter().map(|node| &node.name).chain(claim.map(|claim| &claim.node)).collect();
        let states = futures::future::try_join_all(names.into_iter().map(|name| api.get_opt(name))).await;
        let states = states.action("read the NodeStates")?.into_iter().flatten();
        let node_states: BTreeMap<_, _> =
            states.map(|state| (state.name_any(), state.status.unwrap_or_default())).collect();
        let mut failed = FailedReads::default();
        let mut workers = failed.take(Read::Workers, watches.read(client, &ledger, &nodes).await).unwrap_or_default();
        workers.config = kubelet.as_ref().and_then(|object| {
            Some(KubeadmConfig {
                config: yaml::parse(stored_text(object, rollout::ConfigMap::Kubelet)?).ok()?,
                published: published(object),
            })
        });
        let mut pods_to_evict = BTreeMap::new();
        for (name, pods) in drain::pods_on(client, &ledger.draining_nodes().map(String::as_str).collect()).await {
            if let Some(pods) = failed.take(Read::Pods(name.clone()), pods) {
                pods_to_evict.insert(name, pods);
            }
        }
        let report = |(name, state): (&String, &NodeStateStatus)| Some((name.clone(), state.report.clone()?));
        let stored = describe_kubeadm(kubeadm.as_ref());
        let pki = kubeadm::pki(stored.as_ref().map_or(&serde_json::Value::Null, |stored| &stored.config));
        let references = files::read(client, config.as_ref().map(|config| &config.spec), pki).await;
        let (sources, contents) = failed.take(Read::References, references).unwrap_or_default();
        let awaited = config.as_ref().map_or(&[][..], |config| &config.spec.rollout.wait_for);
        let unavailable = awaited::first_unavailable(client, awaited).await;
        let certificates = Box::pin(certificates::read(client, &watches.requests, &ledger)).await;
        let mut snapshot = Snapshot {
            now: jiff::Timestamp::now(),
            config: config.as_ref().map(|config| Config {
                spec: config.spec.clone(),
                sources,
                edition: format!("{}/{}", config.uid().unwrap_or_default(), config.metadata.generation.unwrap_or(0)),
                author: author(config),
                unreadable,
                renew_certificates: config.annotations().get(names::RENEW_CERTIFICATES).cloned(),
                paused: config.annotations().get(names::PAUSED).cloned(),
                approve: config.annotations().get(names::APPROVE).cloned(),
                unavailable,
                retry: config.annotations().get(names::RETRY).cloned(),
                release_claim: config.annotations().get(names::RELEASE_CLAIM).cloned(),
            }),
            ledger,
            kubeadm: stored,
            nodes,
            reports: node_states.iter().filter_map(report).collect(),
            jobs,
            pods_to_evict,
            own_node: self.own_node.clone(),
            workers,
            addons: BTreeMap::new(),
            admission: None,
            floating_address: failed
                .take(Read::FloatingAddress, surroundings::floating_address(client).await)
                .flatten(),
            certificates,
            failed_reads: BTreeMap::new(),
        };
        snapshot.admission = Box::pin(self.try_admission(&snapshot)).await;
        for addon in addons::wanted(&snapshot) {
            let view = Box::pin(addons::read(client, self.role, addon, &snapshot)).await;
            snapshot.addons.extend(failed.take(Read::Addon(addon), view).map(|view| (addon, view)));
        }
        snapshot.failed_reads = failed.0.iter().map(|(read, error)| (read.clone(), error.to_string())).collect();
        let failed_reads = failed.0.into_iter().map(|(_, error)| error).collect();
        Ok(Observed { snapshot, config, ledger: None, kubeadm, kubelet, node_states, contents, podless, failed_reads })
    }
}

pub(crate) fn stored_text(object: &ConfigMap, which: rollout::ConfigMap) -> Option<&String> {
    object.data.as_ref()?.get(which.key())
}

fn published(object: &ConfigMap) -> u64 {
    object.annotations().get(names::PUBLISHED).and_then(|attempt| attempt.parse().ok()).unwrap_or(0)
}

fn describe_kubeadm(object: Option<&ConfigMap>) -> Result<KubeadmConfig, String> {
    let object = object.ok_or("it does not exist, so kubeadm did not make this cluster")?;
    Ok(KubeadmConfig {
        config: kubeadm::parse(
            stored_text(object, rollout::ConfigMap::Kubeadm).ok_or("it has no ClusterConfiguration")?,
        )?,
        published: published(object),
    })
}
