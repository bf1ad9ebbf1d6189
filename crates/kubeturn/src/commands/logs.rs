//! `kubeturn logs`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use kubeturn_api::{NodePhase, NodeState, NodeStateStatus, OrderLog, Outcome, Task, one_line, printable};
use serde_json::json;

use super::ask;
use crate::kubeconfig::KubeconfigArgs;
use crate::output::{BAD, BOLD, GOOD, Output, lines};

/// When no node is named.
const MOST_NODES: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// By default, the nodes that have failed; or else each node's latest order
    node: Option<String>,
    #[command(flatten)]
    output: Output,
}

type Logs = BTreeMap<String, Vec<OrderLog>>;

impl Args {
    pub async fn run(self, cluster: &KubeconfigArgs) -> Result<()> {
        let client = cluster.client().await?;
        let logs = match &self.node {
            Some(name) => of_node(&client, name).await?,
            None => of_latest(&client).await?,
        };
        let mut orders: Vec<_> = logs.iter().flat_map(|(node, all)| all.iter().map(move |log| (node, log))).collect();
        orders.sort_by_key(|(_, log)| log.attempt);
        let parts: Vec<_> = orders.into_iter().map(|(node, log)| describe(node, log)).collect();
        let text =
            if parts.is_empty() { "No change has been rehearsed or made there.\n".into() } else { parts.join("\n") };
        self.output.show(&json!({"nodes": logs}), &text)
    }
}

async fn of_node(client: &Client, name: &str) -> Result<Logs> {
    let state = ask("read the NodeState", Api::<NodeState>::all(client.clone()).get_opt(name)).await?;
    let state = state.with_context(|| format!("kubeturn knows no node named {name}; see kubectl get nodestates"))?;
    Ok([(name.into(), state.status.unwrap_or_default().log)].into())
}

async fn of_latest(client: &Client) -> Result<Logs> {
    let states = ask("list the NodeStates", Api::<NodeState>::all(client.clone()).list(&ListParams::default())).await?;
    let mut nodes: Vec<_> = states.into_iter().filter_map(|state| Some((state.name_any(), state.status?))).collect();
    nodes.retain(|(_, status)| !status.log.is_empty());
    let has_failed = |status: &NodeStateStatus| matches!(status.phase, Some(NodePhase::Failed | NodePhase::Refused));
    if nodes.iter().any(|(_, status)| has_failed(status)) {
        nodes.retain(|(_, status)| has_failed(status));
    } else {
        for (_, status) in &mut nodes {
            status.log.drain(..status.log.len() - 1);
        }
    }
    nodes.sort_by_key(|(_, status)| std::cmp::Reverse(status.log.last().map(|log| log.attempt)));
    if nodes.len() > MOST_NODES {
        eprintln!("These are the latest {MOST_NODES} of {} nodes. Name another to see its log.", nodes.len());
    }
    Ok(nodes.into_iter().take(MOST_NODES).map(|(name, status)| (name, status.log)).collect())
}

/// A node wrote all of it, so nothing reaches the terminal as it is.
fn describe(node: &str, log: &OrderLog) -> String {
    let revision = one_line(&log.revision);
    let what = match log.task {
        Task::Rehearse => format!("rehearsing revision {revision}"),
        Task::Apply => format!("applying revision {revision}"),
        Task::Undo => format!("going back to revision {revision}"),
        Task::Renew => "renewing certificates".into(),
        Task::Inspect => "looking for drift".into(),
        Task::Campaign => "working between two passes".into(),
    };
    let mut all = vec![format!("{BOLD}{node}: {what}{BOLD:#}")];
    for step in &log.steps {
        let outcome = match step.outcome {
            Outcome::Working => String::new(),
            Outcome::Succeeded => format!("{GOOD}Succeeded{GOOD:#}: "),
            failure => format!("{BAD}{failure:?}{BAD:#}: "),
        };
        let line = format!("  {}  {outcome}{}", step.time.0.strftime("%FT%TZ"), one_line(&step.message));
        all.push(line.trim_end_matches([' ', ':']).into());
    }
    if !log.output.is_empty() {
        all.push("  The component's last lines:".into());
        all.extend(log.output.iter().map(|line| format!("  | {}", printable(line))));
    }
    lines(all)
}
