//! Decides what is put back, once every stage is at rest.

use jiff::SignedDuration;
use kubeturn_api::{Difference, DriftPolicy, names};

use super::Departures;
use super::survey::Place;
use crate::rollout::gate::Purpose;
use crate::rollout::{Config, Pass, Progress, State};

const MOST_REPAIRS: usize = 3;
const DAY: SignedDuration = SignedDuration::from_hours(24);
/// Keeps the ledger small while something resets thousands of workers.
const MOST_COUNTED: usize = 500;

fn key(difference: &Difference) -> String {
    format!("{} {}", difference.place, difference.field)
}

impl Pass<'_> {
    /// `rest` is what there is to say otherwise.
    pub(in crate::rollout) fn answer_drift(&mut self, rest: Progress) -> Progress {
        let (now, departures) = (self.seen.now, Departures::gather(self.seen, &self.ledger));
        let policy = self.seen.config.as_ref().map(|config| config.spec.drift.policy);
        let held = self.hold_back(Purpose::Repair).filter(|_| !departures.drift.is_empty());
        // An inspection that is out may yet show that kubeadm is at work.
        let is_known = self.all_are_inspected() && held.is_none();
        let workers_are_known = is_known && self.workers_are_inspected();
        let drift = &mut self.ledger.drift;
        drift.repairs.values_mut().for_each(|times| times.retain(|time| now < *time + DAY));
        drift.repairs.retain(|_, times| !times.is_empty());
        let is_asked = drift.is_asked;
        let is_owed = drift.upgrade.is_some() || is_asked;
        if is_known {
            (drift.upgrade, drift.is_asked) = (None, false);
        }
        // Thousands of workers take a while, and the other places do not wait for them.
        let workers_are_owed = drift.workers_asked.is_some();
        drift.workers_asked.take_if(|_| workers_are_known);

        let (mut is_repairing, mut persistent) = (false, None);
        for (place, differences) in &departures.drift {
            let is_asked = is_asked || (workers_are_owed && matches!(place, Place::Worker(_)));
            let is_owed = is_owed || is_asked;
            // Whoever took a change back had a reason, so only a person puts it there again.
            if departures.taken_back.contains_key(place) && !is_asked {
                continue;
            }
            if !is_owed && policy != Some(DriftPolicy::Correct) {
                continue;
            }
            let repairs = &self.ledger.drift.repairs;
            let is_spent = |difference: &&Difference| {
                repairs.get(&key(difference)).map_or(repairs.len() >= MOST_COUNTED, |times| times.len() >= MOST_REPAIRS)
            };
            if let Some(spent) = differences.iter().find(is_spent).filter(|_| !is_owed) {
                persistent.get_or_insert(spent);
                continue;
            }
            is_repairing = true;
            if is_known && self.mark_due(place) && !is_owed {
                for difference in differences {
                    self.ledger.drift.repairs.entry(key(difference)).or_default().push(now);
                }
            }
        }
        match (departures.message(), persistent) {
            (Some(drifted), _) if is_repairing && rest.state == State::Ready => {
                held.unwrap_or_else(|| Progress::working("Correcting", format!("putting back {drifted}")))
            }
            (_, Some(spent)) if rest.state != State::Stalled => Progress::stalled(
                "DriftPersists",
                format!(
                    "{spent}. Something keeps changing it, so kubeturn has given up after {MOST_REPAIRS} repairs in a \
                     day. Stop that, then set the annotation {}; or take it out of the spec",
                    names::RETRY
                ),
            ),
            _ if rest.state != State::Ready => rest,
            _ if !departures.taken_back.is_empty() => Progress::stalled(
                "TakenBack",
                format!(
                    "an administrator ran kubeturn node restore --last on {}. The spec and kubeadm's ConfigMaps still \
                     have that change: take it out of the spec, or set the annotation {} to make it again",
                    departures.taken_back_on(),
                    names::RETRY
                ),
            ),
            (Some(drifted), _) => Progress::drifted(format!(
                "{drifted}. To put it back, set the annotation {} or drift.policy: Correct",
                names::RETRY
            )),
            _ if ((is_owed && !is_known) || (workers_are_owed && !workers_are_known))
                && !self.ledger.applied.is_empty() =>
            {
                self.unaccounted()
                    .unwrap_or_else(|| Progress::working("Inspecting", "checking what has to be put back on the nodes"))
            }
            _ => self.unaccounted().unwrap_or_else(|| {
                rest.and(self.silence_note())
                    .and(departures.note())
                    .and(self.seen.config.as_ref().and_then(Config::pause))
            }),
        }
    }

    /// False if it is due already.
    fn mark_due(&mut self, place: &Place) -> bool {
        match place {
            Place::ControlPlane(name) => {
                self.ledger.nodes.get_mut(name).into_iter().for_each(|node| node.is_due = true);
            }
            Place::Worker(name) => return self.ledger.workers.unknown.insert(name.clone()),
            Place::KubeadmConfig => self.announce_publication(),
            Place::KubeletConfig => self.ledger.workers.publishing = Some(self.ledger.next_attempt(self.seen.now)),
            Place::Addon(addon) => self.ledger.addons.stages.entry(*addon).or_default().is_due = true,
        }
        true
    }
}
