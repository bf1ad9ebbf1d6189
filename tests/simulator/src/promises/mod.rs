//! What must hold at every moment, and what must hold once the cluster has settled.

mod addons;
mod rotation;
mod secrets;
mod status;
mod versions;
mod workers;

use kubeturn_api::{OnFailure, Settings};
use kubeturn_core::overrides::Matched;
use kubeturn_core::rollout::JobState;
use kubeturn_core::{encryption, kubeadm, list};
use serde_json::Value;

pub(crate) use status::conditions;
pub(crate) use workers::wanted;

use crate::{Cluster, Event, Flaw, Host, specs};
use secrets::{encrypted_as_asked, readable};

type Verdict = Result<(), String>;

fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Fails with the names of the hosts that break a rule.
fn no_host(cluster: &Cluster, rule: &str, breaks: impl Fn(&Host) -> bool) -> Verdict {
    let names = list(cluster.hosts.iter().filter(|host| breaks(host)).map(|host| &host.name));
    if names.is_empty() { Ok(()) } else { Err(format!("{rule}: {names}")) }
}

pub(crate) fn always(cluster: &Cluster) -> Verdict {
    let api = &cluster.api;
    let disturbed =
        |host: &Host| host.is_in_mid_change() || api.nodes.get(&host.name).is_some_and(|n| n.cordoned_for.is_some());
    if cluster.hosts.iter().filter(|host| disturbed(host)).count() > 1 {
        no_host(cluster, "more than one control-plane node is disturbed", disturbed)?;
    }
    readable(cluster)?;
    rotation::nobody_is_locked_out(cluster)?;
    versions::always(cluster)?;
    workers::always(cluster)?;
    addons::always(cluster)?;
    let uncordoned = api.nodes.values().any(|node| cluster.cordoned_by_hand.contains(&node.uid) && !node.unschedulable);
    require(!uncordoned, "a node that a person cordoned was uncordoned")?;
    match api.resource.as_ref().filter(|_| api.is("Ready")) {
        Some(resource) => no_host(cluster, "Ready is true, but not every node runs the revision", |host| {
            !runs(host, &resource.settings) || host.is_in_mid_change()
        })
        .and_then(|()| if cluster.has_had_stray { Ok(()) } else { encrypted_as_asked(cluster) })
        .and_then(|()| rotation::rotated_as_asked(cluster)),
        None => Ok(()),
    }
}

/// No override matches a control-plane host, and addons are none of its business.
fn runs(host: &Host, settings: &Settings) -> bool {
    let (kube_proxy, core_dns) = (host.runs.kube_proxy.clone(), host.runs.core_dns.clone());
    host.runs == Settings { kube_proxy, core_dns, ..Matched::default().resolve(settings) }
}

/// What must hold just after an event.
pub(crate) fn after(cluster: &Cluster, event: &Event) -> Verdict {
    match event {
        Event::Published(_) => publication(cluster),
        Event::PublishedKubelet(_) => workers::publication(cluster),
        Event::JobCreated(order) => workers::order(order),
        Event::Restarting(node, _) if cluster.workers.contains_key(node) => workers::restart(cluster, node),
        Event::Restarting(node, _) => restart(cluster, node),
        Event::Status(_) => addons::ready(cluster),
        _ => Ok(()),
    }
}

/// A host's processes restart only behind a cordon, unless its Node has been replaced since the claim.
fn restart(cluster: &Cluster, name: &str) -> Verdict {
    let claim = cluster.api.ledger.claim.as_ref().filter(|claim| claim.node == name);
    let claim = claim.ok_or_else(|| format!("{name} restarts without a claim"))?;
    let node = cluster.api.nodes.get(name).filter(|node| node.uid == claim.uid);
    require(node.is_none_or(|node| node.unschedulable), "a node restarts without a cordon")
}

fn kubeadm_config(settings: &Settings) -> Value {
    kubeadm::apply(&specs::kubeadm_as_found(), &kubeadm::edits(settings))
}

/// Without the flag for encryption, the endpoint and the version, which campaigns write.
fn published(cluster: &Cluster) -> Value {
    let config = &cluster.api.kubeadm.config;
    let mut config = kubeadm::apply(config, &[encryption::published(config, false)]);
    if let Some(fields) = config.as_object_mut() {
        fields.remove("kubernetesVersion");
        fields.retain(|field, _| !cluster.rotates || field != "controlPlaneEndpoint");
    }
    config
}

fn publication(cluster: &Cluster) -> Verdict {
    no_host(cluster, "kubeadm-config holds a revision that did not succeed on", |host| {
        let worked = |settings: &&Settings| host.flaw_with(settings).is_none_or(|flaw| flaw == Flaw::Guarded);
        !host.committed.iter().filter(worked).any(|settings| kubeadm_config(settings) == published(cluster))
    })
}

/// Whether nothing is left in hand.
pub(crate) fn is_at_rest(cluster: &Cluster) -> bool {
    let api = &cluster.api;
    (api.resource.is_none() || api.is("Ready") || api.is("Stalled") || api.reason() == "Drifted")
        && api.ledger.claim.is_none()
        && api.ledger.read_only_jobs.is_empty()
        && (api.resource.is_none() || api.ledger.ahead.is_some() || !owes_a_job(cluster))
        && api.jobs.values().all(|job| job.state == JobState::Ended)
        && api.nodes.values().all(|node| node.cordoned_for.is_none() && !node.is_avoided)
        && !cluster.hosts.iter().any(Host::is_in_mid_change)
        && workers::is_at_rest(cluster)
        && addons::is_at_rest(cluster)
}

/// An inspection that came to nothing is tried again after a while, and so is a renewal that failed.
fn owes_a_job(cluster: &Cluster) -> bool {
    let ledger = &cluster.api.ledger;
    cluster.api.nodes.keys().any(|name| {
        ledger.inventories.get(name).is_some_and(|inventory| inventory.certificates.is_empty())
            || ledger.drift.inspections.get(name).is_some_and(|inspection| inspection.trouble.is_some())
            || ledger.renewal.requested.contains(name)
            || workers::owes_a_list(cluster, name)
    })
}

pub(crate) fn settled(cluster: &Cluster) -> Verdict {
    let (api, applied) = (&cluster.api, &cluster.api.ledger.applied.settings);
    let cordoned = api.nodes.values().any(|node| node.unschedulable && !cluster.cordoned_by_hand.contains(&node.uid));
    require(!cordoned, "a cordon is left")?;
    require(api.nodes.values().all(|node| !node.is_avoided), "a taint is left")?;
    require(published(cluster) == kubeadm_config(applied), "kubeadm-config does not hold the applied revision")?;
    if api.is("Ready") {
        encrypted_as_asked(cluster)?;
    }
    let rolls_back = api.resource.as_ref().is_some_and(|r| r.config.spec.rollout.on_failure == OnFailure::RollBack);
    if rolls_back && api.reason() != "UndoFailed" {
        no_host(cluster, "not back on the applied revision", |host| !runs(host, applied))?;
    }
    workers::settled(cluster)?;
    addons::settled(cluster)
}
