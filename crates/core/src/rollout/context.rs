//! What each part of the engine may change.
//!
//! A reconcile edits a [`Draft`] of the ledger. Each stage, campaign and duty gets a [`Context`], through which it can
//! read all of that draft and change only its own record, with `own()`. The few things that one may ask of another are
//! the other methods here. `Context<()>` has no record of its own. Only `reconcile` makes contexts.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use kubeturn_api::{EtcdView, MOST_WARNINGS, Report, Task, one_line};

use super::decision::{Effect, Progress};
use super::ledger::{
    AddonsRecord, CampaignRecord, ControlPlaneRecord, DriftRecord, EncryptionRecord, EtcdObservation, Extension,
    Failure, Inventory, Ledger, Place, ReadOnlyJob, Renewal, RotationRecord, UpgradeRecord, WorkersRecord,
};
use super::policy::Policy;
use super::reason::Reason;
use super::snapshot::Snapshot;
use crate::revision::Revision;

/// Whose [`Context`] it is.
pub mod owner {
    pub struct ControlPlane;
    pub struct Workers;
    pub struct Addons;
    pub struct Campaigns;
    pub struct Renewal;
    pub struct Drift;
}

/// What the `ClusterConfig` asks for, compared with the rollout in the ledger.
#[derive(Clone, Debug)]
pub enum Request {
    /// There is no `ClusterConfig`.
    Absent,
    /// What the spec refers to could not be read, so it may or may not be the current one.
    Unknown(Progress),
    /// The spec is wrong, or does not fit this cluster.
    Refused(Progress),
    /// Another revision, or another try at the same one.
    New(Box<Revision>),
    /// The rollout that the ledger has, whether or not it has ended.
    Current,
}

/// A decision in the making. Only `reconcile` holds one.
pub struct Draft<'a> {
    pub seen: &'a Snapshot,
    pub policy: Policy,
    pub request: Request,
    pub ledger: Ledger,
    /// Those that happen side by side with the decision's own.
    pub effects: Vec<Effect>,
}

impl Draft<'_> {
    pub fn context<Owner>(&mut self) -> Context<'_, Owner> {
        Context {
            seen: self.seen,
            policy: &self.policy,
            request: &self.request,
            ledger: &mut self.ledger,
            effects: &mut self.effects,
            owner: PhantomData,
        }
    }
}

pub struct Context<'a, Owner> {
    pub seen: &'a Snapshot,
    /// The spec's, as it is now. A claim keeps the one that it began with.
    pub(super) policy: &'a Policy,
    pub(super) request: &'a Request,
    ledger: &'a mut Ledger,
    effects: &'a mut Vec<Effect>,
    owner: PhantomData<Owner>,
}

/// What anyone may do.
impl<Owner> Context<'_, Owner> {
    /// With this reconcile's changes so far.
    pub fn ledger(&self) -> &Ledger {
        self.ledger
    }

    pub(super) fn next_attempt(&mut self) -> u64 {
        self.ledger.next_attempt(self.seen.now)
    }

    /// Asks for an effect without ending the reconcile, so that several things can happen side by side.
    pub(super) fn act(&mut self, effect: impl Into<Option<Effect>>) {
        self.effects.extend(effect.into());
    }

    /// Anyone may send one, and whoever still needs one that was withdrawn sends it again.
    pub(super) fn read_only_jobs(&mut self) -> &mut BTreeMap<String, ReadOnlyJob> {
        &mut self.ledger.read_only_jobs
    }

    /// `view` is `None` if the node got no answer from etcd.
    pub(super) fn observe_etcd(&mut self, by: &str, view: Option<EtcdView>) {
        self.ledger.etcd = Some(EtcdObservation { by: by.into(), view, time: self.seen.now });
    }

    /// Adds to the history.
    pub(super) fn record_ending(&mut self, outcome: Reason, why: &str) {
        self.ledger.record_ending(outcome, why, self.seen.now);
    }

    /// Keeps a rehearsal's warnings for the plan, and for status.
    pub(super) fn take_warnings(&mut self, report: &Report) {
        for warning in &report.warnings {
            self.warn(warning);
        }
    }

    pub(super) fn warn(&mut self, warning: &str) {
        let warnings = &mut self.ledger.rollout.warnings;
        if warnings.len() < MOST_WARNINGS {
            warnings.insert(one_line(warning));
        }
    }

    /// So that an edit of these rules ends the wait for the next try.
    pub(super) fn note_blocked_drain(&mut self, policy: &Policy) {
        self.ledger.rollout.blocked_under = Some(policy.drain_rules());
    }

    /// Stops the whole rollout. The first failure is the one that status tells of.
    pub(super) fn fail_rollout(&mut self, node: &str, reason: Reason, why: &str) {
        let is_undo = self.ledger.claim.as_ref().is_some_and(|claim| claim.task == Task::Undo);
        let message = format!("{node}: {why}");
        let rollout = &mut self.ledger.rollout;
        rollout.failed_attempts = 0;
        rollout.delay = None;
        match &mut rollout.failure {
            Some(failure) if is_undo => failure.undo_failed = Some(message),
            Some(_) => {}
            None => {
                let overrides = self.seen.any_node(node).map(|node| node.matched(&rollout.revision));
                rollout.failure = Some(Failure { overrides, ..Failure::new(node, reason.clone(), message.clone()) });
                self.record_ending(reason, &message);
            }
        }
    }

    /// Has the place's stage apply the revision to it again.
    pub(super) fn mark_due(&mut self, place: &Place) {
        match place {
            Place::ControlPlane(name) => {
                if let Some(record) = self.ledger.nodes.get_mut(name) {
                    record.is_due = true;
                }
            }
            Place::Worker(name) => {
                self.ledger.workers.due.insert(name.clone());
            }
            Place::KubeadmConfig => {
                if let Ok(stored) = &self.seen.kubeadm {
                    self.ledger.announce_publication(&stored.config, self.seen.now);
                }
            }
            Place::KubeletConfig => self.ledger.workers.publishing = Some(self.next_attempt()),
            Place::Addon(addon) => self.ledger.addons.stage(*addon).is_due = true,
        }
    }
}

