//! One run through the proofs on the real node.
//!
//! The host asks for witnesses in a [`ProgressNote`], and reads their pods. So a confirmation has come the whole way that an
//! undo would take: the relay, the API, the controller, the controller manager that leads and this node's kubelet.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use kubeturn_api::{Order, Summons, Witness};
use kubeturn_core::proofs::testimony::{self, Circumstances};
use kubeturn_core::proofs::trial::Trial;
use kubeturn_core::proofs::{Proof, Verdict};
use kubeturn_core::{list, text};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::viewer::Viewer;
use crate::host::kubelet::{service, setup};
use crate::host::progress::ProgressNote;

const POLL: Duration = Duration::from_millis(250);
/// Between a witness that failed and the next.
const REST: Duration = Duration::from_secs(2);
/// Most pass within this time, and status should not flicker with each.
const QUIET: Duration = Duration::from_secs(8);
/// By then two witnesses have had their turns at a node's last free place.
const SLOW: Duration = Duration::from_secs(15);

/// What the run before a change and the run after it share.
#[derive(Default)]
pub(super) struct Scope {
    pub proofs: BTreeSet<Proof>,
    /// The node's own API server, as `host:port`.
    pub server: Option<String>,
    /// Other nodes whose kubelets that server could reach.
    pub neighbours: Vec<String>,
    /// How many pods the kubelet admitted before the change.
    pub room_for_pods: u64,
    /// The number of the last witness.
    pub summoned: u8,
}

pub(super) struct Session<'a> {
    scope: &'a mut Scope,
    attempt: u64,
    pub viewer: Viewer,
    note: ProgressNote,
    pub trial: Trial,
    started: Instant,
    has_less_room: bool,
    pub has_seen_a_pod: bool,
    pub was_turned_away: bool,
    /// Each witness that is wanted, with its pod as last seen.
    witnesses: BTreeMap<Witness, (Summons, Value)>,
}

impl<'a> Session<'a> {
    pub async fn open(scope: &'a mut Scope, order: &Order, step: &str) -> Result<Self> {
        Ok(Self {
            attempt: order.attempt,
            viewer: Viewer::new(order, scope.server.as_deref()).await?,
            note: ProgressNote::new(order, step),
            trial: Trial::new(scope.proofs.iter().copied()),
            started: Instant::now(),
            has_less_room: setup::room_for_pods().await? < scope.room_for_pods,
            has_seen_a_pod: false,
            was_turned_away: false,
            witnesses: BTreeMap::new(),
            scope,
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn is_slow(&self) -> bool {
        self.elapsed() > SLOW
    }

    /// `None` for a proof that the host tries itself.
    fn witness_for(&self, proof: Proof) -> Option<Witness> {
        let is_tried_here = self.scope.server.is_some() && matches!(proof, Proof::Logs | Proof::Exec);
        if is_tried_here {
            return None;
        }
        Some(testimony::needed_for(proof, self.scope.proofs.contains(&Proof::Scheduling)))
    }

    pub async fn look(&mut self) -> Result<()> {
        self.summon().await?;
        sleep(POLL).await;
        let mut read_error = None;
        for (summons, pod) in self.witnesses.values_mut() {
            match self.viewer.witness(&summons.name(self.attempt)).await {
                Ok(seen) => *pod = seen,
                Err(error) => read_error = Some(format!("{error:#}")),
            }
            self.has_seen_a_pod |= pod.is_object();
            self.was_turned_away |= testimony::lacks_room(pod);
        }
        let circumstances = Circumstances { may_lack_room: self.is_slow() && !self.has_less_room };
        for proof in self.trial.open() {
            let pod = self.witness_for(proof).and_then(|witness| self.witnesses.get(&witness)).map(|(_, pod)| pod);
            let verdict = match (pod, &read_error) {
                (None, _) => self.try_here(proof).await,
                (Some(_), Some(why)) => Verdict::Untried(why.clone()),
                (Some(pod), None) => testimony::judge(proof, pod, circumstances),
            };
            self.trial.note(proof, verdict, self.elapsed());
        }
        Ok(())
    }

    /// Asks for the witnesses that open proofs need, and for a new one in place of each that has ended.
    async fn summon(&mut self) -> Result<()> {
        let needed: BTreeSet<_> = self.trial.open().into_iter().filter_map(|proof| self.witness_for(proof)).collect();
        self.witnesses.retain(|witness, _| needed.contains(witness));
        // What it says of logs is settled when it is made, so it need not start for that.
        let awaits_only_logs = self.trial.open().iter().all(|proof| matches!(proof, Proof::Logs | Proof::Confirmation));
        let is_spent = |witness: Witness, pod: &Value| {
            testimony::has_ended(pod) || (awaits_only_logs && witness != Witness::Agent && pod.is_object())
        };
        if self.witnesses.iter().any(|(witness, (_, pod))| is_spent(*witness, pod)) {
            self.witnesses.retain(|witness, (_, pod)| !is_spent(*witness, pod));
            sleep(REST).await;
        }
        for witness in needed {
            self.witnesses.entry(witness).or_insert_with(|| {
                self.scope.summoned = self.scope.summoned.wrapping_add(1);
                (Summons { witness, number: self.scope.summoned }, Value::Null)
            });
        }
        let summons = self.witnesses.values().map(|(summons, _)| *summons).collect();
        let mut awaited = None;
        if self.elapsed() > QUIET {
            awaited =
                Some(format!("waiting for the proof of {}", list(self.trial.open().into_iter().map(Proof::name))));
        }
        self.note.post(awaited, summons)
    }

    async fn try_here(&self, proof: Proof) -> Verdict {
        let pod = match self.viewer.relay_pod().await {
            Ok(pod) => pod,
            Err(error) => return Verdict::Untried(format!("{error:#}")),
        };
        let tried = match proof {
            Proof::Logs => self.viewer.read_logs(&pod, &self.scope.neighbours).await,
            _ => self.viewer.exec(&pod).await,
        };
        tried.map_or_else(|error| Verdict::Failed(format!("{error:#}")), |()| Verdict::Passed)
    }

    /// Why a sandbox cannot be made is only in the kubelet's log, and in Events that a worker may not read.
    pub async fn explain(&self, proof: Proof, why: &str) -> String {
        let pod = self.witness_for(proof).and_then(|witness| self.witnesses.get(&witness)).map(|(_, pod)| pod);
        let Some(pod) = pod.filter(|pod| pod.is_object() && !testimony::has_ended(pod)) else { return why.into() };
        match service::last_error_about(text(&pod["metadata"]["name"])).await {
            Some(error) => format!("{why}; the kubelet says: {error}"),
            None => why.into(),
        }
    }
}
