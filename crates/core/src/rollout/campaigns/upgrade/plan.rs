//! What a plan says of an upgrade: each phase that is left, with what restarts in it.

use kubeturn_api::{Component, Difference, DrainMode, PlanGroup, Release, UpgradePhase, Version};

use super::phases;
use super::spec::{self, Turn};
use crate::addons::Addon;
use crate::rollout::cluster::Node;
use crate::rollout::ledger::{Ledger, UpgradeRecord};
use crate::rollout::snapshot::Snapshot;
use crate::upgrade::{FIELD, URL_FIELD};

const MOST_NAMED: usize = 10;

pub fn describe(seen: &Snapshot, ledger: &Ledger) -> (Vec<PlanGroup>, Vec<String>) {
    let Some(upgrade) = ahead(seen, ledger) else {
        return (Vec::new(), Vec::from_iter(spec::upgraded_by_hand(seen, ledger).map(|(_, message)| message)));
    };
    let (mut from, mut to) = (upgrade.from.to_string(), upgrade.to.version.to_string());
    let mut left: Vec<_> = phases::of(&upgrade).iter().copied().filter(|phase| *phase >= upgrade.phase).collect();
    if upgrade.phase == UpgradePhase::Return {
        (from, to, left) = (to, from, vec![UpgradePhase::Return]);
    }
    if from == to {
        from = "an earlier version on these kubelets".into();
    }
    let mut groups: Vec<_> = left.iter().map(|phase| group(seen, ledger, &upgrade, *phase)).collect();
    groups[0].changes.insert(0, Difference::new(FIELD, &to, &from));
    (groups, notes(seen, &upgrade))
}

/// The upgrade as it would go on from here.
fn ahead(seen: &Snapshot, ledger: &Ledger) -> Option<UpgradeRecord> {
    let waiting = || spec::waiting(seen, ledger.rollout.revision.settings.release.as_ref()?);
    let Some(upgrade) = &ledger.upgrade else { return waiting() };
    match spec::turn(ledger, upgrade) {
        Turn::GoOn => Some(upgrade.clone()),
        Turn::Enter(phase) => Some(UpgradeRecord { phase, ..upgrade.clone() }),
        Turn::Retarget(version) => {
            let to = Release { version, ..upgrade.to.clone() };
            Some(UpgradeRecord { phase: UpgradePhase::ControlPlane, to, ..upgrade.clone() })
        }
        Turn::End => waiting(),
    }
}

/// It does unless the check has shown that its pod stays the same.
fn restarts_etcd(seen: &Snapshot, ledger: &Ledger) -> bool {
    let is_of_etcd = |change: &Difference| change.field.starts_with(Component::Etcd.section());
    let checks = &ledger.rollout.rehearsed;
    let is_unchecked = ledger.upgrade.is_some() || checks.is_empty();
    seen.has_stacked_etcd() && (is_unchecked || checks.values().flat_map(|check| &check.changes).any(is_of_etcd))
}

fn group(seen: &Snapshot, ledger: &Ledger, upgrade: &UpgradeRecord, phase: UpgradePhase) -> PlanGroup {
    use Component::{ApiServer, ControllerManager, Kubelet, Scheduler};
    let mut restarts = match phase {
        UpgradePhase::Check | UpgradePhase::Hold => Vec::new(),
        UpgradePhase::Trial | UpgradePhase::Return | UpgradePhase::ControlPlane => {
            [ApiServer, ControllerManager, Scheduler].map(|component| component.to_string()).into()
        }
        UpgradePhase::Addons => Addon::ALL.map(|addon| addon.to_string()).into(),
        UpgradePhase::Kubelets => vec![Kubelet.to_string()],
    };
    if phase == UpgradePhase::ControlPlane && restarts_etcd(seen, ledger) {
        restarts.insert(0, Component::Etcd.to_string());
    }
    let nodes: Vec<_> = seen.all_nodes().filter(|node| phases::reaches(upgrade, phase, node)).collect();
    let gets_new_minor = |node: &&Node| {
        Version::read(&node.kubelet_version).is_some_and(|own| own.series() != upgrade.to.version.series())
    };
    let remark = match phase {
        UpgradePhase::Kubelets if nodes.iter().filter(|node| node.is_control_plane).any(gets_new_minor) => {
            Some("a control-plane node's static pods restart with its kubelet")
        }
        UpgradePhase::Hold => Some("with rollout.approval: Manual, waits for kubeturn approve"),
        UpgradePhase::ControlPlane => Some("the point of no return"),
        _ => None,
    };
    let policy = seen.policy();
    let drains = |mode| mode == DrainMode::Always || (phase == UpgradePhase::Kubelets && mode == DrainMode::WhenNeeded);
    let is_drained = |node: &&Node| {
        drains(if node.is_control_plane { policy.drain_mode } else { policy.worker_drain })
            && seen.has_room_for_pods_of(&node.name)
    };
    PlanGroup {
        stage: format!("upgrade, {}", phases::in_words(upgrade, phase)),
        count: u32::try_from(nodes.len()).unwrap_or(u32::MAX),
        nodes: nodes.iter().take(MOST_NAMED).map(|node| node.name.clone()).collect(),
        changes: remark.map(|remark| Difference::new(remark, "", "")).into_iter().collect(),
        drains: !restarts.is_empty() && nodes.iter().any(is_drained),
        restarts,
        diffs: Vec::new(),
    }
}

fn notes(seen: &Snapshot, upgrade: &UpgradeRecord) -> Vec<String> {
    let mut notes = Vec::new();
    if upgrade.phase < UpgradePhase::Return {
        notes.push(if upgrade.has_trial() {
            format!("taking {FIELD} back before the point of no return returns to {}", upgrade.from)
        } else {
            format!("{FIELD} cannot be taken back once the first control-plane node has been upgraded")
        });
        if !seen.has_stacked_etcd() {
            notes.push("etcd is external, so it is not checked, saved or upgraded: take a snapshot first".into());
        }
    }
    if upgrade.to.base_url.as_ref().is_some_and(|url| url.starts_with("http://")) {
        notes.push(format!("{URL_FIELD} has no TLS, so whoever is on the way can replace a program and its checksum"));
    }
    if seen.all_nodes().any(|node| !node.is_linux()) {
        notes.push("only the kubelets of Linux nodes are upgraded".into());
    }
    notes
}
