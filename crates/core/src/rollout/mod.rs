//! The controller's next step.
//!
//! Each pass takes one [`Snapshot`] and returns at most one [`Effect`]. All memory is in the [`Ledger`], which is
//! written with a resourceVersion check and always before the act that it announces. So a controller can crash
//! between any two writes, and two can run at once: the loser's write fails, and every other effect is fenced by
//! its attempt number.

mod claim;
mod decision;
mod errands;
mod failure;
mod gate;
mod ledger;
mod orders;
mod policy;
mod progress;
mod publish;
mod renewal;
mod sequence;
mod snapshot;
mod sweep;

use kubeturn_api::Component;

pub use decision::{Decision, Effect, Progress, State};
pub use gate::etcd_objection;
pub use ledger::{Claim, ClaimStep, Inventory, LEDGER_FORMAT, Ledger};
pub use orders::job_name;
pub use snapshot::{Config, Job, JobState, KubeadmConfig, Node, Snapshot, Survey};

use crate::certificates::expiry;
use crate::revision::Revision;
use crate::{files, kubeadm};
use ledger::Rollout;
use policy::Policy;

/// Where a user finds the agent on a node.
pub const HOST_BINARY: &str = "/opt/kubeturn/bin/kubeturn";

pub fn decide(snapshot: &Snapshot) -> Decision {
    let mut pass = Pass { seen: snapshot, ledger: snapshot.ledger.clone() };
    // A later attempt than the ledger knows means that it is stale, and then this write fails before any status is
    // written, or that it was lost or restored, and then the sweep may clear up.
    pass.ledger.attempt = pass.ledger.attempt.max(snapshot.latest_attempt());
    let mut decision = pass.next();
    decision.effect = decision.effect.or_else(|| pass.inspect());
    if pass.ledger != snapshot.ledger {
        // Intent before the act: the effect is found again on the next pass, once the ledger holds it.
        decision.effect = Some(Effect::SaveLedger(Box::new(pass.ledger)));
    } else if let Some(effect) = sweep::leftover(snapshot) {
        decision.effect = Some(effect);
    }
    decision
}

/// One decision in the making. It edits its own copy of the ledger and never the snapshot.
struct Pass<'a> {
    seen: &'a Snapshot,
    ledger: Ledger,
}

impl Pass<'_> {
    /// A list of priorities, which returns at the first thing to do or wait for.
    fn next(&mut self) -> Decision {
        self.collect_errands();
        // A node in hand is finished whatever has become of the spec.
        if let Some(decision) = self.drive_claim().or_else(|| self.publish()) {
            return decision;
        }
        let Some(config) = &self.seen.config else {
            self.ledger.errands.clear();
            return Progress::ready("there is no ClusterConfig").into();
        };
        if let Some(decision) = self.renew(config) {
            return decision;
        }
        let (revision, policy) = match self.admit(config) {
            Ok(admitted) => admitted,
            Err(refusal) => {
                self.ledger.withdraw_rehearsals();
                // Putting nodes back needs only the applied revision, so a spec that cannot be read does not stop it.
                let failure = self.ledger.rollout.failure.clone().filter(|_| self.seen.kubeadm.is_ok());
                let policy = Policy::new(&config.spec.rollout).unwrap_or_default();
                let undo = failure.map(|failure| self.recover(&failure, &policy));
                return undo.filter(|undo| undo.progress.state == State::Reconciling).unwrap_or_else(|| refusal.into());
            }
        };
        if !self.ledger.rollout.answers(&revision, config) {
            self.ledger.rollout = Rollout::new(revision, config, self.seen.own_node.clone());
            self.ledger.withdraw_rehearsals();
        }
        match self.ledger.rollout.failure.clone() {
            Some(failure) => self.recover(&failure, &policy),
            None => self.roll(&policy),
        }
    }

    /// Checks that need no node. They are not remembered, so each clears as soon as its cause does.
    fn admit(&self, config: &Config) -> Result<(Revision, Policy), Progress> {
        let invalid = |why: String| Progress::stalled("InvalidSpec", why);
        let unsupported = |why: String| Progress::stalled("UnsupportedCluster", why);
        if let Some(why) = files::missing(&config.spec, &config.sources) {
            return Err(Progress::stalled("MissingReference", why));
        }
        let revision = config.revision().map_err(invalid)?;
        expiry::renew_before(&config.spec.certificates, self.seen.lifetime()).map_err(invalid)?;
        let policy = Policy::new(&config.spec.rollout).map_err(invalid)?;
        let stored =
            self.seen.kubeadm.as_ref().map_err(|why| unsupported(format!("kube-system/kubeadm-config: {why}")))?;
        if self.seen.control_plane().next().is_none() {
            return Err(unsupported("no Node has the label node-role.kubernetes.io/control-plane".into()));
        }
        if revision.settings.concerns(Component::Etcd) && !kubeadm::has_stacked_etcd(&stored.config) {
            return Err(invalid("etcd.local is set, but this cluster's etcd is external".into()));
        }
        Ok((revision, policy))
    }
}
