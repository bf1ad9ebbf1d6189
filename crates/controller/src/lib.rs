//! The controller: observe, ask the core, perform one effect, write status.
//!
//! Every reconcile reads the ledger and the control plane afresh, so there a missed event costs time and nothing else.
//! Workers come from watches.

mod addons;
mod awaited;
mod cache;
mod connection;
mod drain;
mod effects;
mod error;
#[cfg(test)]
mod fake_api;
mod files;
mod jobs;
mod kubelet_starts;
mod leaving;
mod ledger;
mod monitoring;
mod namespace;
mod node_states;
mod nodes;
mod observe;
mod preview;
mod resource;
mod salt;
mod specs;
mod status;
mod wake;
mod witnesses;
mod workers;

use std::time::Duration;

use kubeturn_core::rollout::{self, Effect, State};

pub use connection::Connection;
pub use error::Error;
pub use jobs::AgentTemplate;
pub use monitoring::Monitor;
pub use preview::{PLAN, PLAN_KEY, PreviewLine};
use workers::Watches;

/// A node is in hand, and evictions and API servers are not watched.
const BUSY: Duration = Duration::from_secs(1);
const WAITING: Duration = Duration::from_secs(5);
/// Shows drift in kubeadm's ConfigMaps and the addons, and bounds the harm of a watch that died unnoticed.
const AT_REST: Duration = Duration::from_secs(15);
/// kube has no read timeout, and an API server can stop in the middle of an answer.
const RECONCILE_TIMEOUT: Duration = Duration::from_mins(1);
/// Lets the watches catch up with what a reconcile did to workers, or the next would do it again.
const CATCH_UP: Duration = Duration::from_millis(300);
/// A reconcile looks at every worker, so reconciles are spaced out as the cluster grows, and each then handles more news.
const REST_PER_WORKER: Duration = Duration::from_micros(200);

/// When the next reconcile starts: after `rest`, and then on news or at the end of `patience`.
struct Pause {
    rest: Duration,
    patience: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Controlling,
    /// It acts as if there were no `ClusterConfig`, so it finishes what is in hand and starts nothing.
    Leaving,
    /// It runs beside the controller, for `kubeturn plan`.
    Previewing,
}

impl Role {
    /// The name of its canary.
    fn own(self, canary: &str) -> String {
        if self == Self::Previewing { format!("{canary}-plan") } else { canary.into() }
    }
}

pub struct Controller {
    pub connection: Connection,
    pub agent: AgentTemplate,
    pub own_node: Option<String>,
    pub role: Role,
    /// It gives its namespace the Pod Security level that agents need.
    pub labels_namespace: bool,
    pub monitor: Monitor,
}

impl Controller {
    /// Runs until the process ends. It holds no state, so it can end at any moment.
    pub async fn run(&self) {
        let wake = wake::watch(&self.connection.client());
        let watches = Watches::start(&self.connection.client(), &wake);
        let mut must_label = self.labels_namespace;
        loop {
            if must_label {
                let labelled = namespace::admit_agents(&self.connection.client()).await;
                must_label = labelled.inspect_err(|error| tracing::warn!("{error}")).is_err();
            }
            let result = tokio::time::timeout(RECONCILE_TIMEOUT, Box::pin(self.reconcile(&watches))).await;
            let result = result.unwrap_or(Err(Error::TimedOut));
            self.monitor.reconciled(result.as_ref().err());
            match result {
                Ok(pause) => {
                    tokio::time::sleep(pause.rest).await;
                    let _ = tokio::time::timeout(pause.patience, wake.notified()).await;
                }
                Err(error) => {
                    tracing::warn!("{error}");
                    tokio::time::sleep(BUSY).await;
                }
            }
        }
    }

    /// Gives the orders that are out the pods that they need. A failure here must not hold up a decision, such as an undo.
    async fn help_agents(&self, observed: &observe::Observed) {
        let client = &self.connection.client();
        let started = effects::side_by_side(observed.podless.iter().map(|job| jobs::start_pod(client, job))).await;
        for error in [started, self.keep_witnesses(&observed.snapshot).await].into_iter().filter_map(Result::err) {
            tracing::warn!("{error}");
        }
    }

    async fn reconcile(&self, watches: &Watches) -> Result<Pause, Error> {
        let mut observed = match Box::pin(self.observe(watches)).await {
            Ok(observed) => observed,
            Err(error) => {
                self.report_blindness(&error).await;
                return Err(error);
            }
        };
        let seen = &observed.snapshot;
        self.help_agents(&observed).await;
        let decision = rollout::decide(seen);
        let performed = match &decision.effect {
            Some(effect) => self.perform(effect, &observed).await,
            None => Ok(()),
        };
        let ledger = match (&decision.effect, &performed) {
            (Some(Effect::SaveLedger(saved)), Ok(())) => saved,
            _ => &seen.ledger,
        };
        let is_written = match performed {
            Ok(()) => self.write_status(&observed, ledger, &decision.progress).await?,
            // Someone else wrote first: the next reconcile decides again.
            Err(error) if error.is_conflict() => {
                return Ok(Pause { rest: Duration::ZERO, patience: Duration::from_millis(100) });
            }
            Err(error) => {
                self.write_status(&observed, ledger, &decision.progress_after(&error.to_string(), seen.now)).await?;
                return Err(error);
            }
        };
        if let Some(error) = observed.failed_reads.pop() {
            return Err(error);
        }
        let spacing = REST_PER_WORKER * u32::try_from(seen.workers.nodes.len()).unwrap_or(0);
        let rest = match decision.effect {
            Some(Effect::Several(_)) => spacing.max(CATCH_UP),
            _ if !is_written => CATCH_UP,
            Some(_) => Duration::ZERO,
            None => spacing,
        };
        let has_addon_in_hand = decision.progress.state == State::Reconciling
            && ledger.addons.stages.values().any(|stage| stage.change.is_some() || stage.is_rehearsing());
        let patience = match decision.effect {
            Some(Effect::Evict(_) | Effect::DeleteJob(_) | Effect::Several(_)) => BUSY,
            Some(_) => Duration::ZERO,
            None if !is_written => Duration::ZERO,
            None if !seen.pods_to_evict.is_empty() || has_addon_in_hand => BUSY,
            None if decision.progress.state == State::Reconciling && ledger.claim.is_some() => BUSY,
            None if decision.progress.state == State::Reconciling || ledger.claim.is_some() => WAITING,
            None => AT_REST,
        };
        Ok(Pause { rest, patience })
    }
}
