//! The cluster's half of `kubeturn plan`: rehearses a spec as the controller would, and stores nothing.
//!
//! It runs in a Job, since it must reach canaries and have the agents' version.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::api::{DeleteParams, ListParams, LogParams};
use kube::{Api, Client, ResourceExt};
use kubeturn_api::{ClusterConfig, NodeStateStatus, Order, Plan, Report};
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::objects::{Kind, Request};
use kubeturn_core::rollout::{self, Effect, JobState, Progress, Reason, Snapshot, State};
use serde::{Deserialize, Serialize};

use crate::error::Action;
use crate::jobs::PREVIEW;
use crate::observe::Observed;
use crate::pause::BUSY;
use crate::resource::Stored;
use crate::workers::Watches;
use crate::{Controller, Error, drain, files, jobs, ledger};

/// The Job, and the ConfigMap with the `ClusterConfig` to plan. One name, so there is one plan at a time.
pub const PLAN: &str = "kubeturn-plan";
pub const PLAN_KEY: &str = "clusterconfig.json";
/// Each costs a dry run of every eviction.
const MOST_DRY_RUNS: usize = 20;
const MOST_ERRORS: usize = 10;

/// A line of the Job's log.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PreviewLine {
    Working(String),
    Refused { reason: String, message: String },
    Failed(String),
    Planned(Plan),
}

/// The orders that are out, by attempt, each with its node and its report once it has one.
type Sent = BTreeMap<u64, (String, Option<Report>)>;

impl Controller {
    /// Returns the last line.
    pub async fn preview(&self, mut say: impl FnMut(PreviewLine)) -> Result<PreviewLine, Error> {
        let client = self.connection.client();
        let candidate = Stored { config: candidate(&client).await?, unreadable: None };
        self.clear_preview().await?;
        let (watches, (stored, _)) = (Watches::start(&client, &Arc::default()), ledger::read(&client).await?);
        let is_rolling = stored.claim.is_some() || !stored.workers.claims.is_empty();
        let (mut ledger, mut sent, mut errors) = (rollout::preview_ledger(&stored), Sent::new(), 0);
        loop {
            let step = async {
                let mut observed =
                    Box::pin(self.observe_for(&watches, ledger.clone(), Some(candidate.clone()))).await?.whole()?;
                collect(&client, &mut sent, &mut observed.snapshot).await?;
                let decision = rollout::preview(&observed.snapshot);
                match decision.effect {
                    Some(Effect::SaveLedger(next)) => ledger = *next,
                    _ if decision.progress.state != State::Reconciling => {
                        return conclude(&client, &observed.snapshot, decision.progress, is_rolling).await.map(Some);
                    }
                    effect => {
                        say(PreviewLine::Working(decision.progress.message));
                        self.rehearse(effect, &observed, &mut sent).await?;
                        tokio::time::sleep(BUSY).await;
                    }
                }
                Ok(None)
            };
            match Box::pin(step).await {
                Ok(Some(last)) => return Ok(last),
                Ok(None) => errors = 0,
                Err(error) if errors >= MOST_ERRORS => return Err(error),
                Err(_) => {
                    errors += 1;
                    tokio::time::sleep(BUSY).await;
                }
            }
        }
    }

