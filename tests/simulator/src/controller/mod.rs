//! One reconcile of the controller, as the real one makes it: read, ask the core, turn the answer into requests.

mod addons;
mod observe;
mod preview;
mod rest;
mod watches;
mod writes;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use kubeturn_api::NodeStateStatus;
use kubeturn_core::rollout::{self, Decision, Effect, Snapshot, State};

pub(crate) use observe::{KINDS, Reading};
pub(crate) use writes::blindness;

use crate::api::Resource;
use watches::Watches;

/// A controller remembers nothing but its watches, its failed probes and when to look again.
#[derive(Clone, Default)]
pub(crate) struct Controller {
    pub own_node: Option<String>,
    pub sleeps_until: i64,
    /// After a crash or an error, no event wakes it before this.
    pub deaf_until: i64,
    /// Its last reconcile did not get to its end.
    pub is_set_back: bool,
    pub seen_version: u64,
    pub watches: Watches,
    /// By node.
    pub unanswered_since: BTreeMap<String, jiff::Timestamp>,
}

pub(crate) struct Reconcile {
    seen: Snapshot,
    decision: Decision,
    ledger_version: u64,
    kubeadm_version: u64,
    kubelet_version: u64,
    resource: Option<Rc<Resource>>,
    /// Those of the control plane.
    node_states: BTreeMap<String, Arc<NodeStateStatus>>,
}

impl Reconcile {
    pub(crate) fn has_read_all(&self) -> bool {
        self.seen.failed_reads.is_empty()
    }

    /// Seconds to wait for news.
    pub(crate) fn pause(&self) -> i64 {
        match self.decision.effect {
            Some(Effect::Evict(_) | Effect::DeleteJob(_) | Effect::Several(_)) => 1,
            Some(_) => 0,
            None if self.decision.progress.state == State::Reconciling
                || self.seen.ledger.claim.is_some()
                || !self.seen.pods_to_evict.is_empty() =>
            {
                5
            }
            None if self.decision.progress.state == State::Ready => rollout::rest(&self.seen).as_secs(),
            None => 30,
        }
    }
}
