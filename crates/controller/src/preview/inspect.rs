//! Has nodes compare themselves with the applied revision now, and compares them with each other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kubeturn_api::{Outcome, Report, one_line};
use kubeturn_core::comparison::{Inspected, NodeSettings};
use kubeturn_core::rollout::{self, Node, Snapshot};
use kubeturn_core::{list, list_first};

use super::agents::Agents;
use super::{Mailbox, PreviewLine};
use crate::pause::BUSY;
use crate::workers::Watches;
use crate::{Controller, Error};

/// Each costs a Job.
const MOST_NODES: usize = 50;
/// Room to pull the image.
const PATIENCE: Duration = Duration::from_mins(2);

impl Controller {
    /// With no `names`, it takes the control plane and the first workers.
    pub(super) async fn inspect(&self, names: &[String], mailbox: &mut Mailbox) -> Result<PreviewLine, Error> {
        let client = self.connection.client();
        let observed = Box::pin(self.observe(&Watches::start(&client, &Arc::default()))).await?.whole()?;
        let seen = &observed.snapshot;
        let mut result = Inspected { revision: seen.ledger.applied.id.clone(), ..Inspected::default() };
        let nodes = match choose(seen, names, &mut result.notes) {
            Ok(nodes) => nodes,
            Err(why) => return Ok(PreviewLine::Failed(why)),
        };
        if seen.ledger.rollout.revision.id != seen.ledger.addons.revision {
            result.notes.push(format!("the spec's revision {} is not applied yet", seen.ledger.rollout.revision.id));
        }

        let mut agents = Agents::default();
        for (attempt, node) in (seen.now.as_second().unsigned_abs()..).zip(nodes) {
            let obstacle = match rollout::inspection_order(seen, node, attempt) {
                _ if !node.is_linux() => "it does not run Linux",
                _ if !node.is_ready() => "it is not Ready",
                None => "kubeadm-config cannot be read",
                Some(order) => {
                    agents.send(self, order, &observed).await?;
                    continue;
                }
            };
            result.unanswered.insert(node.name.clone(), obstacle.into());
        }
        let started = Instant::now();
        loop {
            let open: Vec<_> = agents.0.values().filter(|agent| agent.report.is_none()).map(|a| &a.node).collect();
            if open.is_empty() || started.elapsed() > PATIENCE {
                break;
            }
            mailbox.post(&PreviewLine::Working(format!("inspecting {}", list_first(5, open)))).await?;
            tokio::time::sleep(BUSY).await;
            agents.collect(&client).await?;
        }

        let mut settings = BTreeMap::new();
        for agent in agents.0.into_values() {
            let silence = agent.trouble.unwrap_or("its agent did not answer in time".into());
            match agent.report.ok_or(silence).and_then(|report| take(&agent.node, report, &mut result)) {
                Ok(own) => drop(settings.insert(agent.node, own)),
                Err(why) => drop(result.unanswered.insert(agent.node, one_line(&why))),
            }
        }
        result.compare(&settings);
        Ok(PreviewLine::Inspected(result))
    }
}

fn choose<'a>(seen: &'a Snapshot, names: &[String], notes: &mut Vec<String>) -> Result<Vec<&'a Node>, String> {
    let unknown = list(names.iter().filter(|name| seen.any_node(name).is_none()));
    if !unknown.is_empty() {
        return Err(format!("the cluster has no Node named {unknown}"));
    } else if names.len() > MOST_NODES {
        return Err(format!("it takes at most {MOST_NODES} nodes at a time"));
    }
    let is_wanted = |node: &&Node| if names.is_empty() { node.is_linux() } else { names.contains(&node.name) };
    let mut chosen: Vec<_> = seen.all_nodes().filter(is_wanted).collect();
    if chosen.len() > MOST_NODES {
        notes.push(format!("{MOST_NODES} of {} nodes were looked at; name others to see them", chosen.len()));
        chosen.truncate(MOST_NODES);
    }
    Ok(chosen)
}

/// Adds the node's findings, and returns its settings.
fn take(node: &str, report: Report, result: &mut Inspected) -> Result<NodeSettings, String> {
    let findings = report.findings.filter(|_| report.outcome == Outcome::Succeeded).ok_or(report.message)?;
    if findings.is_upgrading {
        return Err("kubeadm upgrade is running there".into());
    }
    result.nodes.push(node.into());
    result.drift.extend(findings.drift.iter().map(|difference| difference.at(node)));
    result.lost_at_upgrade.extend(findings.lost_at_upgrade.iter().map(|difference| difference.at(node)));
    Ok(report.settings)
}
