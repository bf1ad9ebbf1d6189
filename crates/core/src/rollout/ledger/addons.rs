//! The record of the addons' stages, one for kube-proxy and one for CoreDNS.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use jiff::Timestamp;
use kubeturn_api::{PublishedField, Settings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::addons::dns::{self, Check};
use crate::addons::patched::{PatchedField, TemplateChange};
use crate::addons::template::Template;
use crate::addons::view::{Pod, View};
use crate::addons::{Addon, objects};
use crate::document::tree::Tree;
use crate::revision::Revision;
use crate::rollout::policy::Policy;
use crate::rollout::reason::Reason;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddonsRecord {
    /// The last revision that got through every stage.
    pub revision: String,
    pub stages: BTreeMap<Addon, AddonRecord>,
}

impl Default for AddonsRecord {
    fn default() -> Self {
        Self { revision: Revision::default().id, stages: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddonRecord {
    /// The section of the spec that was last applied, or null.
    pub applied: Value,
    /// It is to be applied again, although it has not changed.
    pub is_due: bool,
    pub owned: Vec<PublishedField>,
    /// The same for its pod template.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patched: Vec<PatchedField>,
    pub rehearsal: Option<AddonRehearsal>,
    pub change: Option<AddonChange>,
    pub failure: Option<AddonFailure>,
    /// Outside names did not resolve before the spec said how they should, so the way back need not keep them.
    pub found_no_outside: bool,
    /// What the user should know about what was applied.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddonFailure {
    #[schemars(with = "String")]
    pub reason: Reason,
    pub message: String,
}

/// Why a change is being undone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddonUndo {
    #[serde(rename = "reason")]
    #[schemars(with = "String")]
    pub cause: UndoCause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UndoCause {
    /// Nothing has failed.
    #[serde(rename = "")]
    SpecEdited,
    #[serde(rename = "RolledBack")]
    ChangeFailed,
    /// Another client has written the addon.
    Overwritten,
    /// Whatever began the undo, it has failed too.
    UndoFailed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddonRehearsal {
    pub attempt: u64,
    pub since: Timestamp,
    /// A hash of what is tried.
    pub candidate: String,
    #[serde(default, skip_serializing_if = "TemplateChange::is_empty")]
    pub template: TemplateChange,
    /// The API server has yet to take that in a dry run, and give it its own spelling.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_dry_run: bool,
    /// Once it has passed, only those that the canary met.
    pub checks: Vec<Check>,
    pub notes: Vec<String>,
    /// The serving pods resolve no outside names.
    pub no_outside: bool,
    pub passed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddonChange {
    /// The section of the spec that it is for, and the fields of the document that this sets.
    pub asked: Value,
    pub fields: Tree,
    pub before: Tree,
    pub after: Tree,
    #[serde(default, skip_serializing_if = "TemplateChange::is_empty")]
    pub template: TemplateChange,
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
    /// Since when some new CoreDNS pod has failed a query in every reconcile.
    pub failing_since: Option<Timestamp>,
    pub step: AddonStep,
    pub since: Timestamp,
    /// Set when the undo begins.
    pub undo: Option<AddonUndo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AddonStep {
    Writing,
    Restarting,
    Probing,
    /// Gives the workload its own pace back.
    Closing,
}

impl AddonChange {
    /// Of the step in hand.
    pub fn deadline(&self) -> Timestamp {
        self.since + self.policy.node_timeout
    }

    /// The label of kube-proxy's pods that were made while the file was being written. They may have either one.
    /// No change has it as its `mark`, since each takes a later attempt to close.
    pub fn mark_in_doubt(&self) -> u64 {
        self.mark - 1
    }

    /// Whether a pod of kube-proxy's with this label has yet to restart.
    pub fn must_restart(&self, label: Option<u64>) -> bool {
        if label == Some(self.mark_in_doubt()) {
            return true;
        }
        let has_the_change = label == Some(self.mark);
        if self.undo.is_some() { has_the_change } else { !has_the_change }
    }

    /// The document that the addon is on its way to.
    pub fn target(&self) -> &Tree {
        if self.undo.is_some() { &self.before } else { &self.after }
    }

    /// The same for its pod template.
    pub fn target_template(&self, live: Template) -> Template {
        if self.undo.is_some() { self.template.undone_in(live) } else { self.template.made_in(live) }
    }
}

impl AddonsRecord {
    pub(in crate::rollout) fn stage(&mut self, addon: Addon) -> &mut AddonRecord {
        self.stages.entry(addon).or_default()
    }

    /// No change may be open.
    pub(super) fn begin_rollout(&mut self) {
        for stage in self.stages.values_mut() {
            stage.rehearsal = None;
            stage.failure = None;
        }
    }
}

impl AddonRecord {
    pub fn is_rehearsing(&self) -> bool {
        self.failure.is_none() && self.rehearsal.as_ref().is_some_and(|rehearsal| !rehearsal.passed)
    }

    /// The patch of the workload that the next decision needs a dry run of, with the rehearsal's attempt.
    pub fn dry_run(&self, view: &View) -> Option<(u64, Value)> {
        let rehearsal = self.rehearsal.as_ref().filter(|open| open.needs_dry_run && self.is_rehearsing())?;
        let version = view.workload.get("metadata")?.get("resourceVersion");
        let template =
            objects::template_patch(view, &rehearsal.template.made_in(view.template()), view.template_mark());
        Some((rehearsal.attempt, json!({"metadata": {"resourceVersion": version}, "spec": {"template": template}})))
    }

    /// The DNS queries that the next decision needs, as server and name.
    pub fn questions(&self, view: &View, settings: &Settings) -> BTreeSet<(SocketAddr, String)> {
        if let Some(change) = &self.change {
            if change.step != AddonStep::Restarting {
                return BTreeSet::new();
            }
            return view.pods.iter().flat_map(|pod| questions_for(pod, &change.checks)).collect();
        }
        let (Some(rehearsal), Some(canary)) = (&self.rehearsal, &view.canary) else { return BTreeSet::new() };
        if rehearsal.passed || canary.ready_since.is_none() {
            return BTreeSet::new();
        }
        let serving = view.pods.iter().take(3).flat_map(|pod| questions_for(pod, &[Check::Outside]));
        let named = dns::servers(&settings.core_dns).into_iter().map(|(_, server, name)| (server, name.into()));
        questions_for(canary, &rehearsal.checks).into_iter().chain(serving).chain(named).collect()
    }
}

fn questions_for(pod: &Pod, checks: &[Check]) -> Vec<(SocketAddr, String)> {
    let (Some(address), Some(_)) = (pod.address, pod.ready_since) else { return Vec::new() };
    checks.iter().map(|check| (SocketAddr::new(address, 53), check.name().into())).collect()
}
