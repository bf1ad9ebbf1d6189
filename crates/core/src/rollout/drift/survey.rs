//! Gathers what is known to differ. Only what a stage has applied can have drifted.

use std::collections::BTreeMap;

use kubeturn_api::{Difference, Findings};

use crate::addons::Addon;
use crate::rollout::{Census, Ledger, Node, Snapshot, addons};
use crate::{drift, kubeadm, list_first};

const MOST_TOLD: usize = 3;

/// What a repair marks as due.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    ControlPlane(String),
    Worker(String),
    KubeadmConfig,
    KubeletConfig,
    Addon(Addon),
}

#[derive(Default)]
pub struct Departures {
    pub(super) drift: Vec<(Place, Vec<Difference>)>,
    pub lost_at_upgrade: Vec<Difference>,
    /// The nodes on which a person has taken the last change back.
    pub(super) taken_back: BTreeMap<Place, String>,
}

impl Departures {
    pub fn gather(seen: &Snapshot, ledger: &Ledger) -> Self {
        let mut all = Self::default();
        for node in seen.control_plane() {
            if let Some(findings) = ledger.findings(node) {
                all.add_node(Place::ControlPlane(node.name.clone()), node, findings);
            }
        }
        let fleet = &ledger.workers;
        for entry in Census::take(&seen.workers, fleet, &fleet.applied).entries {
            if let Some(findings) = entry.findings {
                all.add_node(Place::Worker(entry.node.name.clone()), entry.node, findings);
            }
        }
        if let (Ok(stored), None) = (&seen.kubeadm, &ledger.publishing) {
            let mut published = kubeadm::edits(&ledger.applied.settings);
            published.retain(|edit| ledger.originals.iter().any(|original| original.same_place(edit)));
            all.add(Place::KubeadmConfig, "kubeadm-config", &drift::in_kubeadm_config(&published, &stored.config));
        }
        if let (Some(stored), None) = (seen.workers.stored(), fleet.publishing) {
            let found = drift::in_config("kubelet.config", &fleet.applied.settings.kubelet.config, stored);
            all.add(Place::KubeletConfig, "kubelet-config", &found);
        }
        all.drift.extend(Addon::ALL.map(|addon| (Place::Addon(addon), addons::departures(addon, seen, ledger))));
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
        (!self.drift.is_empty()).then(|| list_first(MOST_TOLD, self.drifted()))
    }

    pub(super) fn taken_back_on(&self) -> String {
        list_first(MOST_TOLD, self.taken_back.values())
    }

    pub(super) fn note(&self) -> Option<String> {
        let edits = self.lost_at_upgrade.iter().map(|edit| format!("{} on {}", edit.field, edit.place));
        let edits = list_first(MOST_TOLD, edits);
        (!edits.is_empty()).then(|| format!("not in the spec, and would be lost at the next kubeadm upgrade: {edits}"))
    }
}

impl Ledger {
    /// A control-plane node's, while it is on the revision that it was compared with.
    pub fn findings(&self, node: &Node) -> Option<&Findings> {
        self.inspection(node).filter(|_| self.has_confirmed(node, &self.applied)).map(|found| &found.findings)
    }
}
