//! What the controller sends to a node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    AcceptedRisk, AuthorityOrder, Component, ComponentSpec, ContainerRuntimeSpec, CoreDnsSpec, FrozenFile,
    HardeningSpec, KeyOrder, KubeProxySpec, KubeletSpec, NameChanges, NodeSelector, PublishedField, Release,
    RotationOrder, RotationSettings, SecretsEncryption, ServingCertificate, UpgradeOrder, is_default,
};

/// An agent refuses an order of a later format.
pub const ORDER_FORMAT: u32 = 2;

/// What the user set for nodes and addons, in one spelling and with defaults left out. Its hash names a revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// Only components with something set are present.
    #[serde(default, skip_serializing_if = "is_default")]
    pub control_plane: BTreeMap<Component, ComponentSpec>,
    /// By name. Their volume and flags are in `control_plane`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<Component, BTreeMap<String, FrozenFile>>,
    /// The values of the variables in `control_plane` that come from Secrets, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_variables: BTreeMap<Component, BTreeMap<String, FrozenFile>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub certificate_names: BTreeMap<ServingCertificate, NameChanges>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet: KubeletSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_runtime: ContainerRuntimeSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hardening: HardeningSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kube_proxy: KubeProxySpec,
    #[serde(default, rename = "coreDNS", skip_serializing_if = "is_default")]
    pub core_dns: CoreDnsSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets_encryption: Option<SecretsEncryption>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rotation: RotationSettings,
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: Option<Release>,
    /// kubeturn approves the kubelets' requests for serving certificates. The settings that need those are above.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet_serving: bool,
    /// In order. An order has none: those that match its node are merged into the rest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Vec<FrozenOverride>,
}

impl Settings {
    /// All that a worker may be told, apart from overrides.
    #[must_use]
    pub fn for_worker(&self) -> Self {
        let Self { kubelet, container_runtime, hardening, release, kubelet_serving, .. } = self.clone();
        Self { kubelet, container_runtime, hardening, release, kubelet_serving, ..Self::default() }
    }

    /// Whether it has anything for a worker's kubelet or host. Overrides do not count.
    pub fn is_for_workers(&self) -> bool {
        !self.kubelet.is_empty() || !is_default(&self.container_runtime) || !is_default(&self.hardening)
    }

    /// The kubelet stands for all that every node has.
    pub fn concerns(&self, component: Component) -> bool {
        self.control_plane.contains_key(&component)
            || (component == Component::Kubelet && self.is_for_workers())
            || self.overrides.iter().any(|entry| entry.settings.concerns(component))
            || self.files.contains_key(&component)
            || self.certificate_names.keys().any(|certificate| certificate.component() == component)
    }
}

/// An override in a revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FrozenOverride {
    pub name: String,
    pub selector: NodeSelector,
    pub settings: Settings,
}

/// Everything that a node needs for one task, so that it can finish without the API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent, and stored under these names")]
pub struct Order {
    pub format: u32,
    /// Rises with every order in the cluster. A node never acts on one below the last that it took.
    pub attempt: u64,
    pub node: String,
    pub node_uid: String,
    pub task: Task,
    pub revision: String,
    pub settings: Settings,
    pub accept_risks: Vec<AcceptedRisk>,
    pub kubeadm: KubeadmConfigs,
    /// The only components that the controller cleared for a restart.
    pub restarts: BTreeSet<Component>,
    /// The other API servers, as `host:port`. If none answers, a failure is the network's and not the change's.
    pub peers: Vec<String>,
    pub node_timeout: SignedDuration,
    pub min_ready: SignedDuration,
    /// An agent Job without its order. The API must still admit it after the change.
    #[serde(default)]
    pub agent_job: Value,
    /// Where its Job and its witnesses run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// For a node with no control plane: the name under which it is to confirm `settings`, which are only a worker's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worker: Option<String>,
    /// The node has not been drained, so it must answer `NeedsDrain` to a change that would disturb its pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spare_pods: bool,
    /// No drain will empty the node, so it must refuse a change that would end its pods.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keeps_pods: bool,
    /// What the node's `config.yaml` may have absorbed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub published: Vec<PublishedField>,
    /// For a rehearsal: what `kubelet-config` will hold, if that changes. It is all that a joining node starts with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub joining_kubelet: Option<Map<String, Value>>,
    /// For an inspection that is to compare the node with `settings`: what `kubelet-config` holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compare: Option<Map<String, Value>>,
    /// A second API server is to serve while the node's own restarts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stand_in: bool,
    /// The spec does not ask for the stand-in, so the change goes ahead on a node that cannot run one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stand_in_is_optional: bool,
    /// Without a stand-in, the node's own components may use one of the `peers` while its API server restarts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_bypass: bool,
    /// Another node is rehearsing the static pods, so this one only has to say what its own inputs are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shares_rehearsal: bool,
    /// The digests of files that the applied revision did not take from a Secret. Only such old content may be shown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub public_digests: BTreeSet<String>,
    /// For `kubeturn plan` or `inspect`. No ledger knows it, and its report goes to the NodeState's `preview`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_preview: bool,
    /// A hash of the Node's machine ID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub authorities: AuthorityOrder,
    /// Without it, as in every undo, the node leaves its encryption keys as they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<KeyOrder>,
    /// Likewise for the rotation in hand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Box<RotationOrder>>,
    /// The upgrade in hand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeOrder>,
    /// The last change that the ledger has given this node. One that has taken a later one does nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_change: Option<u64>,
}

impl Order {
    /// Whether its ledger does not know the change that the node has `taken` last. A preview's copy has no claim, so it
    /// cannot tell.
    pub fn is_behind(&self, taken: u64) -> bool {
        !self.is_preview && taken < self.attempt && self.last_change.is_some_and(|known| known < taken)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Task {
    /// Report on etcd and the certificates, and if asked on drift.
    Inspect,
    /// Plan, check and rehearse, changing nothing.
    Rehearse,
    Apply,
    /// Apply a revision that the node ran before, with no guards.
    Undo,
    /// Renew the certificates, and leave the node on the revision that it has.
    Renew,
    /// Do the [`CampaignTask`](crate::CampaignTask) in `keys`.
    #[serde(rename = "Chore")]
    Campaign,
}

impl Task {
    pub fn writes(self) -> bool {
        matches!(self, Self::Apply | Self::Undo | Self::Renew)
    }
}

/// kubeadm's `ClusterConfiguration`, untyped so that unknown fields stay.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KubeadmConfigs {
    /// As the cluster holds it.
    pub stored: Value,
    /// The same without what kubeturn published.
    pub found: Value,
    /// As it will be once the revision is published, if that lacks some of this node's settings.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: Option<Value>,
    /// As it was before the last publication, for a new node: its join may have read it then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier: Option<Value>,
}
