//! The promises about kube-proxy and CoreDNS.

use kubeturn_api::Settings;
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::view::PodState;
use kubeturn_core::yaml;

use super::Verdict;
use crate::addons::spec_as_found;
use crate::{AddonObjects, Cluster};

/// Fails with the name of the first addon that breaks a rule.
fn no_addon(cluster: &Cluster, rule: &str, breaks: impl Fn(&AddonObjects) -> bool) -> Verdict {
    match cluster.api.addons.values().find(|objects| breaks(objects)) {
        Some(objects) => Err(format!("{} {rule}", objects.addon.name())),
        None => Ok(()),
    }
}

pub(super) fn always(cluster: &Cluster) -> Verdict {
    // kube-proxy has to be tried on one node. CoreDNS gets a new pod before it loses an old one.
    no_addon(cluster, "has lost too many working pods to a bad file", |objects| {
        objects.casualties.len() > usize::from(objects.addon == Addon::KubeProxy)
    })
}

/// For the moment at which a controller writes that the cluster is Ready.
pub(super) fn ready(cluster: &Cluster) -> Verdict {
    let Some(resource) = cluster.api.resource.as_ref().filter(|_| cluster.api.is("Ready")) else { return Ok(()) };
    no_addon(cluster, "is not as the spec asks, though Ready is true", |objects| {
        let is_as_asked = || {
            has_settings(objects, &resource.settings)
                && has_patches(objects, &resource.settings)
                && has_own_pace(objects)
        };
        !objects.was_edited && !is_as_asked()
    })
}

/// Covers the fields that the simulator's specs use.
fn has_settings(objects: &AddonObjects, settings: &Settings) -> bool {
    if objects.addon == Addon::KubeProxy {
        let mut wanted = serde_json::json!({"mode": "iptables"});
        json_patch::merge(&mut wanted, &settings.kube_proxy.config.clone().into());
        return yaml::parse(objects.file()).is_ok_and(|config| config == wanted);
    }
    let asked = &settings.core_dns;
    let upstreams = if asked.upstreams.is_empty() { "/etc/resolv.conf".into() } else { asked.upstreams.join(" ") };
    let forwards = objects.file().lines().any(|line| line.trim().starts_with(&format!("forward . {upstreams}")));
    forwards && objects.workload["spec"]["replicas"] == asked.replicas.unwrap_or(2)
}

/// The simulator's specs patch `dnsConfig` and other fields, and this looks at that one.
fn has_patches(objects: &AddonObjects, settings: &Settings) -> bool {
    let last = objects.addon.patches(settings).last();
    let asked = last.and_then(|last| last.patch.pointer("/spec/template/spec/dnsConfig"));
    objects.pod_spec().get("dnsConfig") == asked
}

/// Whether the workload rolls as it did before kubeturn came.
fn has_own_pace(objects: &AddonObjects) -> bool {
    let (spec, found) = (&objects.workload["spec"], spec_as_found(objects.addon));
    ["updateStrategy", "strategy", "minReadySeconds"].iter().all(|field| spec[field] == found[field])
}

pub(super) fn is_at_rest(cluster: &Cluster) -> bool {
    let api = &cluster.api;
    api.ledger.addons.stages.values().all(|stage| stage.change.is_none())
        && api.addons.values().all(|objects| !objects.has_work(&api.nodes))
}

pub(super) fn settled(cluster: &Cluster) -> Verdict {
    no_addon(cluster, "is left with a bad file", AddonObjects::is_bad)?;
    no_addon(cluster, "has not got its own pace back", |objects| !has_own_pace(objects))?;
    no_addon(cluster, "is left with a probe", AddonObjects::has_probes)?;
    no_addon(cluster, "is left with a pod that does not run", |objects| {
        objects.pods.iter().any(|own| own.pod.state != PodState::Running)
    })?;
    no_addon(cluster, "is left with a pod that started with another file or template", |objects| {
        !objects.was_edited
            && objects.pods.iter().any(|own| own.file != objects.file() || own.spec != *objects.pod_spec())
    })
}
