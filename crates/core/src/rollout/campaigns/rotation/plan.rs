//! What a plan says of rotations: each phase that is left, with what restarts in it.

use std::collections::BTreeSet;

use kubeturn_api::{Component, Difference, DrainMode, PlanGroup, RotationPhase, Subject};

use super::{approval, phases, spec};
use crate::rollout::campaigns::campaign::Reach;
use crate::rollout::ledger::{Ledger, Rotation};
use crate::rollout::snapshot::Snapshot;
use crate::rotation::readers;

const MOST_NAMED: usize = 10;

pub fn describe(seen: &Snapshot, ledger: &Ledger) -> (Vec<PlanGroup>, Vec<String>) {
    let asked = &ledger.rollout.revision.settings.rotation;
    let mut rotations = Vec::new();
    if let Some(mut current) = ledger.rotation.current.clone() {
        let is_forgotten = current.phase == RotationPhase::Generate && !spec::is_asked_for(&current, asked);
        if let Some(phase) = spec::turning_phase(&current, asked) {
            (current.phase, current.is_abandoned) = (phase, !current.is_abandoned);
        }
        rotations.extend((!is_forgotten).then_some(current));
    }
    for next in spec::waiting(seen, ledger) {
        let is_it = |begun: &Rotation| {
            begun.subject == next.subject && begun.new.version == next.new.version && !begun.is_abandoned
        };
        if !rotations.iter().any(is_it) {
            rotations.push(next);
        }
    }

    let (mut groups, mut notes) = (Vec::new(), Vec::new());
    for rotation in &rotations {
        let left = phases::of(rotation.subject).iter().filter(|phase| **phase >= rotation.phase);
        let first = groups.len();
        groups.extend(left.map(|phase| group(seen, rotation, *phase)));
        groups[first].changes.insert(0, change(ledger, rotation));
        if rotation.phase < RotationPhase::Drop {
            let duty =
                format!("before you approve for the {}, {}", rotation.subject.noun(), approval::duty(rotation.subject));
            notes.push(phases::fill(&duty, rotation.is_abandoned));
        }
    }
    if rotations.iter().any(|rotation| rotation.phase < RotationPhase::Drop && !rotation.is_abandoned) {
        notes.push("taking a field back before its point of no return abandons that rotation".into());
    }
    (groups, notes)
}

fn change(ledger: &Ledger, rotation: &Rotation) -> Difference {
    let (new, old) = match rotation.subject {
        Subject::Endpoint => (rotation.new.id.clone(), rotation.old.id.clone()),
        subject => {
            let last = ledger.rotation.versions.get(&subject).filter(|last| **last < rotation.new.version);
            (rotation.new.version.to_string(), last.copied().unwrap_or(rotation.old.version).to_string())
        }
    };
    let (expected, found) = if rotation.is_abandoned { (old, new) } else { (new, old) };
    Difference::new(rotation.subject.field(), &expected, &found)
}

fn restarts(subject: Subject, phase: RotationPhase) -> BTreeSet<Component> {
    let kubelet = BTreeSet::from([Component::Kubelet]);
    match phase {
        RotationPhase::Trust | RotationPhase::Drop if subject == Subject::ClusterCa => &readers(subject) | &kubelet,
        RotationPhase::Trust | RotationPhase::Sign | RotationPhase::Drop => readers(subject),
        RotationPhase::Refresh => kubelet,
        _ => BTreeSet::new(),
    }
}

fn group(seen: &Snapshot, rotation: &Rotation, phase: RotationPhase) -> PlanGroup {
    let subject = rotation.subject;
    let reaches = if phase == RotationPhase::Hold { &[] } else { phases::describe(subject, phase).reaches };
    let components = restarts(subject, phase);
    let mut restarts: Vec<_> = components.iter().map(ToString::to_string).collect();
    let mut nodes = Vec::new();
    for reach in reaches {
        match reach {
            Reach::ControlPlane => nodes.extend(seen.control_plane()),
            Reach::Workers => nodes.extend(seen.workers.on_linux()),
            Reach::Addon(addon) => restarts.push(addon.to_string()),
        }
    }
    let remark = match (subject, phase) {
        (_, RotationPhase::Hold) => Some("waits for kubeturn approve"),
        (_, RotationPhase::Drop) => Some("the point of no return"),
        (Subject::ServiceAccountKey, RotationPhase::Trust) => {
            Some("then waits for kubeturn approve if the tokens' issuer is not kubeadm's own")
        }
        _ => None,
    };
    let policy = seen.policy();
    let drains = !components.is_empty()
        && policy.drain_mode == DrainMode::Always
        && seen.control_plane().any(|node| seen.has_room_for_pods_of(&node.name));
    let spares_workers = drains && reaches.contains(&Reach::Workers) && policy.worker_drain != DrainMode::Always;
    let remarks =
        remark.into_iter().chain(spares_workers.then_some("a worker only restarts its kubelet, with no drain"));
    PlanGroup {
        stage: format!("{}, {}", subject.noun(), phases::in_words(subject, phase, rotation.is_abandoned)),
        count: u32::try_from(nodes.len()).unwrap_or(u32::MAX),
        nodes: nodes.iter().take(MOST_NAMED).map(|node| node.name.clone()).collect(),
        changes: remarks.map(|remark| Difference::new(remark, "", "")).collect(),
        drains,
        restarts,
        diffs: Vec::new(),
    }
}