impl Context<'_, owner::ControlPlane> {
    pub(super) fn own(&mut self) -> ControlPlaneRecord<'_> {
        self.ledger.control_plane()
    }

    /// After a restart, what was known of etcd no longer holds.
    pub(super) fn forget_etcd(&mut self) {
        self.ledger.etcd = None;
    }

    /// The node has taken an order, so what its last inspection found no longer holds.
    pub(super) fn outdate_inspection(&mut self, node: &str, is_repair: bool) {
        self.ledger.drift.outdate(node, is_repair);
    }

    pub(super) fn postpone_renewal(&mut self, node: &str, why: &str) {
        self.ledger.inventories.entry(node.into()).or_default().postpone_renewal(why, self.seen.now);
    }
}

impl Context<'_, owner::Workers> {
    pub(super) fn own(&mut self) -> &mut WorkersRecord {
        &mut self.ledger.workers
    }
}

impl Context<'_, owner::Addons> {
    pub(super) fn own(&mut self) -> &mut AddonsRecord {
        &mut self.ledger.addons
    }
}

impl Context<'_, owner::Campaigns> {
    /// What the campaigns share.
    pub(super) fn own(&mut self) -> &mut CampaignRecord {
        &mut self.ledger.campaign
    }

    pub(super) fn encryption(&mut self) -> &mut EncryptionRecord {
        &mut self.ledger.encryption
    }

    pub(super) fn rotation(&mut self) -> &mut RotationRecord {
        &mut self.ledger.rotation
    }

    pub(super) fn upgrade(&mut self) -> &mut Option<UpgradeRecord> {
        &mut self.ledger.upgrade
    }

    /// The CA has been replaced, so nobody needs its longer-lived copy.
    pub(super) fn forget_extension(&mut self, name: &str) {
        self.ledger.extensions.remove(name);
    }

    /// The orders are about to carry something else.
    pub(super) fn forget_rehearsals(&mut self) {
        self.ledger.rollout.rehearsed.clear();
    }

    /// Has the control-plane stage put the node back, as it does with one that took a failed revision.
    pub(super) fn mark_for_undo(&mut self, node: &str) {
        if let Some(record) = self.ledger.nodes.get_mut(node) {
            record.revision = None;
        }
    }
}

impl Context<'_, owner::Renewal> {
    pub(super) fn own(&mut self) -> &mut Renewal {
        &mut self.ledger.renewal
    }

    pub(super) fn record_renewal(&mut self, node: &str) {
        self.ledger.record_renewal(node, self.seen.now);
    }

    pub(super) fn extensions(&mut self) -> &mut BTreeMap<String, Extension> {
        &mut self.ledger.extensions
    }

    pub(super) fn inventories(&mut self) -> &mut BTreeMap<String, Inventory> {
        &mut self.ledger.inventories
    }
}

impl Context<'_, owner::Drift> {
    pub(super) fn own(&mut self) -> &mut DriftRecord {
        &mut self.ledger.drift
    }

    /// Has the control-plane stage treat the node as one that has just joined. False if it does already.
    pub(super) fn forget_node(&mut self, node: &str) -> bool {
        self.ledger.nodes.remove(node).is_some()
    }
}
