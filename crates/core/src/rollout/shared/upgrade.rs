//! Keeps out of the way of `kubeadm upgrade`, which leaves no mark in the API that says it is under way.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use crate::list;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::Ledger;
use crate::rollout::reason::Reason;
use crate::rollout::snapshot::Snapshot;

/// The last node's kubelet is upgraded after kubeadm has finished, and a change elsewhere would disturb a second node.
const KUBELET_PATIENCE: SignedDuration = SignedDuration::from_mins(1);
/// Someone has drained the node for it.
const DRAINED_PATIENCE: SignedDuration = SignedDuration::from_mins(15);

/// Those in the control plane's images.
pub fn versions(seen: &Snapshot) -> BTreeSet<&String> {
    seen.control_plane().flat_map(|node| &node.versions).collect()
}

/// What shows that an upgrade is under way, if anything does.
pub fn signs(seen: &Snapshot, ledger: &Ledger) -> Option<String> {
    for node in seen.control_plane().filter(|node| node.is_ready()) {
        if ledger.inspection(node).is_some_and(|last| last.findings.is_upgrading) {
            return Some(format!("kubeadm upgrade is running on {}", node.name));
        }
    }
    // kubeturn's own upgrade makes them disagree too.
    if versions(seen).len() <= 1 || ledger.upgrade.is_some() {
        return None;
    }
    let nodes = seen.control_plane().map(|node| format!("{} has {}", node.name, list(&node.versions)));
    Some(format!("control-plane versions disagree, so a kubeadm upgrade is unfinished: {}", list(nodes)))
}

pub fn await_end(seen: &Snapshot, ledger: &Ledger) -> Flow {
    let Some(upgrade) = &ledger.drift.upgrade else { return GO_ON };
    let Some(ended) = upgrade.ended else {
        return signs(seen, ledger).map_or(GO_ON, |why| in_progress(&why).wait());
    };
    for node in seen.control_plane() {
        let kubelet = node.kubelet_version.split(['-', '+']).next().unwrap_or_default();
        let is_behind = !kubelet.is_empty() && node.versions.iter().any(|version| version != kubelet);
        let is_drained = node.unschedulable && node.cordoned_for.is_none();
        let until = ended + if is_drained { DRAINED_PATIENCE } else { KUBELET_PATIENCE };
        if is_behind && seen.now < until {
            let why = format!("the kubelet on {} still has {kubelet}, so its upgrade may be going on", node.name);
            return in_progress(&why).on(&node.name).until(until).wait();
        }
    }
    GO_ON
}

fn in_progress(why: &str) -> Progress {
    Progress::working(Reason::UpgradeInProgress, format!("{why}; nothing starts until it ends"))
}
