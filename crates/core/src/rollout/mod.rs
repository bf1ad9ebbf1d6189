//! The controller's next step.
//!
//! Each pass takes one [`Snapshot`] and returns at most one [`Effect`]. All memory is in the [`Ledger`], which is
//! written with a resourceVersion check and always before the act that it announces. So a controller can crash
//! between any two writes, and two can run at once: the loser's write fails, and every other effect is fenced by
//! its attempt number.

mod addons;
mod campaign;
mod claim;
mod control;
mod decision;
mod drift;
mod encryption;
mod errands;
mod failure;
mod gate;
mod leaving;
mod ledger;
mod orders;
mod plan;
mod policy;
mod preview;
mod progress;
mod publish;
mod renewal;
mod sequence;
mod snapshot;
mod sweep;
mod witnesses;
mod workers;

use kubeturn_api::names::HOST_BINARY;
use kubeturn_api::{ClusterConfigSpec, Component};

pub use addons::{Addons, Change, Stage, Step};
pub use control::{AWAITING_APPROVAL, Schedule, unavailability};
pub use decision::{Decision, Effect, Progress, State};
pub use drift::{Departures, Drift};
pub use encryption::Encryption;
pub use gate::etcd_objection;
pub use ledger::{Claim, ClaimStep, Inventory, LEDGER_FORMAT, Ledger};
pub use orders::job_name;
pub use plan::{drained_nodes, plan};
pub use preview::{preview, preview_ledger, previewed};
pub use snapshot::{Config, Job, JobState, KubeadmConfig, Node, Snapshot, Survey, Workers};
pub use sweep::everything_left;
pub use witnesses::{WantedWitness, wanted_witnesses};
pub use workers::{Census, Fleet, Visit, VisitStep, configuration};

use crate::certificates::expiry;
use crate::encryption::{FIELD, foreign_in, left_alone};
use crate::revision::Revision;
use crate::{files, kubeadm};
use ledger::{Failure, Rollout};
use policy::Policy;

pub fn decide(snapshot: &Snapshot) -> Decision {
    let mut pass = Pass::new(snapshot);
    // A later attempt than the ledger knows means that it is stale, and then this write fails before any status is
    // written, or that it was lost or restored, and then the sweep may clear up.
    pass.ledger.attempt = pass.ledger.attempt.max(snapshot.latest_attempt());
    let mut decision = pass.next();
    if let Some(step) = pass.ledger.encryption.pass.filter(|_| decision.progress.state == State::Reconciling) {
        decision.progress = decision.progress.and([format!("{FIELD} is in its {step:?} pass")]);
    }
    decision.effect = decision.effect.or_else(|| pass.inspect());
    pass.inspect_workers();
    pass.sweep_canaries();
    if pass.ledger != snapshot.ledger {
        // Intent before the act: the effect is found again on the next pass, once the ledger holds it.
        decision.effect = Some(Effect::SaveLedger(Box::new(pass.ledger)));
        return decision;
    }
    let single = sweep::leftover(snapshot).or(decision.effect);
    let mut effects = [pass.effects, sweep::worker_leftovers(snapshot)].concat();
    decision.effect = if effects.is_empty() {
        single
    } else {
        effects.extend(single);
        Some(Effect::Several(effects))
    };
    decision
}

/// Checks the sections that say how and when, which are no part of a revision. The error starts with the field.
pub fn check_pace(spec: &ClusterConfigSpec) -> Result<(), String> {
    Policy::new(&spec.rollout)?.check_times()?;
    Schedule::new(&spec.rollout.windows).and(drift::interval(&spec.drift)).map(drop)
}

/// One decision in the making. It edits its own copy of the ledger and never the snapshot.
struct Pass<'a> {
    seen: &'a Snapshot,
    ledger: Ledger,
    /// For workers and addons, where several things happen side by side.
    effects: Vec<Effect>,
    /// What stands in the way of a worker's drain.
    blocked_drain: Option<String>,
}

impl<'a> Pass<'a> {
    fn new(seen: &'a Snapshot) -> Self {
        Self { seen, ledger: seen.ledger.clone(), effects: Vec::new(), blocked_drain: None }
    }

