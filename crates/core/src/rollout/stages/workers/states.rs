//! What each worker should run, and whether it does, going by its own last report.

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{Confirmed, Findings, Settings, UpgradePhase};
use serde_json::json;

use crate::overrides::Matched;
use crate::revision::{Revision, hash};
use crate::rollout::cluster::Node;
use crate::rollout::ledger::Ledger;
use crate::rollout::shared::authorities;
use crate::rollout::snapshot::Snapshot;

/// Names the settings of a worker; none have the empty name.
///
/// The shared fields count even where an override hides them, since the node's `config.yaml` may have absorbed them.
pub fn configuration(settings: &Settings, overrides: Matched) -> String {
    let (shared, own) = (&settings.kubelet.config, overrides.resolve(settings));
    if !own.is_for_workers() {
        return String::new();
    }
    // A section that says nothing stays out, so that the names in workers' journals hold.
    let of_host = [json!(own.container_runtime), json!(own.hardening)].into_iter().filter(|part| *part != json!({}));
    hash([json!(shared), json!(own.kubelet)].into_iter().chain(of_host).collect())
}

pub struct WorkerState<'a> {
    pub node: &'a Node,
    pub overrides: Matched,
    /// What it last said that it runs, unless that was about an earlier Node of its name.
    pub confirmed: Option<&'a Confirmed>,
    /// Its kubelet has the revision's settings.
    pub has_settings: bool,
    /// It needs no order for the revision, or for anything else.
    pub runs: bool,
    /// Of its last inspection, while it has these settings.
    pub findings: Option<&'a Findings>,
}

/// The Linux workers, by name, each compared with one revision.
pub struct WorkerStates<'a> {
    pub all: Vec<WorkerState<'a>>,
    configurations: BTreeMap<Matched, String>,
}

impl<'a> WorkerStates<'a> {
    pub fn for_target(seen: &'a Snapshot, ledger: &Ledger) -> Self {
        Self::for_revision(seen, ledger, &ledger.workers.target)
    }

    pub fn for_applied(seen: &'a Snapshot, ledger: &Ledger) -> Self {
        Self::for_revision(seen, ledger, &ledger.workers.applied)
    }

    pub fn for_revision(seen: &'a Snapshot, ledger: &Ledger, revision: &Revision) -> Self {
        let record = &ledger.workers;
        let (mut all, mut configurations) = (Vec::new(), BTreeMap::new());
        // One that joins meanwhile must not pass for a canary.
        let upgrading_kubelets = ledger.upgrade.as_ref().filter(|upgrade| upgrade.phase == UpgradePhase::Kubelets);
        for node in seen.workers.on_linux() {
            let overrides = node.matched(revision);
            let wanted: &String =
                configurations.entry(overrides).or_insert_with(|| configuration(&revision.settings, overrides));
            let report = seen.workers.report(&node.name);
            let confirmed = report.and_then(|report| report.confirmed.as_ref()).filter(|said| is_about(said, node));
            let has_settings = match confirmed {
                Some(confirmed) => confirmed.kubelet == *wanted,
                None => wanted.is_empty() && !record.touched && record.published.is_empty(),
            };
            let is_changing = record.claims.get(&node.name).is_some_and(|claim| claim.task.writes());
            let is_due = record.due.contains(&node.name)
                || ledger.rotation.is_owed_by(confirmed)
                || upgrading_kubelets.is_some_and(|upgrade| node.has_kubelet_before(upgrade.to.version))
                || authorities::has_old_copy(ledger, seen.workers.certificates(&node.name));
            let runs = has_settings && !is_changing && !is_due;
            let findings = if has_settings { report.and_then(|report| report.findings.as_ref()) } else { None };
            all.push(WorkerState { node, overrides, confirmed, has_settings, runs, findings });
        }
        Self { all, configurations }
    }

    pub fn pending(&self) -> impl Iterator<Item = &WorkerState<'a>> {
        self.all.iter().filter(|worker| !worker.runs)
    }

    /// The one that the worker is to have.
    pub fn configuration(&self, worker: &WorkerState) -> &str {
        &self.configurations[&worker.overrides]
    }

    /// The configurations that a healthy worker runs.
    pub(super) fn proven(&self) -> BTreeSet<&str> {
        let healthy = self.all.iter().filter(|worker| worker.runs && worker.node.is_ready());
        healthy.map(|worker| self.configuration(worker)).collect()
    }
}

/// A Node may outlive its machine.
fn is_about(confirmed: &Confirmed, node: &Node) -> bool {
    let is_other_machine =
        !confirmed.machine.is_empty() && !node.machine.is_empty() && confirmed.machine != node.machine;
    confirmed.node_uid == node.uid && !is_other_machine
}
