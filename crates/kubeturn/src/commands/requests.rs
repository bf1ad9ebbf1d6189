//! The commands that ask the controller for something. Each sets an annotation, so none fights Git over the spec.

use anyhow::Result;
use clap::Subcommand;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use kubeturn_api::{Approval, ClusterConfig, names};
use kubeturn_core::upgrade;
use serde_json::json;

use super::ask;
use crate::kubeconfig::KubeconfigArgs;
use crate::output::{Exit, Output};

/// Flux removes fields whose manager's name starts with `kubectl`.
const MANAGER: &str = "kubeturn-cli";

#[derive(Subcommand)]
pub enum Request {
    /// Start nothing new; a node in mid-change finishes
    Pause(Output),
    /// End a pause
    Resume(Output),
    /// Let the revision, rotation or upgrade that waits for approval go ahead
    Approve {
        /// Refuse unless the spec is still at this revision
        revision: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Try a stalled change again, and put back drift
    Retry(Output),
    /// Renew every control-plane node's certificates now
    Renew(Output),
}

/// An annotation, its new value, and what to tell the user.
type Edit = (&'static str, Option<String>, String);

impl Request {
    pub async fn run(self, cluster: &KubeconfigArgs) -> Result<Exit> {
        let (Self::Pause(output)
        | Self::Resume(output)
        | Self::Approve { output, .. }
        | Self::Retry(output)
        | Self::Renew(output)) = self;
        let client = cluster.client().await?;
        let config = super::config(&client).await?;
        let (annotation, value, message) = match self.edit(&config, Timestamp::now()) {
            Ok(edit) => edit,
            Err(why) => {
                return output
                    .show(&json!({"done": false, "message": why}), &format!("{why}\n"))
                    .map(|()| Exit::Refused);
            }
        };
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let patch = Patch::Merge(json!({"metadata": {"annotations": {annotation: value}}}));
        ask("annotate the ClusterConfig", Api::<ClusterConfig>::all(client).patch(names::CLUSTER, &params, &patch))
            .await?;
        output.show(
            &json!({"done": true, "annotation": annotation, "value": value, "message": message}),
            &format!("{message}\n"),
        )?;
        Ok(Exit::Success)
    }

    fn edit(&self, config: &ClusterConfig, now: Timestamp) -> Result<Edit, String> {
        let is_paused = config.spec.rollout.paused
            || config.annotations().get(names::PAUSED).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        let follow =
            if is_paused { "It waits until the pause ends." } else { "Follow it with kubeturn status --watch." };
        Ok(match self {
            Self::Pause(_) => {
                (names::PAUSED, Some("true".into()), "Paused. A node that is in mid-change finishes.".into())
            }
            Self::Resume(_) if config.spec.rollout.paused => {
                return Err("Still paused: the spec has rollout.paused, which only an edit of the spec lifts.".into());
            }
            Self::Resume(_) => (names::PAUSED, None, "Resumed.".into()),
            Self::Approve { revision, .. } => {
                if let Some((field, approval)) = waiting_phase(config, revision.as_ref()) {
                    let message = format!("Approved the next phase for {field}. {follow}");
                    return Ok((names::APPROVE, Some(approval.clone()), message));
                }
                let revision = approvable(config, revision.as_ref())?;
                (names::APPROVE, Some(revision.clone()), format!("Approved revision {revision}. {follow}"))
            }
            Self::Retry(_) => (names::RETRY, Some(now.to_string()), format!("Asked for another try. {follow}")),
            Self::Renew(_) => {
                (names::RENEW_CERTIFICATES, Some(now.to_string()), format!("Asked for a renewal. {follow}"))
            }
        })
    }
}

/// The field of the rotation or upgrade that waits, and the value that approves it.
fn waiting_phase<'a>(config: &'a ClusterConfig, asked: Option<&String>) -> Option<(&'a str, &'a String)> {
    let status =
        config.status.as_ref().filter(|status| Some(status.observed_generation) == config.metadata.generation)?;
    let (field, approval) = if let Some(upgrade) = &status.upgrade {
        (upgrade::FIELD, upgrade.approval.as_ref()?)
    } else {
        let current = status.rotation.as_ref()?.current.as_ref()?;
        (current.field.as_str(), current.approval.as_ref()?)
    };
    // Whoever names a revision means its rollout, and may be a script that knows of no phases.
    asked.is_none_or(|asked| asked == approval).then_some((field, approval))
}

fn approvable<'a>(config: &'a ClusterConfig, asked: Option<&String>) -> Result<&'a String, String> {
    if config.spec.rollout.approval != Approval::Manual {
        return Err("Nothing needs approval: rollout.approval is Automatic, and no rotation waits.".into());
    }
    let status = config.status.as_ref().filter(|status| Some(status.observed_generation) == config.metadata.generation);
    let status = status.ok_or("Not approved: the controller has yet to see the latest edit.")?;
    match (asked, &status.target_revision, &status.plan) {
        (Some(asked), Some(target), _) if asked == target => Ok(target),
        (Some(asked), Some(target), _) => Err(format!("Not approved: the spec is at revision {target}, not {asked}.")),
        (None, _, Some(plan)) => Ok(&plan.revision),
        _ => Err("No revision waits for approval; kubeturn status says why.".into()),
    }
}
