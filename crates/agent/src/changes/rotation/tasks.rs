//! The rotation campaign's tasks, which run between two of its phases and restart nothing.

use anyhow::{Context, Result};
use kubeturn_api::{
    CampaignTask, MOST_CONCERNS, MOST_CREDENTIALS, MOST_KEYS, Order, RotationOrder, RotationReport, RotationState,
    RotationTask, Subject, TrustedKey, one_line,
};
use kubeturn_core::{items, text};

use super::private_keys::{self, PrivateKeys};
use super::{generate, material, plan, proofs, share, survey};
use crate::host::control_plane::ControlPlane;
use crate::host::identity::{self, Identity};

pub fn state(node: &ControlPlane, rotation: &RotationOrder) -> Result<RotationState> {
    let mut state = RotationState {
        public_key: Identity::open(&identity::folder())?.public_key(),
        address: node.endpoint.ip().to_string(),
        ..RotationState::default()
    };
    let subject = rotation.subject;
    if subject == Subject::Endpoint {
        return Ok(state);
    }
    let trusted = material::trusted(node, subject).unwrap_or_default();
    let listed = trusted.iter().take(MOST_CREDENTIALS);
    state.trusted = listed.map(|key| TrustedKey { id: key.id.clone(), version: key.version }).collect();
    let of_interest =
        rotation.stance.as_ref().map_or(trusted, |stance| vec![stance.goal.clone(), stance.other.clone()]);
    // Without the sealed copies, which the ledger drops once the node holds the key.
    state.holds = PrivateKeys::of(node, subject, &of_interest, &[])?.ids().take(2).cloned().collect();
    if rotation.stance.is_none()
        && let Err(error) = material::check(node, subject)
    {
        state.obstacle = Some(one_line(&format!("{}: {error:#}", subject.field())));
    }
    Ok(state)
}

pub async fn perform(node: &ControlPlane, order: &Order, rotation: &RotationOrder) -> Result<RotationReport> {
    let mut report = RotationReport { state: state(node, rotation)?, ..RotationReport::default() };
    let (subject, stance) = (rotation.subject, rotation.stance.as_ref().context("the order has no stance"));
    match order.keys.as_ref().and_then(|keys| keys.task.as_ref()) {
        Some(CampaignTask::RollCall) => {
            report.servers = servers(node).await.context("cannot list the API servers")?;
            let Ok(stance) = stance else { return Ok(report) };
            // Its next order then tells what is in the way.
            let lacks =
                plan::lacks(node, order, subject, stance).await.unwrap_or_else(|error| Some(format!("{error:#}")));
            if lacks.is_none() {
                proofs::prove(node, order, subject, stance).await?;
            }
            report.state.lacks = lacks.as_deref().map(one_line);
        }
        Some(CampaignTask::Rotation(RotationTask::Generate { version, recipients })) => {
            let (made, private) = generate::generate(node, order, subject, *version)?;
            if let Some(private) = private {
                report.sealed = private_keys::seal(&made.new, &private, recipients)?;
            }
            report.made = Some(made);
        }
        Some(CampaignTask::Rotation(RotationTask::Seal(recipients))) => {
            let goal = &stance?.goal;
            report.sealed = private_keys::seal(goal, PrivateKeys::find(node, order)?.get(goal)?, recipients)?;
        }
        Some(CampaignTask::Rotation(RotationTask::Share { since })) => {
            let stance = stance?;
            share::share(node, subject, stance).await?;
            let concerns = survey::concerns(node, subject, stance, *since).await?;
            report.concerns = concerns.iter().take(MOST_CONCERNS).map(|concern| one_line(concern)).collect();
        }
        _ => {}
    }
    Ok(report)
}

async fn servers(node: &ControlPlane) -> Result<Vec<String>> {
    let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
    let slice = node.admin().await?.get(path, &[]).await?.json();
    let addresses = items(&slice["endpoints"]).iter().flat_map(|endpoint| items(&endpoint["addresses"]));
    Ok(addresses.map(|address| text(address).to_owned()).take(MOST_KEYS).collect())
}
