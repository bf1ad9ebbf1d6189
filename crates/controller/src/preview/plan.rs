//! Rehearses a spec as the controller would, on a copy of the ledger.

use std::sync::Arc;

use kube::Client;
use kubeturn_api::{ClusterConfig, NodeStateStatus};
use kubeturn_core::addons::objects::{Kind, Request};
use kubeturn_core::rollout::{self, Effect, JobState, Progress, Reason, Snapshot, State};

use super::agents::Agents;
use super::{MOST_ERRORS, Mailbox, PreviewLine};
use crate::observe::Observed;
use crate::pause::BUSY;
use crate::resource::Stored;
use crate::workers::Watches;
use crate::{Controller, Error, drain, files, ledger};

/// Each costs a dry run of every eviction.
const MOST_DRY_RUNS: usize = 20;

impl Controller {
    pub(super) async fn plan(&self, config: ClusterConfig, mailbox: &mut Mailbox) -> Result<PreviewLine, Error> {
        let client = self.connection.client();
        let candidate = Stored { config, unreadable: None };
        let (watches, (stored, _)) = (Watches::start(&client, &Arc::default()), ledger::read(&client).await?);
        let is_rolling = stored.claim.is_some() || !stored.workers.claims.is_empty();
        let (mut ledger, mut agents, mut errors) = (rollout::preview_ledger(&stored), Agents::default(), 0);
        loop {
            let step = async {
                let mut observed =
                    Box::pin(self.observe_for(&watches, ledger.clone(), Some(candidate.clone()))).await?.whole()?;
                agents.collect(&client).await?;
                stand_in_for_the_controllers(&agents, &mut observed.snapshot);
                let decision = rollout::preview(&observed.snapshot);
                match decision.effect {
                    Some(Effect::SaveLedger(next)) => ledger = *next,
                    _ if decision.progress.state != State::Reconciling => {
                        return conclude(&client, &observed.snapshot, decision.progress, is_rolling).await.map(Some);
                    }
                    effect => {
                        self.rehearse(effect, &observed, &mut agents).await?;
                        mailbox.post(&PreviewLine::Working(decision.progress.message)).await?;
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
    async fn rehearse(&self, effect: Option<Effect>, observed: &Observed, agents: &mut Agents) -> Result<(), Error> {
        let (client, Some(Effect::Several(effects))) = (&self.connection.client(), effect) else { return Ok(()) };
        for effect in effects {
            match effect {
                Effect::StartJobs(orders) => {
                    for order in orders.into_iter().filter(|order| !order.task.writes()) {
                        let revision = &observed.snapshot.ledger.rollout.revision;
                        files::freeze(client, None, &revision.settings, &observed.contents).await?;
                        agents.send(self, order, observed).await?;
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
}

/// Puts this preview's Jobs and reports in the place of the controller's.
fn stand_in_for_the_controllers(agents: &Agents, seen: &mut Snapshot) {
    (seen.jobs, seen.reports) = Default::default();
    for (&attempt, agent) in &agents.0 {
        let (name, trouble) = (format!("kubeturn-plan-{attempt}"), agent.trouble.clone());
        seen.jobs.push(rollout::Job { name, attempt, state: JobState::Active, trouble });
        if let Some(report) = agent.report.clone() {
            let state = NodeStateStatus { report: Some(report.clone()), ..NodeStateStatus::default() };
            Arc::make_mut(&mut seen.workers.states).insert(agent.node.clone(), state.into());
            seen.reports.insert(agent.node.clone(), report);
        }
    }
    seen.workers.jobs = seen.jobs.iter().map(|job| (job.attempt, job.clone())).collect();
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
