//! The resource that a user writes.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AcceptedRisk, Arg, CertificatesSpec, ClusterConfigStatus, Component, ComponentSpec, ContainerRuntimeSpec,
    CoreDnsSpec, DriftSpec, EnvVar, FLAG_PATTERN, File, HardeningSpec, KeyVersion, KubeProxySpec, KubeletSpec,
    NodeSelector, Patch, RolloutSpec, SecretsEncryption, ServingCertificate, UpgradeSpec, is_default,
};

/// What should differ from the cluster as it was found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "kubeturn.dev",
    version = "v1alpha1",
    kind = "ClusterConfig",
    status = "ClusterConfigStatus",
    category = "kubeturn",
    doc = "The configuration of a running kubeadm cluster. Whoever can write it is root on every node.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Updated","type":"string","jsonPath":".status.nodes.summary"}"#,
    printcolumn = r#"{"name":"Revision","type":"string","priority":1,"jsonPath":".status.targetRevision"}"#,
    printcolumn = r#"{"name":"Expiry","type":"string","priority":1,"jsonPath":".status.earliestExpiry.notAfter"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterConfigSpec {
    /// Upgrades the cluster to this version, such as `v1.34.3`. Leaving this out keeps the versions as they are.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub kubernetes_version: Option<String>,
    /// How to get to `kubernetesVersion`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upgrade: UpgradeSpec,
    /// Moves the cluster's clients to this `host:port`, which must lead to the API servers already. Leaving this out
    /// keeps the endpoint as it is.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 260))]
    pub control_plane_endpoint: Option<String>,
    /// Changes to kube-apiserver.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_server: ApiServer,
    /// Changes to kube-controller-manager.
    #[serde(default, skip_serializing_if = "is_default")]
    pub controller_manager: ComponentSpec,
    /// Changes to kube-scheduler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduler: ComponentSpec,
    /// Changes to etcd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: Etcd,
    /// Changes to the kubelet of every Linux node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet: KubeletSpec,
    /// Registry mirrors and CAs for containerd, on every Linux node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_runtime: ContainerRuntimeSpec,
    /// The modes and owners of Kubernetes' files, on every Linux node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hardening: HardeningSpec,
    /// Values for the nodes that a selector matches. Later entries win.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50))]
    pub overrides: Vec<Override>,
    /// Changes to kube-proxy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kube_proxy: KubeProxySpec,
    /// Changes to CoreDNS.
    #[serde(default, rename = "coreDNS", skip_serializing_if = "is_default")]
    pub core_dns: CoreDnsSpec,
    /// When to renew kubeadm's certificates and extend or replace its CAs, and whether kubelets serve certificates from the CA.
    #[serde(default, skip_serializing_if = "is_default")]
    pub certificates: CertificatesSpec,
    /// The key that signs service-account tokens.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account_key: KeyVersion,
    /// Encryption of Secrets in etcd. Leaving this out keeps it as it is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secrets_encryption: Option<SecretsEncryption>,
    /// What happens when something that the spec names is changed by other means. Editing this starts no new revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift: DriftSpec,
    /// Each entry waives one guard for one field. A refusal prints the entry to paste.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    pub accept_risks: Vec<AcceptedRisk>,
    /// How changes are rolled out. Editing this never starts a rollout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: RolloutSpec,
}

impl ClusterConfigSpec {
    /// One component's section, in the shape that all share.
    pub fn component(&self, component: Component) -> ComponentSpec {
        match component {
            Component::ApiServer => self.api_server.component.clone(),
            Component::ControllerManager => self.controller_manager.clone(),
            Component::Scheduler => self.scheduler.clone(),
            Component::Kubelet => {
                let KubeletSpec { extra_args, remove_args, .. } = self.kubelet.clone();
                ComponentSpec { extra_args, remove_args, ..ComponentSpec::default() }
            }
            Component::Etcd => {
                let etcd = self.etcd.local.clone();
                ComponentSpec {
                    extra_args: etcd.extra_args,
                    remove_args: etcd.remove_args,
                    extra_envs: etcd.extra_envs,
                    remove_envs: etcd.remove_envs,
                    extra_volumes: Vec::new(),
                    remove_volumes: etcd.remove_volumes,
                    files: etcd.files,
                    patches: etcd.patches,
                }
            }
        }
    }

