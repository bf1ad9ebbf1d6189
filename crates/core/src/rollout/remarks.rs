//! What status lists beside the state, so that a condition's message can stay one sentence.

use kubeturn_api::{Component, FrozenOverride, Remark, RemarkReason, Settings, one_line};

use super::campaigns;
use super::cluster::{Config, Node};
use super::duties::drift::{self, DriftReport};
use super::duties::{approver, extension};
use super::ledger::Ledger;
use super::shared::{first_few, reads};
use super::snapshot::{Read, Snapshot};
use crate::overrides::all_layers;
use crate::surroundings::installer;

const MOST_OVERRIDES: usize = 10;

pub fn remarks(seen: &Snapshot, ledger: &Ledger, drift: &DriftReport) -> Vec<Remark> {
    let mut remarks = Vec::new();
    let mut add = |reason: RemarkReason, messages: &[String]| {
        remarks.extend(messages.iter().map(|message| Remark { reason: reason.clone(), message: one_line(message) }));
    };
    let (target, applied) = (&ledger.rollout.revision.settings, &ledger.applied.settings);
    add(RemarkReason::Paused, seen.config.as_ref().and_then(Config::pause).as_slice());

    let addon_notes = ledger.addons.stages.values().flat_map(|record| &record.notes);
    add(RemarkReason::Warning, &ledger.rollout.warnings.iter().chain(addon_notes).cloned().collect::<Vec<_>>());
    add(RemarkReason::UnusedOverride, &unused_overrides(seen, target));
    add(RemarkReason::LostAtUpgrade, drift.note().as_slice());
    add(RemarkReason::NotInspected, drift::silence_note(ledger).as_slice());

    let skipped = first_few(seen.workers.nodes.values().filter(|node| !node.is_linux()).map(|node| &node.name));
    if !skipped.is_empty() && target.concerns(Component::Kubelet) {
        add(RemarkReason::NotLinux, &[format!("the kubelet's settings skip nodes that do not run Linux: {skipped}")]);
    }
    if !ledger.applied.is_empty() {
        add(RemarkReason::Installer, seen.installer().map(installer::warning).as_slice());
    }
    let has_files = all_layers(applied).any(|layer| !layer.files.is_empty());
    if has_files || campaigns::ALL.iter().any(|campaign| campaign.has_files_for_new_nodes(ledger)) {
        let advice = "run kubeturn node prepare on a new control-plane node before kubeadm join";
        add(RemarkReason::PrepareNewNodes, &[advice.into()]);
    }
    add(RemarkReason::PendingRequest, &approver::notes(seen, ledger));
    add(RemarkReason::OldCaCopies, &extension::notes(seen, ledger));
    remarks
}

/// One line for each override that changes no node. It may be meant for nodes that have yet to join.
pub(super) fn unused_overrides(seen: &Snapshot, settings: &Settings) -> Vec<String> {
    if reads::has_failed(seen, &Read::Workers) {
        return Vec::new();
    }
    let describe = |entry: &FrozenOverride| {
        let matches = |node: &Node| node.labels.meet(&entry.selector);
        let why = if !seen.all_nodes().any(matches) {
            "matches no node; compare its nodeSelector with kubectl get nodes --show-labels"
        } else if !entry.settings.is_for_workers() && !seen.control_plane().any(matches) {
            "matches only workers, and has settings only for the control plane"
        } else {
            return None;
        };
        Some(format!("overrides[{}] {why}", entry.name))
    };
    settings.overrides.iter().filter_map(describe).take(MOST_OVERRIDES).collect()
}
