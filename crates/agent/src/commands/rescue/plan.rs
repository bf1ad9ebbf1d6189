//! What a rescue is going to do, and how that is shown.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::Component;
use kubeturn_core::list;

use super::host::Host;
use crate::pki::draft::Draft;
use crate::pki::issue;

/// Where one certificate has expired, others may be about to.
const MARGIN: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Default)]
pub struct Plan {
    pub draft: Draft,
    /// One line for each thing that is done.
    pub steps: Vec<String>,
    /// The kubeconfig with which a worker's kubelet is to join again.
    pub bootstrap: Option<(PathBuf, String)>,
    pub restarts: BTreeSet<Component>,
    /// By name, why an expired certificate cannot be issued here.
    pub obstacles: BTreeMap<String, String>,
    /// Pods may have started with a copy of the cluster's CA that had expired.
    pub revives_cluster_ca: bool,
}

/// Says which certificates are past their end, or too near it.
#[derive(Clone, Copy)]
pub struct Judge {
    pub now: Timestamp,
    /// Something has expired, here or on another node.
    pub is_wary: bool,
}

impl Judge {
    /// One that cannot be read counts as expired.
    pub fn has_expired(self, der: &[u8]) -> bool {
        issue::validity(der).unwrap_or_default().1 <= self.now
    }

    pub fn is_due(self, der: &[u8]) -> bool {
        let (start, end) = issue::validity(der).unwrap_or_default();
        // A kubelet replaces its own by nine tenths of its life.
        let margin = if self.is_wary { MARGIN.min(end.duration_since(start) / 12) } else { SignedDuration::ZERO };
        end <= self.now + margin
    }

    /// Such as `apiserver, which expired at …`.
    pub fn describe(self, name: &str, der: &[u8]) -> String {
        let verb = if self.has_expired(der) { "expired" } else { "expires" };
        format!("{name}, which {verb} at {}", issue::validity(der).unwrap_or_default().1)
    }
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.draft.edits().is_empty() && self.bootstrap.is_none() && self.restarts.is_empty()
    }

    pub fn describe(&self, host: &Host) -> String {
        let kind = if host.pki.is_some() { "control-plane node" } else { "worker" };
        let mut lines = Vec::new();
        if !self.is_empty() {
            lines.push(format!("On this {kind}, the rescue will:"));
            lines.extend(self.steps.iter().map(|step| format!("  {step}")));
            lines.push(format!("  restart {}", list(&self.restarts)));
        } else if self.obstacles.is_empty() {
            lines.push(format!("No certificate on this {kind} has expired, so there is nothing to do here."));
        }
        lines.extend(self.obstacles.iter().map(|(name, why)| format!("It cannot renew {name}: {why}")));
        lines.join("\n")
    }
}