    /// A list of priorities, which returns at the first thing to do or wait for.
    fn next(&mut self) -> Decision {
        self.collect_errands();
        if self.seen.config.is_some() {
            self.follow_upgrade();
        }
        let admitted = self.seen.config.as_ref().map(|config| (config, self.admit(config)));
        let is_current = matches!(&admitted, Some((config, Ok((revision, _)))) if self.answers(revision, config));
        // A node in hand is finished whatever has become of the spec.
        self.drive_visits(is_current && self.ledger.rollout.failure.is_none());
        if admitted.is_none()
            && let Some(decision) = self.publish_what_runs()
        {
            return decision;
        }
        if let Some(decision) = self.drive_claim().or_else(|| self.publish()).or_else(|| self.publish_kubelet()) {
            return decision;
        }
        if let Some(decision) = self.keep_flag().or_else(|| self.await_purge()) {
            return decision;
        } else if let Some(progress) = self.drive_addons() {
            return progress.into();
        }
        let Some((config, admitted)) = admitted else {
            self.ledger.errands.clear();
            return self.publish_what_runs().unwrap_or_else(|| self.left_alone().into());
        };
        if let Some(decision) = self.renew(config) {
            return decision;
        }
        let (revision, policy) = match admitted {
            Ok(admitted) => admitted,
            Err(refusal) => {
                self.ledger.withdraw_rehearsals();
                // Putting nodes back needs only the applied revision, so a spec that cannot be read does not stop it.
                return self.go_on_undoing(config).unwrap_or_else(|| refusal.into());
            }
        };
        if !self.answers(&revision, config) {
            // A new revision would mend the nodes too, but not while it waits. An undo that is stuck must not bar it.
            let undo = config.may_hold_a_change().then(|| self.go_on_undoing(config)).flatten();
            let ledger = &self.ledger;
            let is_moving = ledger.claim.is_some() || !ledger.errands.is_empty() || !ledger.workers.visits.is_empty();
            if let Some(undo) = undo.filter(|_| is_moving || config.pause().is_some()) {
                return undo;
            } else if let Some(wait) = self.visits_in_hand() {
                return wait.into();
            }
            // The ledger is about to forget this revision, and the next may never reach a node.
            let has_failed = self.ledger.rollout.failure.is_some();
            if !has_failed && let Some(decision) = self.publish_what_runs() {
                return decision;
            }
            self.retarget(revision, config);
        }
        self.ledger.salt_digests(config);
        match self.ledger.rollout.failure.clone() {
            Some(failure) => self.recover(&failure, &policy),
            None => self.roll(&policy),
        }
    }

    /// `None` unless a rollback has nodes left to put back.
    fn go_on_undoing(&mut self, config: &Config) -> Option<Decision> {
        let failure = self.ledger.rollout.failure.clone().filter(|_| self.seen.kubeadm.is_ok());
        let policy = Policy::new(&config.spec.rollout).unwrap_or_default();
        let undo = match (failure, self.ledger.workers.failure.clone()) {
            (Some(failure), _) => Some(self.recover(&failure, &policy)),
            (None, failure) => failure.map(|failure| self.recover_workers(&failure, &policy)),
        };
        undo.filter(|undo| undo.progress.state == State::Reconciling)
    }

    /// Begins a rollout, for a new revision or another try.
    fn retarget(&mut self, revision: Revision, config: &Config) {
        self.ledger.workers.retarget(&revision);
        self.ledger.addons.retarget();
        self.ledger.restart_campaign();
        let is_retry = config.retry.is_some() && config.retry != self.ledger.rollout.retry;
        self.ledger.drift.retarget(is_retry, self.ledger.attempt);
        self.ledger.rollout = Rollout::new(revision, config, self.seen.own_node.clone());
        self.ledger.withdraw_rehearsals();
    }

    /// Whether the rollout in the ledger is the one that the user asks for.
    fn answers(&self, revision: &Revision, config: &Config) -> bool {
        let is_relabelled = |failure: &Failure| {
            let now = self.seen.matched(&failure.node, revision);
            failure.overrides.is_some() && now.is_some() && now != failure.overrides
        };
        self.ledger.rollout.answers(revision, config)
            && self.ledger.workers.target.id == revision.id
            && !self.ledger.rollout.failure.as_ref().is_some_and(is_relabelled)
    }

    /// Checks that need no node. They are not remembered, so each clears as soon as its cause does.
    fn admit(&self, config: &Config) -> Result<(Revision, Policy), Progress> {
        let invalid = |why: String| Progress::stalled("InvalidSpec", why);
        let unsupported = |why: String| Progress::stalled("UnsupportedCluster", why);
        if let Some(why) = files::missing(&config.spec, &config.sources) {
            return Err(Progress::stalled("MissingReference", why));
        }
        let revision = self.ledger.revision_of(config).map_err(invalid)?;
        expiry::renew_before(&config.spec.certificates, self.seen.lifetime()).map_err(invalid)?;
        check_pace(&config.spec).map_err(invalid)?;
        let policy = Policy::new(&config.spec.rollout).map_err(invalid)?;
        let stored =
            self.seen.kubeadm.as_ref().map_err(|why| unsupported(format!("kube-system/kubeadm-config: {why}")))?;
        if self.seen.control_plane().next().is_none() {
            return Err(unsupported("no Node has the label node-role.kubernetes.io/control-plane".into()));
        }
        if revision.settings.concerns(Component::Etcd) && !kubeadm::has_stacked_etcd(&stored.config) {
            return Err(invalid("etcd.local is set, but this cluster's etcd is external".into()));
        }
        if let Some(file) = foreign_in(&stored.config).filter(|_| revision.settings.secrets_encryption.is_some()) {
            return Err(Progress::stalled("Refused", left_alone(&format!("kubeadm-config names {file}"))));
        }
        if !revision.settings.kubelet.config.is_empty() && self.seen.workers.stored().is_none() {
            return Err(unsupported(
                "kube-system/kubelet-config is missing, or its key kubelet is not valid YAML".into(),
            ));
        }
        self.missing_addon(&revision.settings).map_or(Ok((revision, policy)), Err)
    }
}
