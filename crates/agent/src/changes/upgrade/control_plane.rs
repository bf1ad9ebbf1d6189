//! What the new static pods need: an etcd that can take its step, their images, and renewed certificates.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kubeturn_api::{Component, Order, Outcome, UpgradeOrder, UpgradePhase};
use kubeturn_core::manifest;
use kubeturn_core::upgrade::{FIELD, etcd, removed_apis};

use crate::changes::Plan;
use crate::changes::certificates::renewal;
use crate::host::control_plane::ControlPlane;
use crate::transaction::FailedAttempt;

pub async fn plan(
    node: &ControlPlane,
    order: &Order,
    upgrade: &UpgradeOrder,
    plan: &mut Plan,
) -> Result<(), FailedAttempt> {
    let has_new_image = |pod: &&manifest::Plan| pod.before.image() != pod.after.image();
    if let Some(pod) = plan.pods.iter().filter(has_new_image).find(|pod| pod.after.component == Component::Etcd) {
        plan.etcd_is_one_way = check_etcd(node, pod, &mut plan.warnings).await?;
    }
    for pod in plan.pods.iter().filter(has_new_image) {
        node.runtime.fetch_image(pod.after.image()).await?;
    }
    if upgrade.phase >= UpgradePhase::ControlPlane && upgrade.changes_control_plane() && !plan.pods.is_empty() {
        renewal::with_restarts(node, order, plan)?;
    }
    Ok(())
}

/// Returns whether this member cannot go back afterwards.
async fn check_etcd(
    node: &ControlPlane,
    pod: &manifest::Plan,
    warnings: &mut Vec<String>,
) -> Result<bool, FailedAttempt> {
    let Some(cluster) = node.etcd_cluster().await else {
        return Err(FailedAttempt::new(Outcome::Deferred, "the local etcd member does not tell its version"));
    };
    let present = cluster.own.and_then(|own| cluster.details[own].version);
    // Nobody can say that a way back from an unknown version is safe.
    let Some((present, target)) = present.zip(pod.after.version()) else { return Ok(true) };
    let versions = || cluster.details.iter().filter_map(|member| member.version);
    warnings.extend(etcd::warning(versions(), target));
    if let Some(why) = etcd::objection(versions(), target) {
        return Err(FailedAttempt::new(Outcome::Refused, format!("{FIELD} {why}.")));
    }
    let others = cluster.details.iter().enumerate().filter(|(index, _)| Some(*index) != cluster.own);
    Ok(etcd::is_one_way(present, target, others.map(|(_, member)| member.version)))
}

/// Refuses while this API server's clients use an API that the new version removes.
pub async fn check_clients(
    node: &ControlPlane,
    order: &Order,
    upgrade: &UpgradeOrder,
    warnings: &mut Vec<String>,
) -> Result<(), FailedAttempt> {
    if upgrade.from.series() == upgrade.to.version.series() {
        return Ok(());
    }
    let metrics = metrics(node).await.context("cannot ask the API server which APIs are in use")?;
    warnings.extend(removed_apis::doubt(&metrics, &order.node, Timestamp::now()));
    match removed_apis::objection(&metrics, upgrade.to.version, &order.accept_risks) {
        Some(why) => Err(FailedAttempt::new(Outcome::Refused, why)),
        None => Ok(()),
    }
}

async fn metrics(node: &ControlPlane) -> Result<String> {
    let answer = node.admin().await?.get("/metrics", &[]).await?;
    ensure!(answer.is_ok(), "{}", answer.complaint());
    Ok(answer.body)
}
