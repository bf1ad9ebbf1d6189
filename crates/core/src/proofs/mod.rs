//! The jobs that a cluster must still do after a change, if it did them before.
//!
//! A healthy process may do nothing useful, so each job is tried: on the throw-away control plane of a rehearsal, or by a
//! [witness](testimony) on the real node. A [`trial`] decides when the trying is over.

pub mod testimony;
pub mod trial;

use kubeturn_api::{AcceptedRisk, Guard};

/// Each comes after those that it needs, so the first failure is the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    SystemPods,
    LargeObjects,
    Deployments,
    DaemonSets,
    StatefulSets,
    Jobs,
    Confirmation,
    Scheduling,
    Endpoints,
    ServiceAccounts,
    CaBundle,
    KubeletCertificates,
    Garbage,
    Namespaces,
    Volumes,
    Nodes,
    Joining,
    Aggregation,
    Pods,
    Dns,
    ApiAccess,
    Logs,
    Exec,
}

impl Proof {
    pub const IN_REHEARSAL: [Self; 17] = [
        Self::SystemPods,
        Self::LargeObjects,
        Self::Deployments,
        Self::DaemonSets,
        Self::StatefulSets,
        Self::Jobs,
        Self::Scheduling,
        Self::Endpoints,
        Self::ServiceAccounts,
        Self::CaBundle,
        Self::KubeletCertificates,
        Self::Garbage,
        Self::Namespaces,
        Self::Volumes,
        Self::Nodes,
        Self::Joining,
        Self::Aggregation,
    ];
    pub const ON_THE_NODE: [Self; 7] =
        [Self::Confirmation, Self::Scheduling, Self::Pods, Self::Dns, Self::ApiAccess, Self::Logs, Self::Exec];

    /// Its name in `acceptRisks`, and what a user would say if it failed.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::SystemPods => ("systemPods", "the system's own pods are refused in kube-system"),
            Self::LargeObjects => ("largeObjects", "a Secret or ConfigMap of the full size cannot be stored"),
            Self::Deployments => ("deployments", "a Deployment gets no pod"),
            Self::DaemonSets => ("daemonSets", "a DaemonSet gets no pod"),
            Self::StatefulSets => ("statefulSets", "a StatefulSet gets no pod"),
            Self::Jobs => ("jobs", "a Job gets no pod"),
            Self::Confirmation => ("confirmation", "no new agent confirms the change"),
            Self::Scheduling => ("scheduling", "the scheduler does not place a new pod"),
            Self::Endpoints => ("endpoints", "a Service gets no endpoints"),
            Self::ServiceAccounts => ("serviceAccounts", "a namespace gets no default account"),
            Self::CaBundle => ("caBundle", "a namespace gets no CA bundle that verifies the API server"),
            Self::KubeletCertificates => ("kubeletCertificates", "a kubelet cannot renew its certificate"),
            Self::Garbage => ("garbage", "garbage is not collected"),
            Self::Namespaces => ("namespaces", "a deleted namespace does not go"),
            Self::Volumes => ("volumes", "a claim is not bound to its volume"),
            Self::Nodes => ("nodes", "a new node is not made ready for pods"),
            Self::Joining => ("joining", "a new node cannot join with a token"),
            Self::Aggregation => {
                ("aggregation", "extension servers such as metrics-server would refuse the API server")
            }
            Self::Pods => ("pods", "a new pod does not start"),
            Self::Dns => ("dns", "a new pod cannot resolve a name"),
            Self::ApiAccess => ("apiAccess", "a new pod cannot reach the API with its token"),
            Self::Logs => ("logs", "kubectl logs fails"),
            Self::Exec => ("exec", "kubectl exec fails"),
        }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// Without confirmation a change could disable its own undo, so nothing waives that.
    fn waiver(self) -> Option<AcceptedRisk> {
        (self != Self::Confirmation).then(|| AcceptedRisk { guard: Guard::Proof, field: self.name().into() })
    }

    pub fn is_waived(self, risks: &[AcceptedRisk]) -> bool {
        self.waiver().is_some_and(|waiver| risks.contains(&waiver))
    }

    /// `blame` is a sentence about what changed.
    pub fn complaint(self, why: &str, blame: &str) -> String {
        let advice = self.waiver().map(|waiver| format!(". If that is meant, add to acceptRisks: {waiver}"));
        format!("{}: {}. {blame}{}", self.words().1, why.trim_end_matches('.'), advice.unwrap_or_default())
    }
}

/// What one look shows of one proof.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    /// It could not be tried, which says nothing of the job itself.
    Untried(String),
    /// Nothing has happened yet, as while a new leader waits for its lease.
    Waiting(String),
    /// Something has gone wrong, though perhaps only for a moment.
    Failed(String),
}
