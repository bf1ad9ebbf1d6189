//! The promises about workers and `kubelet-config`.

use kubeturn_api::{KubeadmConfigs, OnFailure, Order, Settings};
use kubeturn_core::list;
use kubeturn_core::overrides::Matched;
use kubeturn_core::rollout::WorkerStep;
use serde_json::{Map, Value};

use super::{Verdict, no_host, require};
use crate::{Cluster, Worker, WorkerFlaw, specs};

/// Fails with the names of the Linux workers that break a rule. One without a Node is none of kubeturn's business.
fn no_worker(cluster: &Cluster, rule: &str, breaks: impl Fn(&str, &Worker) -> bool) -> Verdict {
    let is_known = |name: &str| cluster.api.nodes.get(name).is_some_and(|node| node.is_linux());
    let breaking = cluster.workers.iter().filter(|(name, worker)| is_known(name) && breaks(name, worker));
    let names = list(breaking.map(|(name, _)| name));
    if names.is_empty() { Ok(()) } else { Err(format!("{rule}: {names}")) }
}

/// The kubelet's fields that the settings give this worker.
pub(crate) fn wanted(worker: &Worker, settings: &Settings) -> Map<String, Value> {
    Matched::of(settings, &worker.labels).resolve(settings).kubelet.config
}

/// The order that it is carrying out for the Node that it has now.
fn own_order<'a>(cluster: &Cluster, name: &str, worker: &'a Worker) -> Option<&'a Order> {
    worker.order_in_hand().filter(|order| cluster.api.nodes.get(name).is_some_and(|node| node.uid == order.node_uid))
}

pub(super) fn always(cluster: &Cluster) -> Verdict {
    let api = &cluster.api;
    let is_disturbed = |name: &str, worker: &Worker| {
        own_order(cluster, name, worker).is_some()
            || api.nodes.get(name).is_some_and(|node| node.cordoned_for.is_some())
    };
    if cluster.workers.iter().filter(|(name, worker)| is_disturbed(name, worker)).count() > cluster.largest_budget {
        no_worker(cluster, "more workers are disturbed than maxUnavailable allows", is_disturbed)?;
    }
    let Some(resource) = api.resource.as_ref().filter(|_| api.is("Ready")) else { return Ok(()) };
    no_worker(cluster, "Ready is true, but not every worker runs the revision", |_, worker| {
        !worker.has_surprised && (worker.is_in_mid_change() || worker.kubelet != wanted(worker, &resource.settings))
    })
}

/// A kubelet restarts only while the ledger says so, and behind a cordon if the worker was to be drained.
pub(super) fn restart(cluster: &Cluster, name: &str) -> Verdict {
    let Some(order) = own_order(cluster, name, &cluster.workers[name]) else { return Ok(()) };
    let claim = cluster.api.ledger.workers.claims.get(name).filter(|claim| claim.attempt == order.attempt);
    let claim = claim.ok_or_else(|| format!("{name} restarts on an order that the ledger does not hold"))?;
    let is_cordoned = cluster.api.nodes[name].unschedulable;
    require(claim.step != WorkerStep::Applying || is_cordoned, "a drained worker restarts without a cordon")
}

pub(super) fn order(order: &Order) -> Verdict {
    let Settings { kubelet, container_runtime, hardening, kubelet_serving, release, .. } = order.settings.clone();
    let of_any_node =
        Settings { kubelet, container_runtime, hardening, kubelet_serving, release, ..Settings::default() };
    let is_bare = order.settings == of_any_node && order.keys.is_none() && order.kubeadm == KubeadmConfigs::default();
    let has_no_key = order.rotation.as_ref().is_none_or(|rotation| rotation.sealed.is_empty());
    require(order.worker.is_none() || (is_bare && has_no_key), "a worker is told something of the control plane's")
}

fn kubelet_config(settings: &Settings) -> Value {
    let mut config = specs::kubelet_as_found();
    json_patch::merge(&mut config, &settings.kubelet.config.clone().into());
    config
}

pub(super) fn publication(cluster: &Cluster) -> Verdict {
    no_host(cluster, "kubelet-config holds a revision that did not succeed on", |host| {
        !host.committed.iter().any(|settings| kubelet_config(settings) == cluster.api.kubelet.config)
    })
}

pub(super) fn is_at_rest(cluster: &Cluster) -> bool {
    let record = &cluster.api.ledger.workers;
    record.claims.is_empty()
        && record.holds.values().all(|hold| hold.until.is_none_or(|until| until < cluster.time()))
        && !cluster.workers.values().any(Worker::is_in_mid_change)
}

/// A worker that could answer is asked for its certificates until it does.
pub(super) fn owes_a_list(cluster: &Cluster, name: &str) -> bool {
    let can_answer =
        |worker: &Worker| worker.is_up && !matches!(worker.flaw, Some(WorkerFlaw::Mute | WorkerFlaw::Full));
    let is_asked = cluster.api.ledger.drift.extra.iter().any(|inspection| inspection.node == name);
    is_asked && cluster.workers.get(name).is_some_and(can_answer)
}

pub(super) fn settled(cluster: &Cluster) -> Verdict {
    let (api, record) = (&cluster.api, &cluster.api.ledger.workers);
    let applied = &record.applied.settings;
    require(api.kubelet.config == kubelet_config(applied), "kubelet-config does not hold the applied revision")?;
    let Some(resource) = &api.resource else { return Ok(()) };
    if api.is("Ready") {
        let is_left = |job: &crate::api::Job| job.order.worker.is_some();
        require(!api.jobs.values().any(is_left), "a worker's Job is left")?;
        return no_worker(cluster, "settled as Ready, but not on the revision", |_, worker| {
            worker.kubelet != wanted(worker, &resource.settings)
        });
    }
    let rolls_back = resource.config.spec.rollout.on_failure == OnFailure::RollBack;
    if rolls_back && record.failure.is_some() && api.reason() != "UndoFailed" {
        no_worker(cluster, "left on the revision that failed", |_, worker| {
            let took_it = worker.confirmed.as_ref().is_some_and(|confirmed| confirmed.revision == record.target.id);
            took_it && worker.kubelet != wanted(worker, applied)
        })?;
    }
    Ok(())
}
