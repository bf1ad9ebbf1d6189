//! Gathers what is known to differ. Only what a stage has applied can have drifted.

use std::collections::BTreeMap;

use kubeturn_api::{Difference, Findings};

use crate::addons::Addon;
use crate::rollout::cluster::Node;
use crate::rollout::ledger::{Ledger, Place};
use crate::rollout::snapshot::Snapshot;
use crate::rollout::stages::addons;
use crate::rollout::stages::workers::WorkerStates;
use crate::{drift, kubeadm, list_first};

const MOST_TOLD: usize = 3;

#[derive(Default)]
pub struct DriftReport {
    pub(super) drift: Vec<(Place, Vec<Difference>)>,
    pub lost_at_upgrade: Vec<Difference>,
    /// The nodes on which a person has taken the last change back.
    pub(super) taken_back: BTreeMap<Place, String>,
}

impl DriftReport {
    pub fn gather(seen: &Snapshot, ledger: &Ledger) -> Self {
        let mut all = Self::default();
        for node in seen.control_plane() {
            if let Some(findings) = ledger.findings(node) {
                all.add_node(Place::ControlPlane(node.name.clone()), node, findings);
            }
        }
        for worker in WorkerStates::for_applied(seen, ledger).all {
            if let Some(findings) = worker.findings {
                all.add_node(Place::Worker(worker.node.name.clone()), worker.node, findings);
            }
        }
        if let (Ok(stored), None) = (&seen.kubeadm, &ledger.publishing) {
            let mut published = kubeadm::edits(&ledger.applied.settings);
            published.retain(|edit| ledger.originals.iter().any(|original| original.same_place(edit)));
            all.add(Place::KubeadmConfig, "kubeadm-config", &drift::in_kubeadm_config(&published, &stored.config));
        }
        if let (Some(stored), None) = (seen.workers.kubelet_config(), ledger.workers.publishing) {
            let found = drift::in_config("kubelet.config", &ledger.workers.applied.settings.kubelet.config, stored);
            all.add(Place::KubeletConfig, "kubelet-config", &found);
        }
        all.drift.extend(Addon::ALL.map(|addon| (Place::Addon(addon), addons::drift(seen, ledger, addon))));
        all.drift.retain(|(_, differences)| !differences.is_empty());
        all
    }

    fn add(&mut self, place: Place, name: &str, differences: &[Difference]) {
        self.drift.push((place, differences.iter().map(|difference| difference.at(name)).collect()));
    }

    fn add_node(&mut self, place: Place, node: &Node, findings: &Findings) {
        if findings.is_taken_back {
            self.taken_back.insert(place.clone(), node.name.clone());
        }
        self.add(place, &node.name, &findings.drift);
        self.lost_at_upgrade.extend(findings.lost_at_upgrade.iter().map(|difference| difference.at(&node.name)));
    }

    pub fn drifted(&self) -> impl Iterator<Item = &Difference> {
        self.drift.iter().flat_map(|(_, differences)| differences)
    }

    /// Each node or object by its name.
    pub(in crate::rollout) fn by_place(&self) -> impl Iterator<Item = (&String, &[Difference])> {
        self.drift.iter().filter_map(|(_, differences)| Some((&differences.first()?.place, &differences[..])))
    }

    /// `None` if nothing has drifted.
    pub fn message(&self) -> Option<String> {
        if self.drift.is_empty() { None } else { Some(self.summary()) }
    }

    pub(super) fn summary(&self) -> String {
        list_first(MOST_TOLD, self.drifted())
    }

    pub(super) fn taken_back_on(&self) -> String {
        list_first(MOST_TOLD, self.taken_back.values())
    }

    pub(in crate::rollout) fn note(&self) -> Option<String> {
        if self.lost_at_upgrade.is_empty() {
            return None;
        }
        let edits = self.lost_at_upgrade.iter().map(|edit| format!("{} on {}", edit.field, edit.place));
        Some(format!(
            "not in the spec, and would be lost at the next kubeadm upgrade: {}. kubeturn export adds them to it",
            list_first(MOST_TOLD, edits)
        ))
    }
}