    /// Performs only what changes nothing.
    async fn rehearse(&self, effect: Option<Effect>, observed: &Observed, sent: &mut Sent) -> Result<(), Error> {
        let (client, Some(Effect::Several(effects))) = (&self.connection.client(), effect) else { return Ok(()) };
        for effect in effects {
            match effect {
                Effect::StartJobs(orders) => {
                    for order in orders.into_iter().filter(|order| !order.task.writes()) {
                        let revision = &observed.snapshot.ledger.rollout.revision;
                        files::freeze(client, None, &revision.settings, &observed.contents).await?;
                        let order = Order { is_preview: true, ..order };
                        self.agent.start(client, &order, None).await?;
                        sent.insert(order.attempt, (order.node, None));
                    }
                }
                Effect::Addon(request @ (Request::Create(Kind::Pod, _) | Request::Delete(Kind::Pod, ..))) => {
                    self.send(&request).await?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Deletes whatever this preview or an earlier one has made.
    pub async fn clear_preview(&self) -> Result<(), Error> {
        let client = self.connection.client();
        let ours =
            Api::<Job>::default_namespaced(client.clone()).list_metadata(&ListParams::default().labels(PREVIEW)).await;
        for job in ours.action("list the plan's Jobs")? {
            jobs::delete(&client, &job.name_any()).await?;
        }
        for addon in Addon::ALL {
            self.send(&Request::Delete(Kind::Pod, self.role.own(&addon.canary()), None)).await?;
        }
        let secrets = Api::<Secret>::default_namespaced(client);
        secrets
            .delete(&files::secret_name(None), &DeleteParams::default())
            .await
            .action_unless(404, "delete the plan's files")
    }
}

/// The command makes the ConfigMap once the Job that owns it exists, so it may be a moment late.
async fn candidate(client: &Client) -> Result<ClusterConfig, Error> {
    let (api, mut errors) = (Api::<ConfigMap>::default_namespaced(client.clone()), 0);
    loop {
        let read = api.get(PLAN).await.and_then(|stored| {
            let text = stored.data.unwrap_or_default().remove(PLAN_KEY).unwrap_or_default();
            serde_json::from_str(&text).map_err(kube::Error::SerdeError)
        });
        errors += 1;
        if read.is_ok() || errors > MOST_ERRORS {
            return read.action("read the spec to plan");
        }
        tokio::time::sleep(BUSY).await;
    }
}

/// Puts this preview's Jobs and reports in the place of the controller's.
async fn collect(client: &Client, sent: &mut Sent, seen: &mut Snapshot) -> Result<(), Error> {
    let api = Api::<Pod>::default_namespaced(client.clone());
    let pods = api.list(&ListParams::default().labels(PREVIEW)).await.action("list the plan's pods")?;
    (seen.jobs, seen.workers.jobs, seen.reports) = Default::default();
    for (&attempt, (node, report)) in sent {
        let pod = pods.iter().find(|pod| pod.labels().get(PREVIEW) == Some(&attempt.to_string()));
        let container = pod.and_then(|pod| pod.status.as_ref()?.container_statuses.as_ref()?.first()?.state.as_ref());
        if let (None, Some(pod), Some(_)) = (&report, pod, container.and_then(|state| state.terminated.as_ref())) {
            let log =
                api.logs(&pod.name_any(), &LogParams::default()).await.action(format!("read the report of {node}"))?;
            *report = log.lines().rev().find_map(|line| serde_json::from_str(line).ok());
        }
        let trouble = container.and_then(|state| state.waiting.as_ref()?.message.clone());
        seen.jobs.push(rollout::Job {
            name: format!("kubeturn-plan-{attempt}"),
            attempt,
            state: JobState::Active,
            trouble,
        });
        if let Some(report) = report.clone() {
            let state = NodeStateStatus { report: Some(report.clone()), ..NodeStateStatus::default() };
            Arc::make_mut(&mut seen.workers.states).insert(node.clone(), state.into());
            seen.reports.insert(node.clone(), report);
        }
    }
    seen.workers.jobs = seen.jobs.iter().map(|job| (job.attempt, job.clone())).collect();
    Ok(())
}

async fn conclude(client: &Client, seen: &Snapshot, verdict: Progress, is_rolling: bool) -> Result<PreviewLine, Error> {
    if matches!(verdict.reason, Reason::Deferred | Reason::Interrupted | Reason::RehearsalDidNotRun) {
        return Ok(PreviewLine::Failed(verdict.message));
    } else if verdict.state == State::Stalled {
        return Ok(PreviewLine::Refused { reason: verdict.reason.to_string(), message: verdict.message });
    }
    let (mut plan, drained) = (rollout::previewed(seen), rollout::drained_nodes(seen));
    let rules = seen.config.as_ref().map(|config| config.spec.rollout.drain.clone()).unwrap_or_default();
    for node in drained.iter().take(MOST_DRY_RUNS) {
        for (_, pods) in drain::pods_on(client, &[node.as_str()].into()).await {
            let (pods, on_node) = (pods?, |words: String| format!("{node}: {words}"));
            plan.obstacles.extend(pods.iter().filter_map(|pod| pod.obstacle(&rules)).take(5).map(on_node));
            plan.notes.extend(pods.iter().filter_map(kubeturn_core::drain::Pod::note).take(5).map(on_node));
        }
    }
    if drained.len() > MOST_DRY_RUNS {
        plan.notes.push(format!("evictions were tried on {MOST_DRY_RUNS} of the {} nodes to drain", drained.len()));
    }
    plan.notes.extend(
        is_rolling.then(|| "a rollout is under way, so the nodes may differ by the time that this one starts".into()),
    );
    Ok(PreviewLine::Planned(plan))
}
