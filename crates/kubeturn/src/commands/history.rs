//! `kubeturn history`.

use std::collections::BTreeSet;

use crate::history;
use anyhow::{Context, Result, bail};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{Api, Client, ResourceExt};
use kubeturn_api::{ClusterConfig, ClusterConfigStatus, names};
use kubeturn_core::rollout::Reason;
use kubeturn_core::{list, text, yaml};
use serde_json::{Value, json};

use super::{Installation, ask};
use crate::kubeconfig::KubeconfigArgs;
use crate::output::{Output, table};

#[derive(clap::Args)]
pub struct Args {
    /// Print this revision's ClusterConfig, ready to apply; its first few characters will do
    revision: Option<String>,
    #[command(flatten)]
    installation: Installation,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &KubeconfigArgs) -> Result<()> {
        let client = cluster.client().await?;
        let config = super::config(&client).await?;
        let entries = config.status.as_ref().map(entries).unwrap_or_default();
        let Some(start) = &self.revision else {
            let row = |entry: &Value| {
                let mark = if entry["applied"] == true { "applied" } else { "" };
                [text(&entry["revision"]), text(&entry["outcome"]), entry["time"].as_str().unwrap_or("-"), mark]
                    .map(String::from)
            };
            return self
                .output
                .show(&json!(entries), &table(["REVISION", "OUTCOME", "TIME", ""], entries.iter().map(row)));
        };
        let known: BTreeSet<_> = entries.iter().map(|entry| text(&entry["revision"])).collect();
        match known.iter().filter(|revision| revision.starts_with(start)).collect::<Vec<_>>()[..] {
            [revision] => self.print_spec(&client, revision, &config).await,
            [] => bail!("no revision starts with {start}; the history has {}", list(&known)),
            ref several => bail!("{start} could be any of {}", list(several)),
        }
    }

    async fn print_spec(&self, client: &Client, revision: &str, present: &ClusterConfig) -> Result<()> {
        let namespace = self.installation.controller(client).await?.namespace().unwrap_or_default();
        let api = Api::<ControllerRevision>::namespaced(client.clone(), &namespace);
        let stored = ask("read the stored spec", api.get_opt(&names::stored_spec(revision))).await?;
        let spec = stored
            .and_then(|stored| stored.data)
            .with_context(|| format!("the spec of {revision} is not kept in {namespace}"))?;
        let back = history::way_back(revision, spec.0, present);
        for note in &back.notes {
            eprintln!("{note}");
        }
        self.output.show(&back.resource, &yaml::emit(&back.resource)?)
    }
}

/// Newest first, with a rollout that has not ended at the top.
fn entries(status: &ClusterConfigStatus) -> Vec<Value> {
    let working = status.conditions.iter().find(|condition| condition.type_ == "Reconciling");
    let open = working
        .zip(status.target_revision.as_ref())
        .filter(|(_, target)| status.applied_revision.as_ref() != Some(target));
    let open = open.map(|(step, target)| json!({"revision": target, "outcome": step.reason, "applied": false}));
    let applied = status.history.iter().position(|entry| {
        Reason::from(entry.outcome.as_str()) == Reason::Applied
            && Some(&entry.revision) == status.applied_revision.as_ref()
    });
    let ended = status.history.iter().enumerate().map(|(index, entry)| {
        json!({"revision": entry.revision, "outcome": entry.outcome, "time": entry.time, "applied": Some(index) == applied})
    });
    open.into_iter().chain(ended).collect()
}
