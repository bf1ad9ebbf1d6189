//! The record of the campaign that replaces CAs, the service-account key and the endpoint. Private keys are in it only
//! sealed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kubeturn_api::{Confirmed, Credential, RotationPhase, RotationState, SealedKey, Stance, Subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RotationRecord {
    pub current: Option<Rotation>,
    /// The highest of each that has passed its point of no return.
    pub versions: BTreeMap<Subject, u32>,
    /// Those that the cluster has had while the spec named one. Only a waiver moves it back to one.
    pub endpoints: BTreeSet<String>,
}

impl RotationRecord {
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    /// Going by its own report, so that a worker which joins in between is found too.
    pub fn is_owed_by(&self, worker: Option<&Confirmed>) -> bool {
        let pass = self.current.as_ref().map_or(0, |rotation| rotation.workers_pass);
        worker.map_or(0, |confirmed| confirmed.rotation) < pass
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rotation {
    pub subject: Subject,
    pub phase: RotationPhase,
    /// Of a key, only the version is known until it has been made.
    pub new: Credential,
    pub old: Credential,
    pub cross: Option<String>,
    /// It leads back to `old`.
    pub is_abandoned: bool,
    /// Someone may have come to rely on `new`.
    pub was_used: bool,
    /// The attempt with which the phase began.
    pub pass: u64,
    /// The same for the last phase that reached the workers, or 0.
    pub workers_pass: u64,
    /// Pods from before this may know only the key that is to be dropped.
    pub since: Option<Timestamp>,
    /// When the API's objects were last brought up to the phase.
    pub shared_at: Option<Timestamp>,
    pub concerns: Vec<String>,
    /// The annotation's value that it waits for.
    pub approval: Option<String>,
    pub is_approved: bool,
    /// Private keys on their way to a node.
    pub sealed: Vec<SealedKey>,
    /// What each node last said, by the UID of its Node.
    pub states: BTreeMap<String, RotationState>,
}

impl Rotation {
    pub fn new(subject: Subject, new: Credential, old: Credential) -> Self {
        Self {
            subject,
            phase: RotationPhase::Generate,
            new,
            old,
            cross: None,
            is_abandoned: false,
            was_used: false,
            pass: 0,
            workers_pass: 0,
            since: None,
            shared_at: None,
            concerns: Vec::new(),
            approval: None,
            is_approved: false,
            sealed: Vec::new(),
            states: BTreeMap::new(),
        }
    }

    /// The one that stays, and the one that goes.
    pub fn goal_and_other(&self) -> (&Credential, &Credential) {
        if self.is_abandoned { (&self.old, &self.new) } else { (&self.new, &self.old) }
    }

    /// `None` until there is a new key.
    pub fn stance(&self) -> Option<Stance> {
        let (goal, other) = self.goal_and_other();
        // The old CA signed by the new one would keep old credentials valid.
        let cross = self.cross.clone().filter(|_| !self.is_abandoned);
        let stance = Stance { phase: self.phase, goal: goal.clone(), other: other.clone(), cross, pass: self.pass };
        (self.phase != RotationPhase::Generate).then_some(stance)
    }
}
