//! `kubeturn diff`.

use anyhow::Result;
use kubeturn_core::{diffs, yaml};
use serde_json::json;

use super::{find_revision, stored_spec};
use crate::commands::{self, Installation};
use crate::history;
use crate::kubeconfig::KubeconfigArgs;
use crate::output::{Output, coloured_diff};

#[derive(clap::Args)]
pub struct Args {
    /// The earlier side; by default, the revision that a rollback would return to
    #[arg(value_name = "REVISION")]
    from: Option<String>,
    /// The later side; by default, the spec as it is now
    #[arg(value_name = "REVISION")]
    to: Option<String>,
    #[command(flatten)]
    installation: Installation,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &KubeconfigArgs) -> Result<()> {
        let client = cluster.client().await?;
        let config = commands::config(&client).await?;
        let from = find_revision(&config, self.from.as_deref())?;
        let old = stored_spec(&client, &self.installation, &from).await?;
        let (to, new) = match &self.to {
            Some(start) => {
                let to = find_revision(&config, Some(start))?;
                let new = stored_spec(&client, &self.installation, &to).await?;
                (to, new)
            }
            None => ("the present spec".into(), json!(config.spec)),
        };
        let [old, new] = [old, new].map(history::settings);
        let hunks = diffs::unified(&yaml::emit_for_people(&old)?, &yaml::emit_for_people(&new)?);
        if history::has_references(&old) && history::has_references(&new) {
            eprintln!("The content of the ConfigMaps and Secrets that they refer to is not compared.");
        }
        let text = if hunks.is_empty() {
            format!("{from} and {to} have the same settings.\n")
        } else {
            coloured_diff(&format!("--- {from}\n+++ {to}\n{hunks}"))
        };
        self.output.show(&json!({"from": from, "to": to, "diff": hunks}), &text)
    }
}
