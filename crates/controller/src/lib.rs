//! The controller: observe, ask the core, perform one effect, write status.
//!
//! Every pass reads the API afresh. Watches only say when to look, so a missed event costs time and nothing else.

mod connection;
mod drain;
mod effects;
mod error;
mod files;
mod jobs;
mod ledger;
mod nodes;
mod observe;
mod status;
mod wake;

use std::time::Duration;

use kubeturn_core::rollout::{self, Effect, State};

pub use connection::Connection;
pub use error::Error;
pub use jobs::AgentTemplate;

/// A node is in hand, and evictions and API servers are not watched.
const BUSY: Duration = Duration::from_secs(1);
const WAITING: Duration = Duration::from_secs(5);
/// Bounds the harm of a watch that died unnoticed.
const AT_REST: Duration = Duration::from_secs(30);
/// kube has no read timeout, and an API server can stop in the middle of an answer.
const PASS_TIMEOUT: Duration = Duration::from_mins(1);

pub struct Controller {
    pub connection: Connection,
    pub agent: AgentTemplate,
    pub own_node: Option<String>,
}

impl Controller {
    /// Runs until the process ends. It holds no state, so it can end at any moment.
    pub async fn run(&self) {
        let wake = wake::watch(&self.connection.client());
        loop {
            let pass = tokio::time::timeout(PASS_TIMEOUT, Box::pin(self.pass())).await;
            match pass.unwrap_or(Err(Error::PassTimedOut)) {
                Ok(pause) => drop(tokio::time::timeout(pause, wake.notified()).await),
                Err(error) => {
                    tracing::warn!("{error}");
                    tokio::time::sleep(BUSY).await;
                }
            }
        }
    }

    /// Returns how long to wait for news.
    async fn pass(&self) -> Result<Duration, Error> {
        let observed = match Box::pin(self.observe()).await {
            Ok(observed) => observed,
            Err(error) => {
                self.report_blindness(&error).await;
                return Err(error);
            }
        };
        let seen = &observed.snapshot;
        let decision = rollout::decide(seen);
        let performed = match &decision.effect {
            Some(effect) => self.perform(effect, &observed).await,
            None => Ok(()),
        };
        let ledger = match (&decision.effect, &performed) {
            (Some(Effect::SaveLedger(saved)), Ok(())) => saved,
            _ => &seen.ledger,
        };
        match performed {
            Ok(()) => self.write_status(&observed, ledger, &decision.progress).await?,
            // Someone else wrote first: the next pass decides again.
            Err(error) if error.is_conflict() => return Ok(Duration::from_millis(100)),
            Err(error) => {
                self.write_status(&observed, ledger, &rollout::Progress::working("Retrying", error.to_string()))
                    .await?;
                return Err(error);
            }
        }
        Ok(match decision.effect {
            Some(Effect::Evict(_) | Effect::DeleteJob(_)) => BUSY,
            Some(_) => Duration::ZERO,
            None if decision.progress.state == State::Reconciling && ledger.claim.is_some() => BUSY,
            None if decision.progress.state == State::Reconciling || ledger.claim.is_some() => WAITING,
            None => AT_REST,
        })
    }
}
