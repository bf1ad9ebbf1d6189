//! Works out what an order means on this node, and whether it may go ahead. Writes nothing.

use std::path::Path;

use kubeturn_api::{Component, Order, Outcome, Task};

use crate::changes::{self, Inputs, Kinds, Plan, manifests};
use crate::host::control_plane::ControlPlane;
use crate::host::{membership, nft, preflight, stand_in};
use crate::layout;
use crate::transaction::FailedAttempt;

pub async fn plan(kinds: &mut Kinds, inputs: &Inputs<'_>) -> Result<Plan, FailedAttempt> {
    let order = inputs.order;
    let mut plan = Plan::default();
    let Some(node) = inputs.control_plane else {
        preflight::worker().await?;
        plan_revision(kinds, inputs, &mut plan).await?;
        return Ok(plan);
    };
    preflight::control_plane().await?;
    plan.etcd_database_bytes = node.etcd_cluster().await.map(|etcd| etcd.database_bytes);
    if order.task == Task::Renew {
        plan.record = inputs.committed.clone();
        for kind in kinds.iter() {
            kind.plan_renewal(node, order, &mut plan).await?;
        }
    } else {
        plan_revision(kinds, inputs, &mut plan).await?;
    }
    spare_clients(node, order, &mut plan).await?;
    for component in plan.restarts() {
        preflight::manifest_is_alone(Path::new(layout::MANIFESTS), component)?;
    }
    if order.task != Task::Undo
        && plan.restarts().contains(&Component::Etcd)
        && let Some(bytes) = plan.etcd_database_bytes
    {
        preflight::has_room_for_snapshot(bytes)?;
    }
    Ok(plan)
}

async fn plan_revision(kinds: &mut Kinds, inputs: &Inputs<'_>, plan: &mut Plan) -> Result<(), FailedAttempt> {
    let (record, marker) = membership::begin(inputs.order)?;
    plan.record = record;
    for kind in kinds {
        kind.plan(inputs, plan).await?;
    }
    plan.files.extend(marker);
    Ok(())
}

/// Tries a plan on throw-away processes. Returns its warnings.
pub async fn rehearse(kinds: &Kinds, inputs: &Inputs<'_>, plan: &Plan) -> Result<Vec<String>, FailedAttempt> {
    let redactor = changes::redactor(kinds, inputs.control_plane, inputs.order, &plan.files);
    let mut warnings = plan.warnings.clone();
    for kind in kinds.iter().rev() {
        kind.rehearse(inputs, plan, &redactor, &mut warnings).await?;
    }
    Ok(warnings)
}

/// Stops a healthy API server while its etcd restarts, and finds another for its clients.
async fn spare_clients(node: &ControlPlane, order: &Order, plan: &mut Plan) -> Result<(), FailedAttempt> {
    let restarts = plan.restarts();
    let (restarts_etcd, restarts_server) =
        (restarts.contains(&Component::Etcd), restarts.contains(&Component::ApiServer));
    if (!restarts_etcd && !restarts_server) || !node.healthy().await?.contains(&Component::ApiServer) {
        return Ok(());
    }
    if !restarts_server {
        plan.files.push(manifests::pause(Component::ApiServer)?);
        // It then starts with its new files.
        plan.reloads = false;
    }
    plan.bypass =
        order.may_bypass && !order.peers.is_empty() && nft::is_installed() && stand_in::suits_server(&plan.pods)?;
    // The stand-in is a static pod too.
    let stops_every_pod = plan.new_kubelet.as_ref().is_some_and(|new| new.goes_first);
    if !order.stand_in || restarts_etcd || stops_every_pod {
        return Ok(());
    }
    let Err(error) = stand_in::check(node, order, &plan.pods).await else {
        plan.stand_in = true;
        return Ok(());
    };
    let why = format!("rollout.controlPlane.standIn cannot work on this node: {error:#}");
    match order.task {
        Task::Rehearse if order.stand_in_is_optional => plan.no_stand_in = Some(format!("{error:#}")),
        Task::Rehearse => return Err(FailedAttempt::new(Outcome::HostUnfit, why)),
        // It passed in the rehearsal, so the memory may be short only for a moment. The next rehearsal will tell.
        Task::Apply => return Err(FailedAttempt::new(Outcome::Deferred, why)),
        _ => tracing::warn!("{why}"),
    }
    Ok(())
}
