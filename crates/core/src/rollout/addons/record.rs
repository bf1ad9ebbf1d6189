//! The addons' part of the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use jiff::Timestamp;
use kubeturn_api::{PublishedField, Settings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::addons::Addon;
use crate::addons::dns::{self, Check};
use crate::addons::view::View;
use crate::document::tree::Tree;
use crate::revision::Revision;
use crate::rollout::Policy;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Addons {
    /// The last revision that got through every stage.
    pub revision: String,
    pub stages: BTreeMap<Addon, Stage>,
}

impl Default for Addons {
    fn default() -> Self {
        Self { revision: Revision::default().id, stages: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Stage {
    /// The section of the spec that was last applied, or null.
    pub applied: Value,
    /// It is to be applied again, although it has not changed.
    pub is_due: bool,
    pub owned: Vec<PublishedField>,
    pub rehearsal: Option<Rehearsal>,
    pub change: Option<Change>,
    pub failure: Option<Failure>,
    /// Outside names did not resolve before the spec said how they should, so the way back need not keep them.
    pub found_no_outside: bool,
    /// What the user should know about what was applied.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rehearsal {
    pub attempt: u64,
    pub since: Timestamp,
    /// A hash of the document that is tried.
    pub candidate: String,
    /// Once it has passed, only those that the canary met.
    pub checks: Vec<Check>,
    pub notes: Vec<String>,
    /// The serving pods resolve no outside names.
    pub no_outside: bool,
    pub passed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    /// The section of the spec that it is for, and the fields of the document that this sets.
    pub asked: Value,
    pub fields: Tree,
    pub before: Tree,
    pub after: Tree,
    /// The workload's own way of rolling, which is set aside meanwhile.
    pub pace: Value,
    pub old_mark: Option<u64>,
    /// The label of pods that started with `after`.
    pub mark: u64,
    /// Fences the writes, and names the probes. It rises with each batch.
    pub attempt: u64,
    pub policy: Policy,
    /// What every CoreDNS pod must answer.
    pub checks: Vec<Check>,
    pub notes: Vec<String>,
    /// The nodes whose kube-proxy is in hand.
    pub batch: BTreeSet<String>,
    /// The canary has programmed one Service, which may have been there for its first sync.
    #[serde(default)]
    pub has_synced: bool,
    /// One node has shown that it works.
    pub is_proven: bool,
    /// Since when some new CoreDNS pod has failed a query on every pass.
    pub failing_since: Option<Timestamp>,
    pub step: Step,
    pub since: Timestamp,
    /// Set when the undo begins. An undo because the spec moved on has no reason.
    pub undo: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Step {
    Writing,
    Restarting,
    Probing,
    /// Gives the workload its own pace back.
    Closing,
}

impl Change {
    pub fn target(&self) -> &Tree {
        if self.undo.is_some() { &self.before } else { &self.after }
    }
}

impl Addons {
    /// For a new revision or another try. No change may be open.
    pub(in crate::rollout) fn retarget(&mut self) {
        for stage in self.stages.values_mut() {
            (stage.rehearsal, stage.failure) = (None, None);
        }
    }
}

impl Stage {
    pub fn is_rehearsing(&self) -> bool {
        self.failure.is_none() && self.rehearsal.as_ref().is_some_and(|rehearsal| !rehearsal.passed)
    }

    /// The DNS queries that the next decision needs, as server and name.
    pub fn questions(&self, view: &View, settings: &Settings) -> BTreeSet<(SocketAddr, String)> {
        let ask = |pod: &crate::addons::view::Pod, checks: &[Check]| -> Vec<_> {
            let server = pod.address.filter(|_| pod.ready_since.is_some()).map(|address| SocketAddr::new(address, 53));
            server
                .into_iter()
                .flat_map(|server| checks.iter().map(move |check| (server, check.name().into())))
                .collect()
        };
        match (&self.change, &self.rehearsal, &view.canary) {
            (Some(change), ..) if change.step == Step::Restarting => {
                view.pods.iter().flat_map(|pod| ask(pod, &change.checks)).collect()
            }
            (None, Some(rehearsal), Some(canary)) if !rehearsal.passed && canary.ready_since.is_some() => {
                let serving = view.pods.iter().take(3).flat_map(|pod| ask(pod, &[Check::Outside]));
                let named = dns::servers(&settings.core_dns).into_iter().map(|(_, server, name)| (server, name.into()));
                ask(canary, &rehearsal.checks).into_iter().chain(serving).chain(named).collect()
            }
            _ => BTreeSet::new(),
        }
    }
}
