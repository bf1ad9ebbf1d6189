//! What status says once the revision has got through every stage.

use std::collections::BTreeSet;

use kubeturn_api::Component;

use crate::kubelet::flags;
use crate::list;
use crate::overrides::all_layers;
use crate::rollout::campaigns::Campaign;
use crate::rollout::decision::{Flow, Progress};
use crate::rollout::ledger::Ledger;
use crate::rollout::shared::first_few;
use crate::rollout::snapshot::Snapshot;
use crate::rollout::stages::addons;
use crate::surroundings::installer;

/// Ready, unless `workers` or an addon still wait for a node that is down or has failed alone, or a DNS cache hides
/// a setting.
pub fn progress(seen: &Snapshot, ledger: &Ledger, campaigns: &[&dyn Campaign], workers: Flow) -> Progress {
    if let Flow::Break(wait) = workers {
        return wait.progress;
    }
    if let Flow::Break(wait) = addons::await_nodes(seen, ledger) {
        return wait.progress;
    }
    if let Flow::Break(stall) = addons::stall_if_bypassed(seen, ledger) {
        return stall.progress;
    }
    let addon_notes = ledger.addons.stages.values().flat_map(|record| &record.notes).cloned();
    let ready = Progress::ready(format!("every node runs revision {}", ledger.applied.id));
    ready.and(notes(seen, ledger, campaigns)).and(addon_notes)
}

fn notes(seen: &Snapshot, ledger: &Ledger, campaigns: &[&dyn Campaign]) -> Vec<String> {
    let settings = &ledger.applied.settings;
    let mut notes = Vec::new();
    let skipped = first_few(seen.workers.nodes.values().filter(|node| !node.is_linux()).map(|node| &node.name));
    if !skipped.is_empty() && settings.concerns(Component::Kubelet) {
        notes.push(format!("skipped, as they do not run Linux: {skipped}"));
    }
    let args = all_layers(settings).flat_map(|layer| &layer.kubelet.extra_args);
    let fields: BTreeSet<_> =
        args.filter_map(|arg| Some(format!("{} for --{}", flags::field(&arg.name)?, arg.name))).collect();
    if !fields.is_empty() {
        notes.push(format!("kubelet.config, which flags override, has {}", list(fields)));
    }
    notes.extend(campaigns.iter().filter_map(|campaign| campaign.summary(ledger)));
    if !ledger.applied.is_empty() {
        notes.extend(seen.installer().map(installer::warning));
    }
    let has_files = all_layers(settings).any(|layer| !layer.files.is_empty());
    if has_files || campaigns.iter().any(|campaign| campaign.has_files_for_new_nodes(ledger)) {
        notes.push("run kubeturn node prepare on a new control-plane node before kubeadm join".into());
    }
    notes
}
