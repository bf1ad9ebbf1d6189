//! A node's part in replacing a CA, the service-account key or the API endpoint.
//!
//! An order says what the node is to have. `edits` works out how its files differ from that, which serves both a change
//! and the roll call after it. `proofs` then asks the running servers.

mod aggregated;
mod control_plane;
mod edits;
mod endpoint;
mod generate;
mod kubelet;
mod material;
mod plan;
mod private_keys;
mod proofs;
mod share;
mod survey;
mod tasks;
mod tokens;

use std::time::Duration;

use futures::future::LocalBoxFuture;
use kubeturn_api::{Order, Report, RotationPhase, RotationReport, Stance, Subject};
use tokio::time::Instant;

use super::{HostChange, Inputs, Pending, Plan, nothing};
use crate::host;
use crate::host::blame::blame;
use crate::host::control_plane::ControlPlane;
use crate::host::waiting::Waiting;
use crate::transaction::{Change, FileChange};
use private_keys::PrivateKeys;

const POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Rotation {
    /// `None` on a worker, or if no key is being replaced.
    keys: Option<(PrivateKeys, RotationPhase)>,
    /// The extension APIs that answered before the change.
    aggregated: Vec<String>,
}

fn stance_in(order: &Order) -> Option<(Subject, &Stance)> {
    let rotation = order.rotation.as_ref()?;
    Some((rotation.subject, rotation.stance.as_ref()?))
}

impl HostChange for Rotation {
    fn plan<'a>(&'a mut self, inputs: &'a Inputs, plan: &'a mut Plan) -> Pending<'a> {
        Box::pin(async move {
            let order = inputs.order;
            plan.record.rotation = inputs.committed.rotation;
            if let Some(node) = inputs.control_plane {
                plan::check_what_is_asked(node, order, plan).await?;
            }
            let Some((subject, stance)) = stance_in(order) else { return Ok(()) };
            if let Some(node) = inputs.control_plane.filter(|_| subject != Subject::Endpoint) {
                self.keys = Some((PrivateKeys::find(node, order)?, stance.phase));
            }
            plan::take_stance(inputs, subject, stance, plan).await?;
            plan.record.rotation = stance.pass;
            Ok(())
        })
    }

    fn take_baseline<'a>(&'a mut self, order: &'a Order, files: &'a [FileChange]) -> Pending<'a> {
        Box::pin(async move {
            if stance_in(order).is_some_and(|(subject, _)| subject == Subject::FrontProxyCa) && !files.is_empty() {
                self.aggregated = aggregated::answering(&ControlPlane::find(order)?).await?;
            }
            Ok(())
        })
    }

    fn before_writing(&self) -> anyhow::Result<()> {
        match &self.keys {
            Some((keys, RotationPhase::Tidy)) => keys.forget(),
            Some((keys, _)) => keys.keep(),
            None => Ok(()),
        }
    }

    fn verify<'a>(&'a self, control_plane: Option<&'a ControlPlane>, change: &'a Change) -> Pending<'a> {
        let order = &change.order;
        let Some((subject, stance)) = stance_in(order).filter(|_| change.has_effect()) else { return nothing() };
        Box::pin(async move {
            let prove = async || {
                tokens::prove(order, subject, stance).await?;
                let Some(node) = control_plane else { return Ok(()) };
                proofs::prove(node, order, subject, stance).await?;
                aggregated::prove(node, &self.aggregated).await
            };
            let deadline = Instant::now() + order.node_timeout.unsigned_abs() / 2;
            let mut waiting = Waiting::new(order.attempt);
            while let Err(error) = prove().await {
                if Instant::now() >= deadline {
                    return Err(blame(change, |_| format!("{}: {error:#}.", subject.field())).await);
                }
                waiting.goes_on(&format!("{error:#}"));
                host::rest(POLL).await;
            }
            Ok(())
        })
    }

    fn report<'a>(
        &'a self,
        control_plane: Option<&'a ControlPlane>,
        order: &'a Order,
        report: &'a mut Report,
    ) -> LocalBoxFuture<'a, ()> {
        // A campaign task has given a fuller answer already.
        if report.rotation.is_none()
            && let Some((node, rotation)) = control_plane.zip(order.rotation.as_ref())
        {
            let state = tasks::state(node, rotation).inspect_err(|error| tracing::warn!("{error:#}"));
            report.rotation = state.ok().map(|state| Box::new(RotationReport { state, ..RotationReport::default() }));
        }
        Box::pin(async {})
    }

    fn run_campaign_task<'a>(
        &'a self,
        node: &'a ControlPlane,
        order: &'a Order,
        report: &'a mut Report,
    ) -> Pending<'a> {
        Box::pin(async move {
            if let Some(rotation) = &order.rotation {
                report.rotation = Some(Box::pin(tasks::perform(node, order, rotation)).await?.into());
            }
            Ok(())
        })
    }
}
