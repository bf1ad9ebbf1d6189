//! Admission policies and webhooks, which have a say in every pod that kubeturn starts.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use crate::{items, text};

/// What a rollout writes once a node is cordoned, up to its uncordon.
const NEEDED: [(&str, &str); 6] = [
    ("", "pods"),
    ("", "pods/eviction"),
    ("", "nodes"),
    ("", "configmaps"),
    ("batch", "jobs"),
    ("kubeturn.dev", "nodestates/status"),
];

/// The API's answer to a dry run of kubeturn's Jobs and pods. It names the policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    Denied(String),
    /// As when a webhook that fails closed is down.
    Undecided(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(words) => {
                write!(f, "a policy refuses kubeturn's pods; exempt its namespace. The API says: {words}")
            }
            Self::Undecided(words) => write!(f, "the API cannot admit kubeturn's pods now: {words}"),
        }
    }
}

/// A webhook that fails closed on something that a rollout needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Webhook {
    pub name: String,
    pub backends: Vec<Backend>,
}

/// One endpoint of a webhook's Service, or the host in its URL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backend {
    pub address: String,
    /// The pod's UID, if it is known.
    pub pod: Option<String>,
    pub node: Option<String>,
    pub is_ready: bool,
}

impl Webhook {
    /// Whether evicting the pod could leave the webhook with no server. Then no agent could start, and perhaps not even
    /// the pod's own replacement.
    pub fn depends_on(&self, uid: &str, address: &str, draining: &BTreeSet<&str>) -> bool {
        let is_it = |backend: &Backend| backend.pod.as_deref().map_or(backend.address == address, |pod| pod == uid);
        let stays = |backend: &Backend| {
            backend.is_ready && !is_it(backend) && !backend.node.as_deref().is_some_and(|node| draining.contains(node))
        };
        self.backends.iter().any(is_it) && !self.backends.iter().any(stays)
    }
}

/// For an entry in a configuration's `webhooks`. Its selectors are not looked at, so it may matter less than this says.
pub fn can_stop_a_rollout(webhook: &Value) -> bool {
    webhook["failurePolicy"] != "Ignore" && NEEDED.iter().any(|(group, kind)| covers(&webhook["rules"], group, kind))
}

/// Whether a webhook's or a policy's rules cover a write of this resource.
pub fn covers(rules: &Value, group: &str, resource: &str) -> bool {
    let (kind, part) = resource.split_once('/').unwrap_or((resource, ""));
    let names_it = |pattern: &Value| match text(pattern).split_once('/') {
        Some((kinds, parts)) => [kind, "*"].contains(&kinds) && [part, "*"].contains(&parts),
        None => part.is_empty() && [kind, "*"].contains(&text(pattern)),
    };
    let has_any = |list: &Value, wanted: &[&str]| items(list).iter().any(|entry| wanted.contains(&text(entry)));
    items(rules).iter().any(|rule| {
        has_any(&rule["apiGroups"], &[group, "*"])
            && has_any(&rule["operations"], &["CREATE", "UPDATE", "*"])
            && items(&rule["resources"]).iter().any(names_it)
    })
}
