//! Protects etcd before a change on one of its nodes.

use anyhow::Context;
use kubeturn_api::{Order, Outcome, Task};
use kubeturn_core::rollout::etcd_objection;

use crate::host::control_plane::ControlPlane;
use crate::host::{self, preflight};
use crate::layout;
use crate::transaction::FailedAttempt;

const SNAPSHOTS_KEPT: usize = 3;

/// The controller's view of etcd is from before the drain.
pub async fn check_health(node: &ControlPlane, order: &Order) -> Result<(), FailedAttempt> {
    let objection = match node.etcd_cluster().await {
        Some(cluster) => etcd_objection(&cluster.view, cluster.own, order.task),
        None => Some("the local etcd member does not answer".into()),
    };
    match objection {
        Some(why) => Err(FailedAttempt::new(Outcome::Deferred, why)),
        None => Ok(()),
    }
}

/// Takes a snapshot and hands over the leadership. An undo goes ahead without either.
pub async fn prepare_for_restart(node: &ControlPlane, order: &Order) -> Result<(), FailedAttempt> {
    let Some(etcd) = &node.etcd else { return Ok(()) };
    let folder = layout::snapshots();
    let snapshot = async {
        preflight::has_room_for_snapshot(etcd.cluster().await?.database_bytes)?;
        host::private_folder(&folder)?;
        etcd.snapshot(&layout::snapshot(order.attempt)).await.context("cannot take an etcd snapshot")
    };
    let steps = [snapshot.await, etcd.hand_over().await.context("cannot hand over etcd's leadership")];
    host::prune(&folder, layout::SNAPSHOT, SNAPSHOTS_KEPT);
    match steps.into_iter().find_map(Result::err) {
        Some(error) if order.task == Task::Undo => tracing::warn!("{error:#}"),
        Some(error) => return Err(FailedAttempt::new(Outcome::Interrupted, format!("{error:#}"))),
        None => {}
    }
    Ok(())
}
