//! Object names, labels and annotations that are part of the contract.

/// The only name that a `ClusterConfig` may have.
pub const CLUSTER: &str = "cluster";

/// On the `ClusterConfig`: any new value tries a stalled change again, and puts back what has drifted.
pub const RETRY: &str = "kubeturn.dev/retry";
/// On the `ClusterConfig`: any new value gives up the claim on a silent node.
pub const RELEASE_CLAIM: &str = "kubeturn.dev/release-claim";
/// On the `ClusterConfig`: any new value renews every control-plane node's certificates now.
pub const RENEW_CERTIFICATES: &str = "kubeturn.dev/renew-certificates";
/// On the `ClusterConfig`: pauses as `rollout.paused` does, unless its value is `false`.
pub const PAUSED: &str = "kubeturn.dev/paused";
/// On the `ClusterConfig`: the revision that may go ahead under `approval: Manual`.
pub const APPROVE: &str = "kubeturn.dev/approve";
/// Those that `status.observedAnnotations` repeats.
pub const OBSERVED: [&str; 4] = [RETRY, RENEW_CERTIFICATES, PAUSED, APPROVE];

/// On a static pod: set or removed to restart it when no flag has changed.
pub const RESTARTED: &str = "kubeturn.dev/restarted";
/// On a Secret or a `ControllerRevision`: the revision whose files or spec it holds. On an agent: that of its order.
pub const REVISION: &str = "kubeturn.dev/revision";
/// On an agent's Job and pod: its node. A name that is too long for a label is cut, and ends in a hash.
pub const NODE: &str = "kubeturn.dev/node";
/// On a Node: the attempt for which kubeturn cordoned it. Absent if someone else did.
pub const CORDONED_FOR: &str = "kubeturn.dev/cordoned-for";
/// On a Node: the last attempt that let go of it. A cordon for that attempt or an earlier one is refused.
pub const RELEASED: &str = "kubeturn.dev/released";
/// A `PreferNoSchedule` taint on a control-plane node whose turn is still to come, while another is drained.
pub const DRAINED_SOON: &str = "kubeturn.dev/drained-soon";
/// On kubeadm's ConfigMaps and the addons' workloads: the attempt that last wrote it.
pub const PUBLISHED: &str = "kubeturn.dev/published";
/// On a Job: the attempt that it carries.
pub const ATTEMPT: &str = "kubeturn.dev/attempt";
/// On a Job: the format of the ledger that its agent can read.
pub const FORMAT: &str = "kubeturn.dev/format";
/// On a Job: its node is a worker.
pub const WORKER: &str = "kubeturn.dev/worker";
/// On an addon's pods, a canary or a probe: the attempt that started them.
pub const CHANGE: &str = "kubeturn.dev/change";
/// On a witness's Job and pod: its name.
pub const WITNESS: &str = "kubeturn.dev/witness";
/// On a witness's pod on a worker: why the controller could not read a log from that node, or nothing if it could.
pub const LOGS: &str = "kubeturn.dev/logs";
/// On an agent pod: its order.
pub const ORDER: &str = "kubeturn.dev/order";

/// Where a user finds the agent on a node.
pub const HOST_BINARY: &str = "/opt/kubeturn/bin/kubeturn";

/// Holds the ledger, so that it outlives kubeturn's own namespace and CRDs.
pub const KUBE_SYSTEM: &str = "kube-system";
/// Holds `cluster-info`, from which a joining node takes the cluster's CA.
pub const KUBE_PUBLIC: &str = "kube-public";
pub const CLUSTER_INFO: &str = "cluster-info";
/// In every namespace: the CA that pods are given.
pub const ROOT_CA: &str = "kube-root-ca.crt";
/// The ConfigMap with the claim and the ownership record.
pub const LEDGER: &str = "kubeturn-ledger";
pub const LEDGER_KEY: &str = "ledger.json";
/// The Secret beside the ledger, whose random bytes go into the digests of secret content.
pub const SALT: &str = "kubeturn-salt";

/// The `ControllerRevision` in kubeturn's namespace whose `data` is the spec that a revision came from.
pub fn stored_spec(revision: &str) -> String {
    format!("kubeturn-spec-{revision}")
}
/// On `cluster-info`: the last few CAs and endpoints that clients are to give up, for `kubeturn kubeconfig`.
pub const RETIRED: &str = "kubeturn.dev/retired";
