//! Proves on the real node what a rehearsal cannot show, and has a new agent confirm the change.

use std::collections::BTreeSet;
use std::time::Duration;

use kubeturn_api::{Component, Order, Outcome, Report, Task};
use kubeturn_core::list;
use kubeturn_core::proofs::Proof;
use kubeturn_core::proofs::trial::{Limits, time_to_prove};
use kubeturn_core::redact::Redactor;

use super::session::Session;
use super::viewer::Viewer;
use crate::transaction::{Change, FileChange, FileKind, Setback};
use crate::verify::blame;
use crate::{host, kubelet};

/// What works does so in a few seconds. What is broken already costs each node this long.
const BEFORE: Limits = Limits { patience: Duration::from_secs(15), deadline: Duration::from_secs(30) };
/// Pods with readiness probes, such as CoreDNS, need about 20 s to serve again after their kubelet has restarted.
const PATIENCE_AFTER: Duration = Duration::from_secs(45);

/// What a change must prove. The default is nothing.
#[derive(Default)]
pub struct Duties {
    pub(super) proofs: BTreeSet<Proof>,
    /// Those that did not pass before the change.
    dropped: Vec<Proof>,
    /// The node's own API server, as `host:port`.
    pub(super) server: Option<String>,
    /// Other nodes whose kubelets that server could reach.
    pub(super) neighbours: Vec<String>,
    pub(super) room_for_pods: u64,
    /// The number of the last witness.
    pub(super) summoned: u8,
}

impl Duties {
    /// Tries the proofs before the change, and drops those that are broken already. `mends` says that it restarts a
    /// component which is down.
    ///
    /// An undo or a renewal proves nothing: it must go through when little else works.
    pub async fn learn(
        order: &Order,
        files: &[FileChange],
        server: Option<String>,
        mends: bool,
    ) -> Result<Self, Setback> {
        let changed = files.iter().filter(|file| file.kind != FileKind::Dormant).map(|file| file.component);
        let changed: BTreeSet<_> = changed.collect();
        if order.task != Task::Apply || changed.is_empty() {
            return Ok(Self::default());
        }
        let applies = |proof: &Proof| match proof {
            Proof::Scheduling => changed.iter().any(|c| *c <= Component::ApiServer || *c == Component::Scheduler),
            Proof::Dns | Proof::ApiAccess => !Proof::Pods.is_waived(&order.accept_risks),
            Proof::Exec => server.is_some(),
            Proof::Confirmation => false,
            _ => true,
        };
        let proofs = Proof::ON_THE_NODE.into_iter().filter(applies).filter(|p| !p.is_waived(&order.accept_risks));
        let (proofs, room_for_pods) = (proofs.collect(), kubelet::room_for_pods().await?);
        let mut duties = Self { proofs, server, room_for_pods, ..Self::default() };
        if changed.contains(&Component::ApiServer) {
            duties.neighbours = Viewer::new(order, duties.server.as_deref()).await?.neighbours(&order.node).await;
        }
        // A controller manager can be healthy and still be why no Job gets a pod.
        let may_be_a_repair = mends || changed.contains(&Component::ControllerManager);
        duties.dropped = duties.try_before(order, may_be_a_repair).await?;
        duties.proofs.retain(|proof| !duties.dropped.contains(proof));
        duties.proofs.insert(Proof::Confirmation);
        Ok(duties)
    }

    /// Returns the proofs that are not required.
    async fn try_before(&mut self, order: &Order, may_be_a_repair: bool) -> Result<Vec<Proof>, Setback> {
        let needs_a_pod = self.proofs.contains(&Proof::Pods);
        let mut session = Session::open(self, order, "trying what works before the change").await?;
        let limits = || Limits { patience: stretched(BEFORE.patience), deadline: stretched(BEFORE.deadline) };
        while !session.trial.is_over(session.elapsed(), limits()) {
            session.look().await?;
            if session.was_turned_away && order.worker.is_some() && order.spare_pods {
                return Err(Setback::new(Outcome::NeedsDrain, "the node has no room for a pod to confirm the change"));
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
            return Err(Setback::new(Outcome::Deferred, why));
        }
        Ok(session.trial.broken().into_keys().collect())
    }

    /// Returns once every proof has passed.
    pub async fn prove(&mut self, change: &Change, redactor: &Redactor) -> Result<(), Setback> {
        if self.proofs.is_empty() {
            return Ok(());
        }
        let mut session = Session::open(self, &change.order, "verifying").await?;
        // Load does not stretch this, or the controller would call the node silent while it still waits.
        let deadline = time_to_prove(change.order.node_timeout).unsigned_abs();
        while !session.trial.open().is_empty() {
            session.look().await?;
            if session.is_slow() && session.viewer.is_node_gone(&change.order.node).await {
                return Err(Setback::new(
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

/// A slow answer from a starved node is no failure of the change.
fn stretched(time: Duration) -> Duration {
    time.mul_f64(host::load_per_core().clamp(1.0, 3.0))
}