    /// The names to add to a certificate, and those to take away.
    pub fn names(&self, certificate: ServingCertificate) -> (&[String], &[String]) {
        let etcd = &self.etcd.local;
        match certificate {
            ServingCertificate::ApiServer => (&self.api_server.cert_sans, &self.api_server.remove_cert_sans),
            ServingCertificate::EtcdServer => (&etcd.server_cert_sans, &etcd.remove_cert_sans),
            ServingCertificate::EtcdPeer => (&etcd.peer_cert_sans, &etcd.remove_cert_sans),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApiServer {
    #[serde(flatten)]
    pub component: ComponentSpec,
    /// DNS names, wildcards and IP addresses to add to each node's serving certificate. Nothing restarts.
    #[serde(default, rename = "certSANs", skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), inner(length(max = 253)))]
    pub cert_sans: Vec<String>,
    /// Names to take out of it. One that kubeadm requires is refused.
    #[serde(default, rename = "removeCertSANs", skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), inner(length(max = 253)))]
    pub remove_cert_sans: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Etcd {
    /// The members that kubeadm runs on the control-plane nodes. Refused where etcd is external.
    #[serde(default, skip_serializing_if = "is_default")]
    pub local: LocalEtcd,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalEtcd {
    /// Flags to set, in order. A name may repeat. The entries for a name replace every earlier value of that flag.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200))]
    pub extra_args: Vec<Arg>,
    /// Flags that someone else set: each returns to kubeadm's default, or goes if kubeadm has none.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 200), inner(length(max = 128), regex(pattern = FLAG_PATTERN)))]
    pub remove_args: Vec<String>,
    /// Environment variables to set.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100))]
    pub extra_envs: Vec<EnvVar>,
    /// Variables that someone else set, to take out of the pod.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), inner(length(max = 128)))]
    pub remove_envs: Vec<String>,
    /// Volumes that someone else added, by name: each goes with its mounts, or returns to kubeadm's default.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50), inner(length(max = 63)))]
    pub remove_volumes: Vec<String>,
    /// Names to add to each member's certificate for clients.
    #[serde(default, rename = "serverCertSANs", skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), inner(length(max = 253)))]
    pub server_cert_sans: Vec<String>,
    /// Names to add to each member's certificate for its peers.
    #[serde(default, rename = "peerCertSANs", skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), inner(length(max = 253)))]
    pub peer_cert_sans: Vec<String>,
    /// Names to take out of both certificates. One that kubeadm requires is refused.
    #[serde(default, rename = "removeCertSANs", skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), inner(length(max = 253)))]
    pub remove_cert_sans: Vec<String>,
    /// Files to put on each control-plane node for the component. A change of content restarts it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub files: Vec<File>,
    /// Any other change to the static pod, applied in order after the fields above. kubeadm does not store patches.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 50))]
    pub patches: Vec<Patch>,
}

/// Values for some nodes only. kubeadm's ConfigMaps do not carry them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Override {
    /// Names the entry in messages.
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z0-9]([-._A-Za-z0-9]*[A-Za-z0-9])?$"))]
    pub name: String,
    /// The nodes that it is for. An empty selector matches every node.
    pub node_selector: NodeSelector,
    /// Changes to their kubelets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubelet: KubeletSpec,
    /// Changes to their containerd. An entry with only a `host` leaves that registry as it was found.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container_runtime: ContainerRuntimeSpec,
    /// The modes and owners of their files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hardening: HardeningSpec,
    /// Changes to kube-apiserver, on those that run it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_server: ApiServer,
    /// Changes to kube-controller-manager.
    #[serde(default, skip_serializing_if = "is_default")]
    pub controller_manager: ComponentSpec,
    /// Changes to kube-scheduler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduler: ComponentSpec,
    /// Changes to etcd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: Etcd,
}

impl Override {
    /// Its sections, as a spec of their own.
    pub fn layer(&self) -> ClusterConfigSpec {
        let Self { kubelet, container_runtime, hardening, api_server, controller_manager, scheduler, etcd, .. } =
            self.clone();
        ClusterConfigSpec {
            api_server,
            controller_manager,
            scheduler,
            etcd,
            kubelet,
            container_runtime,
            hardening,
            ..ClusterConfigSpec::default()
        }
    }
}
