//! The guards against harmful changes, and how a user waives one.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A check that stops a change which is usually harmful, and that can be waived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Guard {
    AnonymousAuth,
    Authorization,
    Capabilities,
    DnsCache,
    DropsDefault,
    Encryption,
    EndsPods,
    EtcdQuota,
    Eviction,
    FormerEndpoint,
    Heartbeat,
    Installer,
    LeaderElection,
    NeedsPatch,
    NextBoot,
    NodeAddress,
    NoWorkers,
    Packaged,
    Placement,
    Proof,
    RehearsalFailed,
    RehearsalInconclusive,
    RemovedApi,
    ServiceAccountTokens,
    StaleRules,
    UnknownField,
    Unreachable,
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct AcceptedRisk {
    /// The guard to waive.
    pub guard: Guard,
    /// The field as the refusal names it, for example `apiServer.enable-admission-plugins`; or the name of a proof.
    #[schemars(length(max = 256))]
    pub field: String,
}

impl fmt::Display for AcceptedRisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // It is printed to be pasted, and YAML takes brackets here only in quotes.
        let quote = if self.field.contains(['[', ']']) { "\"" } else { "" };
        write!(f, "{{guard: {}, field: {quote}{}{quote}}}", self.guard, self.field)
    }
}
