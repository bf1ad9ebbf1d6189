//! What the chart's hook does before an uninstall: stop the controller, finish what is in hand and lift every cordon.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use kubeturn_core::rollout::{self, Effect, Progress, Reason, State};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::error::Action;
use crate::pause::BUSY;
use crate::workers::Watches;
use crate::{Controller, Error, RECONCILE_TIMEOUT, wake, witnesses};

const CONTROLLER_PODS: &str = "app.kubernetes.io/name=kubeturn,app.kubernetes.io/component=controller";
/// A pod on a node that is down never goes.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// With the other two, this stays inside Helm's five minutes.
const FINISH_TIMEOUT: Duration = Duration::from_secs(200);
const TIDY_TIMEOUT: Duration = Duration::from_secs(30);
const JOB_DEADLINE_SECONDS: u32 = 290;

impl Controller {
    /// Never fails, since that would fail the uninstall. A node that takes longer undoes its change by itself, and its claim
    /// stays in the ledger for the next install.
    pub async fn leave(&self, deployment: &str, own_job: &str) {
        let client = self.connection.client();
        let watches = Watches::start(&client, &wake::watch(&client));
        insist("stop the controller", STOP_TIMEOUT, async || self.stop(deployment, own_job).await).await;
        let finish = async || {
            timeout(RECONCILE_TIMEOUT, Box::pin(self.reconcile(&watches))).await.unwrap_or(Err(Error::TimedOut))?;
            let decision = rollout::decide(&Box::pin(self.observe(&watches)).await?.snapshot);
            let (ledger, _) = crate::ledger::read(&client).await?;
            let is_idle = decision.effect.is_none() && !ledger.workers.is_busy(jiff::Timestamp::now());
            Ok(is_idle && decision.progress.state != State::Reconciling)
        };
        insist("finish what is in hand", FINISH_TIMEOUT, finish).await;
        insist("lift the cordons", TIDY_TIMEOUT, async || Box::pin(self.tidy(&watches)).await).await;
        let status =
            timeout(STOP_TIMEOUT, self.read_config()).await.ok().and_then(|config| config.ok()??.config.status);
        if status.is_some_and(|status| status.conditions.iter().any(|condition| condition.type_ == "Reconciling")) {
            let message = "kubeturn was uninstalled before the rollout ended; install it again to go on";
            self.overrule_status(&Progress::stalled(Reason::Uninstalled, message)).await;
        }
    }

    async fn stop(&self, deployment: &str, own_job: &str) -> Result<bool, Error> {
        let (client, params) = (self.connection.client(), PatchParams::default());
        // The Job starts with a short deadline, so that an image that cannot be pulled holds up nobody for long.
        let longer = Patch::Merge(json!({"spec": {"activeDeadlineSeconds": JOB_DEADLINE_SECONDS}}));
        let extended = Api::<Job>::default_namespaced(client.clone()).patch(own_job, &params, &longer).await;
        extended.action_unless(404, "extend this Job's deadline")?;
        let none = Patch::Merge(json!({"spec": {"replicas": 0}}));
        let scaled =
            Api::<Deployment>::default_namespaced(client.clone()).patch_scale(deployment, &params, &none).await;
        scaled.action_unless(404, "scale the controller down")?;
        let pods =
            Api::<Pod>::default_namespaced(client).list_metadata(&ListParams::default().labels(CONTROLLER_PODS)).await;
        Ok(pods.action("list the controller's pods")?.items.is_empty())
    }

    /// Returns whether nothing was left. An agent without its rights would wait for ever, so its Job goes too.
    async fn tidy(&self, watches: &Watches) -> Result<bool, Error> {
        let observed = Box::pin(self.observe(watches)).await?;
        let mut left = rollout::everything_left(&observed.snapshot);
        left.extend(witnesses::list(&self.connection.client()).await?.into_iter().map(Effect::DeleteJob));
        let is_tidy = left.is_empty() && !observed.snapshot.failed_reads.contains_key(&rollout::Read::Workers);
        self.perform(&Effect::Several(left), &observed).await.map(|()| is_tidy)
    }
}

/// Tries until `step` is done or the time is up.
async fn insist(what: &str, patience: Duration, mut step: impl AsyncFnMut() -> Result<bool, Error>) {
    let trying = async {
        while !Box::pin(step()).await.inspect_err(|error| tracing::warn!("{error}")).is_ok_and(|is_done| is_done) {
            sleep(BUSY).await;
        }
    };
    if timeout(patience, trying).await.is_err() {
        tracing::warn!("no time is left to {what}");
    }
}
