//! Builds one pass's snapshot.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use kubeturn_api::{ClusterConfig, NodeState, names};
use kubeturn_core::files::Sources;
use kubeturn_core::kubeadm;
use kubeturn_core::rollout::{Config, KubeadmConfig, Snapshot};

use crate::error::Action;
use crate::{Controller, Error, drain, files, jobs, ledger, nodes};

pub(crate) const KUBEADM_CONFIG: &str = "kubeadm-config";
pub(crate) const CLUSTER_CONFIGURATION: &str = "ClusterConfiguration";

/// A snapshot, and the objects behind it that an effect or a status may write back.
pub(crate) struct Observed {
    pub snapshot: Snapshot,
    pub config: Option<ClusterConfig>,
    pub ledger: Option<ConfigMap>,
    pub kubeadm: Option<ConfigMap>,
    pub node_states: Vec<NodeState>,
    pub contents: files::Contents,
}

impl Controller {
    pub(crate) async fn read_config(&self) -> Result<Option<ClusterConfig>, Error> {
        let config = Api::<ClusterConfig>::all(self.connection.client()).get_opt(names::CLUSTER).await;
        Ok(config.action("read the ClusterConfig")?.filter(|config| config.metadata.deletion_timestamp.is_none()))
    }

    pub(crate) async fn observe(&self) -> Result<Observed, Error> {
        let client = &self.connection.client();
        // First, so that nothing else is older. Anything newer makes the next write of the ledger fail.
        let (ledger, ledger_object) = ledger::read(client).await?;
        let claim = ledger.claim.as_ref();
        let (config, kubeadm, nodes, jobs) = tokio::try_join!(
            self.read_config(),
            async { ledger::config_maps(client).get_opt(KUBEADM_CONFIG).await.action("read kubeadm-config") },
            nodes::read(&self.connection, claim.map(|claim| claim.node.as_str())),
            jobs::read(client),
        )?;
        // After the Jobs, so that one which has ended is seen with its report.
        let node_states = Api::<NodeState>::all(client.clone()).list(&ListParams::default()).await;
        let node_states = node_states.action("list the NodeStates")?.items;
        let survey = match claim.filter(|claim| claim.needs_survey()) {
            Some(claim) => Some(drain::survey(client, &claim.node).await?),
            None => None,
        };
        let report = |state: &NodeState| Some((state.name_any(), state.status.as_ref()?.report.clone()?));
        let stored = describe_kubeadm(kubeadm.as_ref());
        let pki = kubeadm::pki(stored.as_ref().map_or(&serde_json::Value::Null, |stored| &stored.config));
        let (found, contents) = files::read(client, config.as_ref().map(|config| &config.spec)).await?;
        let snapshot = Snapshot {
            now: jiff::Timestamp::now(),
            config: config.as_ref().map(|config| Config {
                spec: config.spec.clone(),
                sources: Sources { found, pki },
                renew_certificates: config.annotations().get(names::RENEW_CERTIFICATES).cloned(),
                retry: config.annotations().get(names::RETRY).cloned(),
                release_claim: config.annotations().get(names::RELEASE_CLAIM).cloned(),
            }),
            ledger,
            kubeadm: stored,
            nodes,
            reports: node_states.iter().filter_map(report).collect(),
            jobs,
            survey,
            own_node: self.own_node.clone(),
        };
        Ok(Observed { snapshot, config, ledger: ledger_object, kubeadm, node_states, contents })
    }
}

pub(crate) fn cluster_configuration(object: &ConfigMap) -> Option<&String> {
    object.data.as_ref()?.get(CLUSTER_CONFIGURATION)
}

fn describe_kubeadm(object: Option<&ConfigMap>) -> Result<KubeadmConfig, String> {
    let object = object.ok_or("it does not exist, so kubeadm did not make this cluster")?;
    Ok(KubeadmConfig {
        config: kubeadm::parse(cluster_configuration(object).ok_or("it has no ClusterConfiguration")?)?,
        published: object.annotations().get(names::PUBLISHED).and_then(|attempt| attempt.parse().ok()).unwrap_or(0),
    })
}
