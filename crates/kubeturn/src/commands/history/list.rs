//! `kubeturn history`.

use anyhow::Result;
use kubeturn_api::ClusterConfigStatus;
use kubeturn_core::rollout::Reason;
use kubeturn_core::{items, list, text, yaml};
use serde_json::{Value, json};

use super::{find_revision, stored_spec};
use crate::commands::{self, Installation};
use crate::history;
use crate::kubeconfig::KubeconfigArgs;
use crate::output::{Output, lines, table};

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
        let config = commands::config(&client).await?;
        let Some(start) = &self.revision else {
            let entries = config.status.as_ref().map(entries).unwrap_or_default();
            return self.output.show(&json!(entries), &describe(&entries));
        };
        let revision = find_revision(&config, Some(start))?;
        let back = history::way_back(&revision, stored_spec(&client, &self.installation, &revision).await?, &config);
        for note in &back.notes {
            eprintln!("{note}");
        }
        self.output.show(&back.resource, &yaml::emit_for_people(&back.resource)?)
    }
}

/// A table, with what is too long for a column below each row.
fn describe(entries: &[Value]) -> String {
    let row = |entry: &Value| {
        let cell = |key: &str| Some(text(&entry[key])).filter(|cell| !cell.is_empty()).unwrap_or("-").to_owned();
        let mark = if entry["applied"] == true { "applied" } else { "" };
        [cell("revision"), cell("outcome"), cell("time"), cell("author"), mark.into()]
    };
    let table = table(["REVISION", "OUTCOME", "TIME", "BY", ""], entries.iter().map(row));
    let mut rows = table.lines().map(String::from);
    let mut all = Vec::from_iter(rows.next());
    for (row, entry) in rows.zip(entries) {
        all.push(row);
        let changed = list(items(&entry["changed"]).iter().map(text));
        all.extend((!changed.is_empty()).then(|| format!("  changed: {changed}")));
        all.extend(Some(text(&entry["message"])).filter(|why| !why.is_empty()).map(|why| format!("  {why}")));
    }
    lines(all)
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
        let mut entry = json!(entry);
        entry["applied"] = (Some(index) == applied).into();
        entry
    });
    open.into_iter().chain(ended).collect()
}
