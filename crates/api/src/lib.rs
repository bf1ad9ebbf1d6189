//! The resource types of kubeturn, and the messages that its controller and agents exchange.
//!
//! A user writes a [`ClusterConfig`]. The controller freezes it into [`Settings`], sends each node an
//! [`Order`] and reads the node's [`Report`] from its [`NodeState`].

mod addon;
mod certificate;
mod cluster_config;
mod component;
mod diff;
mod drift;
mod duration;
mod encryption;
mod file;
mod guard;
mod host;
mod installer;
mod keys;
mod kubelet;
pub mod locked;
mod log;
mod message;
pub mod names;
mod node_state;
mod order;
mod plan;
mod report;
mod rollout;
mod rotation;
mod schema;
mod sealed;
mod selector;
mod stance;
mod status;
mod upgrade;
mod version;
mod witness;

pub use addon::{CoreDnsSpec, Host, KubeProxySpec, Resources, StubZone};
pub use certificate::{
    AuthoritiesSpec, AuthorityOrder, Certificate, CertificateKind, CertificatesSpec, EarliestExpiry, MOST_NAMES,
    NameChanges, ServingCertificate,
};
pub use cluster_config::{ApiServer, ClusterConfig, ClusterConfigSpec, Etcd, LocalEtcd, Override};
pub use component::{
    Arg, Component, ComponentSpec, EnvSource, EnvVar, FieldRef, HostPathMount, Patch, PatchType, PathType,
    ResourceFieldRef, flag_name,
};
pub use diff::{DIFF_LIMIT, Diff, MOST_DIFFS, STORED_DIFF_LIMIT};
pub use drift::{Difference, DriftPolicy, DriftSpec, Findings, MOST_DIFFERENCES};
pub use duration::Duration;
pub use encryption::{EncryptionPass, EncryptionStatus, SecretsEncryption};
pub use file::{File, FrozenFile, KeyRef, KubeletFile, KubeletFileType, NO_SECRET_FOR_WORKERS};
pub use guard::{AcceptedRisk, Guard};
pub use host::{ContainerRuntimeSpec, FileModes, HardeningSpec, Mirror, Registry};
pub use installer::Installer;
pub use keys::{Batch, CampaignTask, KeyOrder, KeyReport, KeyState, Keyring};
pub use kubelet::{Confirmed, KubeletSpec, PublishedField};
pub use log::{LoggedStep, MOST_ORDER_LOGS, MOST_STEPS, OrderLog};
pub use message::{MESSAGE_LIMIT, one_line, printable};
pub use node_state::{NodePhase, NodeState, NodeStateSpec, NodeStateStatus};
pub use order::{FrozenOverride, KubeadmConfigs, ORDER_FORMAT, Order, Settings, Task};
pub use plan::{DRIFTED, MOST_CHANGES, Plan, PlanGroup, UNREHEARSED};
pub use report::{
    EtcdMember, EtcdView, MOST_OUTPUT_LINES, MOST_SETTINGS, MOST_WARNINGS, OUTPUT_LINE_LIMIT, Outcome, RehearsalInputs,
    Report,
};
pub use rollout::{
    Approval, ControlPlaneRollout, Day, DrainMode, DrainSpec, ObjectRef, OnFailure, RolloutSpec, Window, WorkerRollout,
};
pub use rotation::{CurrentRotation, KeyVersion, RotationSettings, RotationStatus, Subject};
pub use schema::crds;
pub use sealed::{MOST_KEYS, SealedKey};
pub use selector::{NodeSelector, Operator, Requirement};
pub use stance::{
    Credential, MOST_CONCERNS, MOST_CREDENTIALS, NewKey, RotationOrder, RotationPhase, RotationReport, RotationState,
    RotationTask, Stance, TrustedKey,
};
pub use status::{ClusterConfigStatus, CurrentStep, HistoryEntry, NodeCounts, Remark, RemarkReason};
pub use upgrade::{Binaries, Release, UpgradeOrder, UpgradePhase, UpgradeSpec, UpgradeStatus, UpgradeTask};
pub use version::Version;
pub use witness::{Summons, Witness};

/// A flag's name, wherever a spec has one.
const FLAG_PATTERN: &str = "^-{0,2}[A-Za-z0-9][A-Za-z0-9._-]*$";

/// Keeps defaults out of stored objects, and so out of the schema and the revision hash.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
