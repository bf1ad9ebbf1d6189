//! Every reason that status can give.
//!
//! `cargo xtask generate` makes `docs/reasons.md` from the comments here, and the alerts from [`Reason::attention`].

use kubeturn_api::Outcome;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumMessage, EnumString, IntoEnumIterator};

/// The names are public, and the ledger stores them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, EnumIter, EnumMessage)]
pub enum Reason {
    /// Every node and addon runs the revision.
    UpToDate,
    /// In the history: the revision got through every stage.
    Applied,
    /// In the history: certificates were renewed.
    Renewed,
    /// The controller is taking up an edit, or choosing the next node or phase.
    Planning,
    /// Nodes or addons try the change without making it.
    Rehearsing,
    /// A node is asked for etcd's members and alarms.
    CheckingEtcd,
    /// A node is being cordoned and drained.
    Draining,
    /// A node or an addon is being changed.
    Applying,
    /// A node has finished, and the cluster has yet to see it healthy.
    Settling,
    /// A node is being uncordoned.
    Releasing,
    /// `kubeadm-config`, `kubelet-config` or `cluster-info` is being updated.
    Publishing,
    /// Nodes are being compared with their revision, or one cannot be.
    Inspecting,
    /// Between two passes, each control-plane node says what it runs.
    RollCall,
    /// A node makes a new key.
    Generating,
    /// A node seals a key for the nodes that lack it.
    Sealing,
    /// Secrets are being stored with the present key.
    Rewriting,
    /// A node clears out old copies of the Secrets.
    Purging,

    /// Between two passes of an upgrade, a node saves etcd or runs kubeadm, or an addon's pods are replaced.
    Upgrading,
    /// `rollout.paused` or the annotation `kubeturn.dev/paused` is set.
    Paused,
    /// The message says what to approve, and how.
    AwaitingApproval,
    /// No window of `rollout.windows` is open.
    OutsideWindow,

    /// An object in `rollout.waitFor` is not available.
    WaitingFor,
    /// Another control-plane component or etcd member is not healthy, so no node can be spared. Mend it.
    ClusterUnhealthy,
    /// A Node is not Ready, so no Job can start there. See `journalctl -u kubelet` on it.
    NodeDown,
    /// A pod cannot be evicted. The message names it and the cause. The node is released and tried again.
    DrainBlocked,
    /// An admission policy refuses kubeturn's pods, or a webhook that fails closed is down. The message names it. Exempt
    /// kubeturn's namespace, and the rollout goes on by itself.
    NotAdmitted,
    /// A node found that it could not begin, and wrote nothing. It is tried again.
    Deferred,
    /// A node undid the change for an outside cause, such as a power cut. The third time stalls the rollout.
    Interrupted,
    /// A rehearsal's Job did not report. The third time stalls the rollout.
    RehearsalDidNotRun,
    /// `kubeadm upgrade` is under way or unfinished. Finish it.
    UpgradeInProgress,
    /// A request to the API failed. The message has its error.
    Retrying,
    /// Work between two passes failed, or a server has no Node. It is tried again.
    PassBlocked,
    /// Some Secrets cannot be rewritten, so every key stays. Remove what the message names.
    RewriteBlocked,
    /// A change has failed, and what took it is being put back.
    RollingBack,
    /// What has drifted is being put back.
    Correcting,
    /// Something that the spec names was changed by other means. Set `kubeturn.dev/retry` to put it back.
    Drifted,
    /// Something keeps undoing kubeturn's repairs. Stop it, then set `kubeturn.dev/retry`.
    DriftPersists,
    /// Someone ran `node restore --last`. Take the change out of the spec, or set `kubeturn.dev/retry`.
    TakenBack,
    /// A certificate is near its end, or could not be renewed.
    CertificateWarning,
    /// The spec has a mistake. The message starts with the field.
    InvalidSpec,
    /// A Secret or ConfigMap that the spec names is missing, or lacks the key.
    MissingReference,
    /// The cluster lacks something that kubeadm makes, such as `kubeadm-config` or an addon that the spec names.
    UnsupportedCluster,
    /// A guard stopped the change before anything was written. Mend the spec, or paste the waiver from the message.
    Refused,
    /// A component failed with the change in rehearsal, so nothing was written. Mend the spec.
    RehearsalFailed,
    /// The rehearsal could not judge the change. If you are sure of it, paste the waiver from the message.
    RehearsalInconclusive,
    /// A host cannot take a change, and nothing was written there. Mend it, then set `kubeturn.dev/retry`.
    HostUnfit,
    /// The change failed on a node or an addon, and was undone. Mend the spec.
    RolledBack,
    /// A node took the change, but the cluster did not see it healthy afterwards. Mend the spec.
    NodeUnhealthy,
    /// The pods of an addon that kubeadm has upgraded do not become ready, so the kubelets wait. Mend it, or take it back
    /// with `kubectl rollout undo`. Status follows by itself.
    AddonUnhealthy,
    /// Another client wrote an addon during its change. Stop that client, then set `kubeturn.dev/retry`.
    Overwritten,
    /// A write to one of kubeadm's ConfigMaps or to an addon has failed until its deadline, as when an admission
    /// policy refuses it. Remove the cause. The write is tried until it succeeds.
    WriteRefused,
    /// kubeturn was uninstalled in mid-rollout. Install it again to go on.
    Uninstalled,

