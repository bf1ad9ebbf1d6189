//! `kubeturn inspect`.

use anyhow::{Result, bail};
use kubeturn_controller::{INSPECT_KEY, PreviewLine};
use kubeturn_core::comparison::Inspected;
use kubeturn_core::list_first;
use serde_json::json;

use super::{Installation, job};
use crate::kubeconfig::KubeconfigArgs;
use crate::output::{Exit, Output, lines, section};

const MOST_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// By default, the control plane and the first workers, up to 50 nodes
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    #[command(flatten)]
    installation: Installation,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &KubeconfigArgs) -> Result<Exit> {
        let client = cluster.client().await?;
        let controller = self.installation.controller(&client).await?;
        let found = match job::run(&client, &controller, INSPECT_KEY, &json!(self.nodes)).await? {
            PreviewLine::Inspected(found) => found,
            PreviewLine::Failed(why) => bail!("cannot inspect: {why}"),
            _ => bail!("the Job answered another question"),
        };
        self.output.show(&json!(found), &describe(&found))?;
        if !found.drift.is_empty() {
            return Ok(Exit::Refused);
        } else if !found.unanswered.is_empty() {
            bail!("not every node could be inspected");
        }
        Ok(Exit::Success)
    }
}

fn describe(found: &Inspected) -> String {
    let mut head = Vec::new();
    if !found.nodes.is_empty() {
        head.push(format!("Compared {} with revision {}.", list_first(MOST_NAMED, &found.nodes), found.revision));
        head.extend(found.drift.is_empty().then(|| "All that the spec names is in place.".into()));
        head.extend((found.unlike.is_empty() && found.nodes.len() > 1).then(|| "The nodes are alike.".into()));
    }
    let mut unlike = Vec::new();
    for (field, values) in &found.unlike {
        unlike.push(field.clone());
        unlike.extend(values.iter().map(|(value, nodes)| format!("  {}: {value}", list_first(MOST_NAMED, nodes))));
    }
    let sections = [
        Some(lines(head)).filter(|head| !head.is_empty()),
        section("Unlike the spec; kubeturn retry puts it back", &found.drift),
        section("Not in the spec, and would be lost at the next kubeadm upgrade", &found.lost_at_upgrade),
        section("Unlike each other", unlike),
        section("Not inspected", found.unanswered.iter().map(|(node, why)| format!("{node}: {why}"))),
        section("Notes", &found.notes),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
