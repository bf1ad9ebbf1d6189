//! An order on a control-plane node, up to the first write.

use anyhow::Context;
use kubeturn_api::{Component, Order, Outcome, Task};
use kubeturn_core::list;
use kubeturn_core::rollout::etcd_objection;

use crate::delivery::parcel::Parcel;
use crate::host::node::Node;
use crate::kubelet::Watch;
use crate::prepare::prepare;
use crate::proofs::live::Duties;
use crate::transaction::{Change, Record, Setback};
use crate::verify::Verifier;
use crate::{encryption, host, layout, preflight};

const SNAPSHOTS_KEPT: usize = 3;

pub async fn begin(parcel: &Parcel, committed: &Record) -> Result<(Verifier, Change, Record), Setback> {
    let order = &parcel.order;
    let node = Node::find(order)?;
    let prepared = prepare(&node, parcel, committed).await?;
    let restarts = prepared.restarts();
    // After a claim was given up, nobody knows what an undo will restart.
    if order.task == Task::Apply && !restarts.is_subset(&order.restarts) {
        let message = format!("{} would restart, which the rehearsal did not show", list(&restarts - &order.restarts));
        return Err(Setback::new(Outcome::Deferred, message));
    }
    if order.spare_pods && prepared.disturbs_pods() {
        return Err(Setback::new(Outcome::NeedsDrain, "the change needs a drain, which the rehearsal did not show"));
    }
    let healthy_before = node.healthy().await?;
    let mends =
        restarts.iter().any(|component| *component != Component::Kubelet && !healthy_before.contains(component));
    let spares_etcd = !restarts.contains(&Component::Etcd) || !healthy_before.contains(&Component::Etcd);
    let is_plain_change = order.task == Task::Apply && !restarts.is_empty() && !mends;
    // The node could not confirm that such a component has the configuration. A repair may bring it back, though.
    let mut named = order.settings.control_plane.keys().filter(|_| order.task == Task::Apply && !mends);
    if let Some(down) = named.find(|component| !healthy_before.contains(component)) {
        return Err(Setback::new(
            Outcome::Deferred,
            format!("{down} is not healthy, and this change would not mend it"),
        ));
    }
    let duties = Duties::learn(order, &prepared.files, Some(node.endpoint.to_string()), mends).await?;
    if node.etcd.is_some() && (is_plain_change || !spares_etcd) {
        gate(&node, order).await?;
    }
    let old_pods = node.pod_uids().await?;
    let mut verifier = Verifier::new(node, order, &prepared.files);
    if let Err(error) = verifier.take_baseline(order, &prepared).await
        && is_plain_change
    {
        return Err(Setback::new(Outcome::Deferred, format!("the change could not be verified: {error:#}")));
    }
    verifier.duties = duties;
    verifier.kubelet = Watch::before(order, &prepared.files).await?;
    if !spares_etcd {
        ready_etcd(verifier.node(), order).await?;
    }
    prepared.rekeying.iter().try_for_each(encryption::Rekeying::keep_keys)?;
    let stand_in = prepared.stand_in;
    let kubelet = prepared.kubelet.map(|plan| plan.restart);
    let change = Change {
        order: order.clone(),
        files: prepared.files,
        healthy_before,
        old_pods,
        kubelet,
        parked: [].into(),
        stand_in,
        undo: None,
    };
    Ok((verifier, change, prepared.record))
}

/// The controller's view of etcd is from before the drain.
async fn gate(node: &Node, order: &Order) -> Result<(), Setback> {
    let objection = match node.etcd_cluster().await {
        Some(cluster) => etcd_objection(&cluster.view, cluster.own, order.task),
        None => Some("the local etcd member does not answer".into()),
    };
    objection.map_or(Ok(()), |why| Err(Setback::new(Outcome::Deferred, why)))
}

async fn ready_etcd(node: &Node, order: &Order) -> Result<(), Setback> {
    let Some(etcd) = &node.etcd else { return Ok(()) };
    let folder = layout::snapshots();
    let snapshot = async {
        preflight::has_room_for_snapshot(etcd.cluster().await?.database_bytes)?;
        host::private_folder(&folder)?;
        etcd.snapshot(&layout::snapshot(order.attempt)).await.context("cannot take an etcd snapshot")
    };
    let steps = [snapshot.await, etcd.hand_over().await.context("cannot hand over etcd's leadership")];
    host::prune(&folder, SNAPSHOTS_KEPT);
    match steps.into_iter().find_map(Result::err) {
        Some(error) if order.task == Task::Undo => tracing::warn!("{error:#}"),
        Some(error) => return Err(Setback::new(Outcome::Interrupted, format!("{error:#}"))),
        None => {}
    }
    Ok(())
}