    /// A node is not healthy on its old files either. It stays cordoned, and no other node is touched. Mend what the
    /// message names and run `node restore` there. Status follows by itself.
    RestoreFailed,
    /// A node has not reported, and may be in mid-change. Bring it back. If it is gone for good, delete its Node and
    /// remove its etcd member.
    NodeSilent,
    /// A node or an addon could not be put back. Mend the cause, then set `kubeturn.dev/retry` or apply a good spec.
    UndoFailed,
    /// No control-plane node has a key that is needed. Restore the file that the message names on one, then set
    /// `kubeturn.dev/retry`.
    KeyMissing,
    /// A node has taken changes that the ledger does not know, as after a restore of etcd. The spec may be as old. Apply
    /// the spec that you want, then set `kubeturn.dev/retry`.
    LedgerBehind,
    /// The ledger is damaged or of another version, so the controller does nothing. Install the version that wrote
    /// it, or restore a damaged one from a backup.
    LedgerUnreadable,

    /// One that another version has stored.
    #[serde(untagged)]
    #[strum(default)]
    Other(String),
}

/// How much a reason matters to whoever runs the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Attention {
    Routine,
    /// A wait that the user has asked for. It raises no alert, however long it lasts.
    AskedFor,
    /// Its Event is a warning.
    Trouble,
    /// It raises the critical alert.
    NeedsAPerson,
}

impl Reason {
    /// Each that this version gives, with its meaning.
    pub fn all() -> impl Iterator<Item = (Self, String)> {
        let own = Self::iter().filter(|reason| !matches!(reason, Self::Other(_)));
        own.map(|reason| {
            let meaning = kubeturn_api::one_line(reason.get_documentation().unwrap_or_default());
            (reason, meaning)
        })
    }

    /// Whether the change was stopped before anything was written.
    pub(crate) fn wrote_nothing(&self) -> bool {
        matches!(self, Self::Refused | Self::RehearsalFailed | Self::RehearsalInconclusive | Self::RehearsalDidNotRun)
    }

    pub fn attention(&self) -> Attention {
        match self {
            Self::UpToDate
            | Self::Applied
            | Self::Renewed
            | Self::Planning
            | Self::Rehearsing
            | Self::CheckingEtcd
            | Self::Draining
            | Self::Applying
            | Self::Settling
            | Self::Releasing
            | Self::Publishing
            | Self::Inspecting
            | Self::RollCall
            | Self::Generating
            | Self::Sealing
            | Self::Rewriting
            | Self::Purging
            | Self::Upgrading => Attention::Routine,
            Self::Paused | Self::AwaitingApproval | Self::OutsideWindow => Attention::AskedFor,
            Self::WaitingFor
            | Self::ClusterUnhealthy
            | Self::NodeDown
            | Self::DrainBlocked
            | Self::NotAdmitted
            | Self::Deferred
            | Self::Interrupted
            | Self::RehearsalDidNotRun
            | Self::UpgradeInProgress
            | Self::Retrying
            | Self::PassBlocked
            | Self::RewriteBlocked
            | Self::RollingBack
            | Self::Correcting
            | Self::Drifted
            | Self::DriftPersists
            | Self::TakenBack
            | Self::CertificateWarning
            | Self::InvalidSpec
            | Self::MissingReference
            | Self::UnsupportedCluster
            | Self::Refused
            | Self::RehearsalFailed
            | Self::RehearsalInconclusive
            | Self::HostUnfit
            | Self::RolledBack
            | Self::NodeUnhealthy
            | Self::AddonUnhealthy
            | Self::Overwritten
            | Self::WriteRefused
            | Self::Uninstalled
            | Self::Other(_) => Attention::Trouble,
            Self::RestoreFailed
            | Self::NodeSilent
            | Self::UndoFailed
            | Self::KeyMissing
            | Self::LedgerBehind
            | Self::LedgerUnreadable => Attention::NeedsAPerson,
        }
    }
}

impl From<Outcome> for Reason {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Working => Self::Applying,
            Outcome::Succeeded => Self::Applied,
            Outcome::Refused => Self::Refused,
            Outcome::RehearsalFailed => Self::RehearsalFailed,
            Outcome::RehearsalInconclusive => Self::RehearsalInconclusive,
            Outcome::HostUnfit => Self::HostUnfit,
            Outcome::Deferred | Outcome::NeedsDrain => Self::Deferred,
            Outcome::Interrupted => Self::Interrupted,
            Outcome::RolledBack => Self::RolledBack,
            Outcome::RestoreFailed => Self::RestoreFailed,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Reason;

    #[test]
    fn each_reason_has_a_meaning_and_is_stored_under_its_name() {
        for (reason, meaning) in Reason::all() {
            assert!(meaning.ends_with('.'), "{reason}: {meaning}");
            assert_eq!(json!(reason), reason.to_string());
            assert_eq!(Reason::from(reason.to_string().as_str()), reason);
        }
    }

    #[test]
    fn a_reason_of_another_version_is_kept_as_it_is() {
        let reason: Reason = serde_json::from_value(json!("Later")).unwrap();
        assert_eq!((json!(reason), reason.to_string()), (json!("Later"), "Later".to_owned()));
    }
}
