//! What status says of rotations.

use kubeturn_api::{ClusterConfigStatus, CurrentRotation, RotationStatus};

use super::phases;
use crate::rollout::ledger::{Ledger, Rotation};

fn phase(rotation: &Rotation) -> String {
    phases::in_words(rotation.subject, rotation.phase, rotation.is_abandoned)
}

pub fn note(rotation: &Rotation) -> String {
    let way = if rotation.is_abandoned { "the way back to the old" } else { "the change of the" };
    format!("{way} {} is in {}", rotation.subject.noun(), phase(rotation))
}

pub fn write(ledger: &Ledger, status: &mut ClusterConfigStatus) {
    let record = &ledger.rotation;
    let current = record.current.as_ref().map(|rotation| describe(ledger, rotation));
    // It is not the revision that waits.
    if current.as_ref().is_some_and(|current| current.approval.is_some()) {
        status.plan = None;
    }
    let rotation = RotationStatus {
        current,
        key_versions: record.versions.iter().map(|(subject, version)| (subject.field().into(), *version)).collect(),
    };
    status.rotation = (rotation != RotationStatus::default()).then_some(rotation);
}

fn describe(ledger: &Ledger, rotation: &Rotation) -> CurrentRotation {
    let is_for_this_revision = |approval: &String| approval.split('/').next() == Some(&ledger.rollout.revision.id);
    CurrentRotation {
        field: rotation.subject.field().into(),
        phase: phase(rotation),
        is_abandoned: rotation.is_abandoned,
        approval: rotation.approval.clone().filter(is_for_this_revision),
        would_break: rotation.concerns.clone(),
    }
}
