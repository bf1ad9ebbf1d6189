//! Proves on the real node what a rehearsal cannot show, and has a new agent confirm the change.
//!
//! The host asks for witnesses in a [`Note`], and reads their pods. So a confirmation has come the whole way that an
//! undo would take: the courier, the API, the controller, the controller manager that leads and this node's kubelet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use kubeturn_api::{Component, Order, Outcome, Summons, Task, Witness};
use kubeturn_core::proofs::testimony::{self, Circumstances};
use kubeturn_core::proofs::trial::{Limits, Trial};
use kubeturn_core::proofs::{Proof, Verdict};
use kubeturn_core::redact::Redactor;
use kubeturn_core::{list, text};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::viewer::Viewer;
use crate::delivery::note::Note;
use crate::transaction::{Change, FileChange, FileKind, Setback};
use crate::verify::blame;
use crate::{host, kubelet};

const POLL: Duration = Duration::from_millis(500);
/// Between a witness that failed and the next.
const REST: Duration = Duration::from_secs(2);
/// What works does so in a few seconds. What is broken already costs each node this long.
const BEFORE: Limits = Limits { patience: Duration::from_secs(15), deadline: Duration::from_secs(30) };
/// Pods with readiness probes, such as CoreDNS, need about 20 s to serve again after their kubelet has restarted.
const PATIENCE_AFTER: Duration = Duration::from_secs(45);
/// A new leader may wait for its lease, and a kubelet for its watch, for most of this.
const LEAST_TIME_AFTER: Duration = Duration::from_secs(90);

/// What a change must prove. The default is nothing.
#[derive(Default)]
pub struct Duties {
    proofs: BTreeSet<Proof>,
    /// The node's own API server, as `host:port`.
    server: Option<String>,
    room_for_pods: u64,
    /// The number of the last witness.
    summoned: u8,
}

impl Duties {
    /// Tries the proofs before the change, and drops those that are broken already.
    ///
    /// An undo or a renewal proves nothing: it must go through when little else works.
    pub async fn learn(order: &Order, files: &[FileChange], server: Option<String>) -> Result<Self> {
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
        let mut duties =
            Self { proofs: proofs.collect(), server, room_for_pods: kubelet::room_for_pods().await?, summoned: 0 };

        let mut session = Session::open(&mut duties, order, "trying what works before the change").await?;
        while !session.trial.is_over(session.elapsed(), stretched(BEFORE)) {
            session.look().await?;
        }
        let trial = session.close();
        for (proof, why) in trial.broken() {
            tracing::warn!("{} is not required of this change, since it fails already: {why}", proof.name());
            duties.proofs.remove(&proof);
        }
        duties.proofs.insert(Proof::Confirmation);
        Ok(duties)
    }

    /// Returns once every proof has passed.
    pub async fn prove(mut self, change: &Change, redactor: &Redactor) -> Result<(), Setback> {
        if self.proofs.is_empty() {
            return Ok(());
        }
        let mut session = Session::open(&mut self, &change.order, "verifying").await?;
        while !session.trial.open().is_empty() {
            session.look().await?;
            if session.is_slow() && session.viewer.is_node_gone(&change.order.node).await {
                return Err(Setback::new(
                    Outcome::Interrupted,
                    "its Node was deleted, so no pod could confirm the change",
                ));
            }
            let mut limits = stretched(Limits { patience: PATIENCE_AFTER, deadline: LEAST_TIME_AFTER });
            limits.deadline = limits.deadline.max(change.order.node_timeout.unsigned_abs());
            if let Some((proof, why)) = session.trial.lost(session.elapsed(), limits) {
                let why = redactor.redact(&session.explain(proof, why).await);
                return Err(blame(change, |changed| proof.complaint(&why, changed)).await);
            }
        }
        Ok(())
    }
}

/// A slow answer from a starved node is no failure of the change.
fn stretched(limits: Limits) -> Limits {
    let factor = host::load_per_core().clamp(1.0, 3.0);
    Limits { patience: limits.patience.mul_f64(factor), deadline: limits.deadline.mul_f64(factor) }
}

/// One run through the proofs.
struct Session<'a> {
    duties: &'a mut Duties,
    attempt: u64,
    viewer: Viewer,
    note: Note,
    trial: Trial,
    started: Instant,
    circumstances: Circumstances,
    /// Each witness that is wanted, with its pod as last seen.
    witnesses: BTreeMap<Witness, (Summons, Value)>,
}

