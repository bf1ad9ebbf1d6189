//! Writes status and Events. Nothing is written that has not changed.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::Resource;
use kube::runtime::events::{Event, EventType, Recorder};
use kubeturn_api::{ClusterConfig, ClusterConfigStatus};
use kubeturn_core::rollout::{Attention, Ledger, Progress, Reason, State};
use kubeturn_core::status;

use crate::error::Action;
use crate::observe::Observed;
use crate::resource::Stored;
use crate::{Controller, Error};

/// The API's limit for an Event's text, in bytes.
const NOTE_LIMIT: usize = 1024;

impl Controller {
    /// Returns whether all of it is written.
    pub(crate) async fn write_status(
        &self,
        observed: &Observed,
        ledger: &Ledger,
        progress: &Progress,
    ) -> Result<bool, Error> {
        // First, so that whoever waits for Ready finds them current.
        let node_states = self.write_node_states(observed, ledger, progress).await;
        if let Some(error) = observed.failed_reads.first() {
            // Most failed reads pass in a moment, and must not make a cluster that is Ready look otherwise.
            if progress.reason == Reason::Retrying {
                self.report_blindness(error).await;
            } else if let Some(config) = &observed.config {
                self.monitor.show(progress);
                self.write_progress(config, progress).await?;
            }
            return node_states;
        }
        self.monitor.observe(&observed.snapshot, ledger, progress);
        let must_wait = progress.state == State::Ready && matches!(node_states, Ok(false));
        if !must_wait && let Some(config) = &observed.config {
            let previous = config.status.as_ref().map_or(&[][..], |status| &status.conditions);
            let generation = config.metadata.generation.unwrap_or(0);
            let status = status::cluster(&observed.snapshot, ledger, progress, generation, previous);
            self.write_config_status(config, status).await?;
        }
        node_states
    }

    /// Says so in status if the cluster cannot be observed for a reason that will not pass, as with missing rights.
    pub(crate) async fn report_blindness(&self, error: &Error) {
        let progress = match error {
            Error::Ledger(_) => Progress::stalled(Reason::LedgerUnreadable, error.to_string()),
            Error::Api { source, .. } if matches!(crate::error::code(source), Some(403 | 404)) => {
                Progress::working(Reason::Retrying, error.to_string())
            }
            Error::NotListed(_) | Error::SaltDamaged => Progress::working(Reason::Retrying, error.to_string()),
            _ => return,
        };
        self.monitor.show(&progress);
        self.overrule_status(&progress).await;
    }

    /// Replaces the conditions, and keeps the rest.
    pub(crate) async fn overrule_status(&self, progress: &Progress) {
        let Ok(Some(Stored { config, .. })) = self.read_config().await else { return };
        if let Err(error) = self.write_progress(&config, progress).await {
            tracing::warn!("{error}");
        }
    }

    async fn write_progress(&self, config: &ClusterConfig, progress: &Progress) -> Result<(), Error> {
        let (previous, generation) =
            (config.status.clone().unwrap_or_default(), config.metadata.generation.unwrap_or(0));
        self.write_config_status(config, status::with_progress(previous, progress, generation, jiff::Timestamp::now()))
            .await
    }

    async fn write_config_status(&self, config: &ClusterConfig, status: ClusterConfigStatus) -> Result<(), Error> {
        if config.status.as_ref() == Some(&status) {
            return Ok(());
        }
        let previous = config.status.iter().flat_map(|status| &status.conditions);
        let is_news =
            |new: &&Condition| !previous.clone().any(|old| old.type_ == new.type_ && old.message == new.message);
        let worth_telling =
            status.conditions.iter().filter(|c| ["Ready", "CertificateWarning"].contains(&c.type_.as_str()));
        let news: Vec<_> = worth_telling.filter(is_news).cloned().collect();
        let written = self.replace_status(config, &status).await;
        if written.is_ok() {
            for condition in &news {
                self.announce(config, condition).await;
            }
        }
        written.action_unless(409, "write the ClusterConfig's status")
    }

    async fn announce(&self, config: &ClusterConfig, news: &Condition) {
        tracing::info!(reason = %news.reason, "{}", news.message);
        let attention = Reason::from(news.reason.as_str()).attention();
        let is_normal = matches!(attention, Attention::Routine | Attention::AskedFor);
        let event = Event {
            type_: if is_normal { EventType::Normal } else { EventType::Warning },
            reason: news.reason.clone(),
            note: Some(news.message[..news.message.floor_char_boundary(NOTE_LIMIT)].into()),
            action: "Reconcile".into(),
            secondary: None,
        };
        // A new recorder each time, since one that is kept folds Events that differ only in their text.
        let recorder = Recorder::new(self.connection.client(), "kubeturn".into());
        if let Err(error) = recorder.publish(&event, &config.object_ref(&())).await {
            tracing::warn!("cannot record an Event: {error}");
        }
    }
}
