//! The controller's loop. Each reconcile reads the cluster, asks the core, does what that decides and writes status.
//!
//! Every reconcile reads the ledger and the control plane afresh, so there a missed event costs time and nothing else.
//! Workers come from watches.

mod addons;
mod admission;
mod awaited;
mod cache;
mod certificates;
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
mod pause;
mod preview;
mod resource;
mod salt;
mod specs;
mod status;
pub mod surroundings;
mod wake;
mod witnesses;
mod workers;

use std::time::Duration;

use kubeturn_core::rollout::{self, Effect};

pub use connection::Connection;
pub use drain::describe as describe_pod;
pub use error::Error;
pub use jobs::AgentTemplate;
pub use monitoring::Monitor;
pub use nodes::{STATIC_PODS, describe as describe_node};
use pause::{BUSY, Pause};
pub use preview::{ANSWER_KEY, INSPECT_KEY, Mailbox, PLAN, PLAN_KEY, PreviewLine};
use workers::Watches;

/// kube has no read timeout, and an API server can stop in the middle of an answer.
const RECONCILE_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Controlling,
    /// It acts as if there were no `ClusterConfig`, so it finishes what is in hand and starts nothing.
    Leaving,
    /// It runs beside the controller, for `kubeturn plan` or `inspect`.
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
                    tokio::time::sleep(pause.at_least).await;
                    let _ = tokio::time::timeout(pause.then_at_most, wake.notified()).await;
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
        let observed = match Box::pin(self.observe(watches)).await {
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
        // Someone else wrote first, so the next reconcile decides again.
        if performed.as_ref().is_err_and(Error::is_conflict) {
            return Ok(Pause::AFTER_CONFLICT);
        }
        let ledger = match (&decision.effect, &performed) {
            (Some(Effect::SaveLedger(saved)), Ok(())) => saved,
            _ => &seen.ledger,
        };
        let error = performed.as_ref().err().map(ToString::to_string);
        let progress = decision.progress_after(error.as_deref(), observed.ready_condition(), seen.now);
        let is_written = self.write_status(&observed, ledger, &progress).await?;
        performed?;
        let pause = Pause::after(&decision, seen, ledger, is_written);
        observed.whole()?;
        Ok(pause)
    }
}
