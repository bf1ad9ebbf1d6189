//! `kubeturn rollback`.

use anyhow::Result;
use kube::Api;
use kube::api::{Patch, PatchParams};
use kubeturn_api::{ClusterConfig, names};
use serde_json::json;

use super::{find_revision, stored_spec};
use crate::commands::{self, Installation, ask};
use crate::history;
use crate::kubeconfig::KubeconfigArgs;
use crate::output::{Exit, NOTE, Output};

/// When Flux next applies the resource, it drops the fields of a manager whose name starts with `kubectl`.
const MANAGER: &str = "kubectl-kubeturn-rollback";

#[derive(clap::Args)]
pub struct Args {
    /// By default, the last revision that was applied, other than the spec's own; its first few characters will do
    revision: Option<String>,
    #[command(flatten)]
    installation: Installation,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &KubeconfigArgs) -> Result<Exit> {
        let client = cluster.client().await?;
        let config = commands::config(&client).await?;
        let revision = find_revision(&config, self.revision.as_deref())?;
        let rollback =
            history::rollback(&revision, stored_spec(&client, &self.installation, &revision).await?, &config);
        for warning in &rollback.warnings {
            anstream::eprintln!("{NOTE}Warning:{NOTE:#} {warning}");
        }
        let message = match &rollback.patch {
            Some(patch) => {
                let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
                let patch = Patch::<()>::Json(serde_json::from_value(patch.clone())?);
                let api = Api::<ClusterConfig>::all(client);
                ask("edit the ClusterConfig", api.patch(names::CLUSTER, &params.validation_strict(), &patch)).await?;
                format!(
                    "The spec is back at revision {revision}. Follow it with kubeturn status --watch.\n\
                     Your own file still has the change; kubeturn history {revision} prints the spec to keep."
                )
            }
            None => format!("Nothing was changed: the spec has the settings of {revision} already."),
        };
        let done = rollback.patch.is_some();
        let json = json!({"done": done, "revision": revision, "warnings": rollback.warnings, "message": message});
        self.output.show(&json, &format!("{message}\n"))?;
        Ok(if done { Exit::Success } else { Exit::Refused })
    }
}
