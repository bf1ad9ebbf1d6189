//! Drift: how a cluster differs from its spec, and what to do about it.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Duration, is_default, one_line};

/// The most differences in one list.
pub const MOST_DIFFERENCES: usize = 20;
const TEXT_LIMIT: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DriftSpec {
    /// `Report`, the default, only says that something which the spec names has changed. `Correct` also puts it back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: DriftPolicy,
    /// How often each node's files, certificates and kubelet are inspected. The default is 1h.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interval: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DriftPolicy {
    #[default]
    Report,
    Correct,
}

/// One field that is not as the spec or kubeadm has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// The node, or the object in kube-system.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 253))]
    pub place: String,
    /// In the spec's terms.
    #[schemars(length(max = TEXT_LIMIT))]
    pub field: String,
    /// What the spec asks for, or what kubeadm would write.
    #[schemars(length(max = TEXT_LIMIT))]
    pub expected: String,
    /// What is there.
    #[schemars(length(max = TEXT_LIMIT))]
    pub found: String,
    /// The client that last wrote the object, if that is known.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = TEXT_LIMIT))]
    pub writer: Option<String>,
}

impl Difference {
    pub fn new(field: &str, expected: &str, found: &str) -> Self {
        let [field, expected, found] = [field, expected, found].map(|text| match one_line(text) {
            text if text.chars().count() <= TEXT_LIMIT => text,
            text => text.chars().take(TEXT_LIMIT - 1).chain(['…']).collect(),
        });
        Self { field, expected, found, ..Self::default() }
    }

    /// Also makes a node's own words safe to show.
    #[must_use]
    pub fn at(&self, place: &str) -> Self {
        Self { place: place.into(), ..Self::new(&self.field, &self.expected, &self.found) }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} is {} and should be {}", self.place, self.field, self.found, self.expected)?;
        self.writer.as_ref().map_or(Ok(()), |writer| write!(f, " ({writer} wrote it last)"))
    }
}

/// What an inspection found on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    /// In what the spec names.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_DIFFERENCES))]
    pub drift: Vec<Difference>,
    /// In anything else that kubeadm writes.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MOST_DIFFERENCES))]
    pub lost_at_upgrade: Vec<Difference>,
    /// `kubeadm upgrade` is running there, so nothing was compared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_upgrading: bool,
    /// When it last ran, going by the backups that it leaves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_upgrade: Option<Time>,
    /// The host has taken no revision since it joined.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_new: bool,
    /// Someone has run `kubeturn node restore --last` there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_taken_back: bool,
}