impl<'a> Session<'a> {
    async fn open(duties: &'a mut Duties, order: &Order, step: &str) -> Result<Self> {
        Ok(Self {
            attempt: order.attempt,
            viewer: Viewer::new(order, duties.server.as_deref()).await?,
            note: Note::new(order.attempt, step),
            trial: Trial::new(duties.proofs.iter().copied()),
            started: Instant::now(),
            circumstances: Circumstances { has_less_room: kubelet::room_for_pods().await? < duties.room_for_pods },
            witnesses: BTreeMap::new(),
            duties,
        })
    }

    fn close(self) -> Trial {
        self.trial
    }

    fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn is_slow(&self) -> bool {
        self.elapsed() > BEFORE.patience
    }

    /// `None` for a proof that the host tries itself.
    fn witness_for(&self, proof: Proof) -> Option<Witness> {
        let is_tried_here = self.duties.server.is_some() && matches!(proof, Proof::Logs | Proof::Exec);
        (!is_tried_here).then(|| testimony::needed_for(proof, self.duties.proofs.contains(&Proof::Scheduling)))
    }

    async fn look(&mut self) -> Result<()> {
        self.summon().await?;
        sleep(POLL).await;
        let mut blindness = None;
        for (summons, pod) in self.witnesses.values_mut() {
            match self.viewer.witness(&summons.name(self.attempt)).await {
                Ok(seen) => *pod = seen,
                Err(error) => blindness = Some(format!("{error:#}")),
            }
        }
        for proof in self.trial.open() {
            let pod = self.witness_for(proof).and_then(|witness| self.witnesses.get(&witness)).map(|(_, pod)| pod);
            let verdict = match (pod, &blindness) {
                (None, _) => self.try_here(proof).await,
                (Some(_), Some(why)) => Verdict::Untried(why.clone()),
                (Some(pod), None) => testimony::judge(proof, pod, self.circumstances),
            };
            self.trial.note(proof, verdict, self.elapsed());
        }
        Ok(())
    }

    /// Asks for the witnesses that open proofs need, and for a new one in place of each that has ended.
    async fn summon(&mut self) -> Result<()> {
        let needed: BTreeSet<_> = self.trial.open().into_iter().filter_map(|proof| self.witness_for(proof)).collect();
        self.witnesses.retain(|witness, _| needed.contains(witness));
        if self.witnesses.values().any(|(_, pod)| testimony::has_ended(pod)) {
            self.witnesses.retain(|_, (_, pod)| !testimony::has_ended(pod));
            sleep(REST).await;
        }
        for witness in needed {
            self.witnesses.entry(witness).or_insert_with(|| {
                self.duties.summoned = self.duties.summoned.wrapping_add(1);
                (Summons { witness, number: self.duties.summoned }, Value::Null)
            });
        }
        let summons = self.witnesses.values().map(|(summons, _)| *summons).collect();
        // Most pass in a few seconds, and status should not flicker with each.
        let awaited = self
            .is_slow()
            .then(|| format!("waiting for the proof of {}", list(self.trial.open().into_iter().map(Proof::name))));
        self.note.post(awaited, summons)
    }

    async fn try_here(&self, proof: Proof) -> Verdict {
        let pod = match self.viewer.courier().await {
            Ok(pod) => pod,
            Err(error) => return Verdict::Untried(format!("{error:#}")),
        };
        let tried =
            if proof == Proof::Logs { self.viewer.read_log(&pod).await } else { self.viewer.open_exec(&pod).await };
        tried.map_or_else(|error| Verdict::Failed(format!("{error:#}")), |()| Verdict::Passed)
    }

    /// Why a sandbox cannot be made is only in the kubelet's log, and in Events that a worker may not read.
    async fn explain(&self, proof: Proof, why: &str) -> String {
        let pod = self.witness_for(proof).and_then(|witness| self.witnesses.get(&witness)).map(|(_, pod)| pod);
        let Some(pod) = pod.filter(|pod| pod.is_object() && !testimony::has_ended(pod)) else { return why.into() };
        match kubelet::last_error_about(text(&pod["metadata"]["name"])).await {
            Some(error) => format!("{why}; the kubelet says: {error}"),
            None => why.into(),
        }
    }
}
