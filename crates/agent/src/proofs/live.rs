//! Proves on the real node what a rehearsal cannot show, and has a new agent confirm the change.

use std::collections::BTreeSet;
use std::time::Duration;

use kubeturn_api::{Component, Order, Outcome, Report, Task};
use kubeturn_core::list;
use kubeturn_core::proofs::Proof;
use kubeturn_core::proofs::trial::{Limits, time_to_prove};
use kubeturn_core::redact::Redactor;

use super::baseline;
use super::session::{Scope, Session};
use super::viewer::Viewer;
use crate::host;
use crate::host::blame::blame;
use crate::host::kubelet::setup;
use crate::transaction::{Change, FailedAttempt, FileChange, FileKind};
use crate::work::Role;

/// What works does so in a few seconds. What is broken already costs each node this long.
const BEFORE: Limits = Limits { patience: Duration::from_secs(15), deadline: Duration::from_secs(30) };
/// Pods with readiness probes, such as CoreDNS, need about 20 s to serve again after their kubelet has restarted.
const PATIENCE_AFTER: Duration = Duration::from_secs(45);

/// No longer than a rehearsal takes anyway.
const EARLY: Duration = Duration::from_secs(7);
const TRYING_BEFORE: &str = "trying what works before the change";

/// What a change must prove. The default is nothing.
#[derive(Default)]
pub struct LiveProofs {
    scope: Scope,
    /// Those that did not pass before the change.
    dropped: Vec<Proof>,
}

impl LiveProofs {
    /// Tries the proofs before the change, and drops those that are broken already. A repair restarts a component
    /// which is down.
    ///
    /// An undo or a renewal proves nothing: it must go through when little else works.
    pub async fn learn(
        order: &Order,
        files: &[FileChange],
        server: Option<String>,
        is_repair: bool,
    ) -> Result<Self, FailedAttempt> {
        let changed = changed_components(files);
        if order.task != Task::Apply || changed.is_empty() {
            return Ok(Self::default());
        }
        let mut scope = scope_of(order, &changed, server).await?;
        // A controller manager can be healthy and still be why no Job gets a pod.
        let may_be_a_repair = is_repair || changed.contains(&Component::ControllerManager);
        let mut dropped = Vec::new();
        // A pod that the drain has left with nowhere to go may be one that a job needs.
        let is_known = baseline::take(order, &scope.proofs)
            && !Viewer::new(order, scope.server.as_deref()).await?.may_have_pending_pods().await;
        if !is_known {
            dropped = Self::try_before(&mut scope, order, may_be_a_repair).await?;
        }
        scope.proofs.retain(|proof| !dropped.contains(proof));
        scope.proofs.insert(Proof::Confirmation);
        Ok(Self { scope, dropped })
    }

    /// Tries the proofs beside a control-plane node's rehearsal. If they all pass soon, [`Self::learn`] needs no witness.
    pub async fn learn_early(order: &Order, files: &[FileChange], server: String) -> anyhow::Result<()> {
        let changed = changed_components(files);
        if changed.is_empty() {
            return Ok(());
        }
        let mut scope = scope_of(order, &changed, Some(server)).await?;
        let proofs = scope.proofs.clone();
        let mut session = Session::open(&mut scope, order, TRYING_BEFORE).await?;
        while !session.trial.open().is_empty() {
            if session.elapsed() > EARLY {
                return Ok(());
            }
            session.look().await?;
        }
        baseline::remember(order, &proofs)
    }

    /// Returns the proofs that are not required.
    async fn try_before(scope: &mut Scope, order: &Order, may_be_a_repair: bool) -> Result<Vec<Proof>, FailedAttempt> {
        let needs_a_pod = scope.proofs.contains(&Proof::Pods);
        let mut session = Session::open(scope, order, TRYING_BEFORE).await?;
        let limits = || Limits { patience: stretched(BEFORE.patience), deadline: stretched(BEFORE.deadline) };
        while !session.trial.is_over(session.elapsed(), limits()) {
            session.look().await?;
            if session.was_turned_away && Role::of(order) == Role::Worker && order.spare_pods {
                return Err(FailedAttempt::new(
                    Outcome::NeedsDrain,
                    "the node has no room for a pod to confirm the change",
                ));
            }
        }
        for (proof, why) in session.trial.broken() {
            tracing::warn!("{} is not required of this change, since it fails already: {why}", proof.name());
        }
        if may_be_a_repair {
            // What could not even be tried must not undo the repair.
            return Ok(session.trial.open());
        }
        if needs_a_pod && !session.has_seen_a_pod {
            let why = format!(
                "no witness got a pod, so the change could not be confirmed; see kubectl -n {} get events",
                order.namespace
            );
            return Err(FailedAttempt::new(Outcome::Deferred, why));
        }
        Ok(session.trial.broken().into_keys().collect())
    }

    /// Returns once every proof has passed.
    pub async fn prove(&mut self, change: &Change, redactor: &Redactor) -> Result<(), FailedAttempt> {
        if self.scope.proofs.is_empty() {
            return Ok(());
        }
        let mut session = Session::open(&mut self.scope, &change.order, "verifying").await?;
        // Load does not stretch this, or the controller would call the node silent while it still waits.
        let deadline = time_to_prove(change.order.node_timeout).unsigned_abs();
        while !session.trial.open().is_empty() {
            session.look().await?;
            if session.is_slow() && session.viewer.is_node_gone(&change.order.node).await {
                return Err(FailedAttempt::new(
                    Outcome::Interrupted,
                    "its Node was deleted, so no pod could confirm the change",
                ));
            }
            let limits = Limits { patience: stretched(PATIENCE_AFTER), deadline };
            if let Some((proof, why)) = session.trial.lost(session.elapsed(), limits) {
                let why = redactor.redact(&session.explain(proof, why).await);
                return Err(blame(change, |changed| proof.complaint(&why, changed)).await);
            }
        }
        Ok(())
    }

    /// Says what a success does not show.
    pub fn describe(&self, report: &mut Report) {
        if report.outcome == Outcome::Succeeded && !self.dropped.is_empty() {
            let dropped = list(self.dropped.iter().map(|proof| proof.name()));
            report.message = format!("{}, without the proofs that did not pass before: {dropped}", report.message);
        }
    }
}

fn changed_components(files: &[FileChange]) -> BTreeSet<Component> {
    files.iter().filter(|file| file.kind != FileKind::Dormant).map(|file| file.component).collect()
}

async fn scope_of(order: &Order, changed: &BTreeSet<Component>, server: Option<String>) -> anyhow::Result<Scope> {
    let applies = |proof: &Proof| match proof {
        Proof::Scheduling => changed.iter().any(|c| *c <= Component::ApiServer || *c == Component::Scheduler),
        Proof::Dns | Proof::ApiAccess => !Proof::Pods.is_waived(&order.accept_risks),
        Proof::Exec => server.is_some(),
        Proof::Confirmation => false,
        _ => true,
    };
    let proofs = Proof::ON_THE_NODE.into_iter().filter(applies).filter(|p| !p.is_waived(&order.accept_risks));
    let room_for_pods = setup::room_for_pods().await?;
    let mut scope = Scope { proofs: proofs.collect(), server, room_for_pods, ..Scope::default() };
    if changed.contains(&Component::ApiServer) {
        scope.neighbours = Viewer::new(order, scope.server.as_deref()).await?.neighbours(&order.node).await;
    }
    Ok(scope)
}

/// A slow answer from a starved node is no failure of the change.
fn stretched(time: Duration) -> Duration {
    time.mul_f64(host::load_per_core().clamp(1.0, 3.0))
}
