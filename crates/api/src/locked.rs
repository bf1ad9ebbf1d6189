//! What cannot change on a running cluster. The schema rules and the checks on the node both read these tables.

use crate::Component::{self, ApiServer, ControllerManager, Etcd, Kubelet};

/// Flags that cannot change for one reason.
#[derive(Debug)]
pub struct LockedFlags {
    pub component: Component,
    pub flags: &'static [&'static str],
    pub reason: &'static str,
    pub instead: &'static str,
}

const REPLACE_MEMBER: &str = "Replace the node with kubeadm reset and kubeadm join";

pub const FLAGS: &[LockedFlags] = &[
    LockedFlags {
        component: ApiServer,
        flags: &["service-cluster-ip-range"],
        reason: "existing Services, the cluster DNS address and the serving certificate depend on the range",
        instead: "Add a ServiceCIDR object for more addresses",
    },
    LockedFlags {
        component: ApiServer,
        flags: &["secure-port", "advertise-address"],
        reason: "kubeconfigs, probes, certificates and the load balancer name this endpoint",
        instead: REPLACE_MEMBER,
    },
    LockedFlags {
        component: ApiServer,
        flags: &["etcd-prefix", "storage-backend"],
        reason: "the server would no longer find the stored objects",
        instead: "Restore a backup into a new cluster",
    },
    LockedFlags {
        component: ControllerManager,
        flags: &[
            "cluster-cidr",
            "service-cluster-ip-range",
            "node-cidr-mask-size",
            "node-cidr-mask-size-ipv4",
            "node-cidr-mask-size-ipv6",
        ],
        reason: "nodes keep the pod ranges that they were given",
        instead: "Add an address pool in the network plugin",
    },
    LockedFlags {
        component: Etcd,
        flags: &[
            "name",
            "advertise-client-urls",
            "initial-advertise-peer-urls",
            "listen-peer-urls",
            "initial-cluster",
            "initial-cluster-state",
            "initial-cluster-token",
            "discovery",
            "discovery-srv",
            "force-new-cluster",
        ],
        reason: "it is part of the identity by which the other members know this one",
        instead: REPLACE_MEMBER,
    },
    LockedFlags {
        component: Etcd,
        flags: &["data-dir", "wal-dir"],
        reason: "the member would start without its data",
        instead: REPLACE_MEMBER,
    },
    LockedFlags {
        component: Etcd,
        flags: &["config-file"],
        reason: "etcd would ignore every other flag, its identity and data folder too",
        instead: "Set each option in extraArgs",
    },
    LockedFlags {
        component: Kubelet,
        flags: &["pod-manifest-path", "manifest-url"],
        reason: "kubeadm and kubeturn keep the control plane in /etc/kubernetes/manifests",
        instead: "Put other static pods in that folder",
    },
    LockedFlags {
        component: Kubelet,
        flags: &["cgroup-driver", "cgroup-root", "cgroups-per-qos"],
        reason: "the container runtime must agree, and running pods stay in the cgroups that they have",
        instead: REPLACE_MEMBER,
    },
    LockedFlags {
        component: Kubelet,
        flags: &["container-runtime-endpoint", "image-service-endpoint", "root-dir", "cert-dir"],
        reason: "the kubelet would lose its running pods, their volumes or its certificates",
        instead: REPLACE_MEMBER,
    },
    LockedFlags {
        component: Kubelet,
        flags: &["kubeconfig", "bootstrap-kubeconfig", "hostname-override", "provider-id"],
        reason: "it is part of the identity by which the cluster knows the node",
        instead: REPLACE_MEMBER,
    },
    LockedFlags {
        component: Kubelet,
        flags: &["config", "config-dir", "runonce"],
        reason: "the kubelet would no longer read these settings or run the agent",
        instead: "Set fields in kubelet.config",
    },
];

/// The `KubeletConfiguration` fields that are locked, each with its flag in [`FLAGS`].
pub const KUBELET_FIELDS: &[(&str, &str)] = &[
    ("staticPodPath", "pod-manifest-path"),
    ("staticPodURL", "manifest-url"),
    ("cgroupDriver", "cgroup-driver"),
    ("cgroupRoot", "cgroup-root"),
    ("cgroupsPerQOS", "cgroups-per-qos"),
    ("containerRuntimeEndpoint", "container-runtime-endpoint"),
    ("imageServiceEndpoint", "image-service-endpoint"),
    ("providerID", "provider-id"),
    ("runOnce", "runonce"),
];

/// The fields of kubeadm's `ClusterConfiguration` that a spec does not have, each with why and what to do instead.
pub const KUBEADM_FIELDS: &[(&str, &str, &str)] = &[
    (
        "imageRepository",
        "it changes the images, and a rehearsal needs the ones on the node",
        "Set a mirror in the container runtime, or edit kubeadm-config before an upgrade",
    ),
    (
        "featureGates",
        "kubeadm's own gates change how it lays out a node",
        "Set them during kubeadm upgrade. A component's gates are its feature-gates flag",
    ),
    (
        "networking",
        "Services, nodes and pods keep the addresses and domain that they were given",
        "Add a ServiceCIDR object, or an address pool in the network plugin",
    ),
];

/// The sentence that refuses a flag, if it is locked.
pub fn refusal_of(component: Component, flag: &str) -> Option<String> {
    let locked = FLAGS.iter().find(|locked| locked.component == component && locked.flags.contains(&flag))?;
    Some(refusal(locked.reason, locked.instead))
}

/// Volumes that hold the PKI or etcd's data.
pub const VOLUMES: &[(Component, &str)] =
    &[(ApiServer, "k8s-certs"), (ControllerManager, "k8s-certs"), (Etcd, "etcd-certs"), (Etcd, "etcd-data")];
pub const VOLUME_REASON: &str = "the component would lose its certificates or data";
pub const VOLUME_INSTEAD: &str = "Mount other files under another name and path";

/// The variable that sets an etcd flag.
pub fn etcd_variable(flag: &str) -> String {
    format!("ETCD_{}", flag.to_uppercase().replace('-', "_"))
}

/// The sentence that follows the field's name in a refusal.
pub fn refusal(reason: &str, instead: &str) -> String {
    format!("cannot change on a running cluster: {reason}. {instead}")
}
