//! What kind of cluster it is, in a line for each trait.

use std::collections::BTreeSet;

use kubeturn_core::addons::Addon;
use kubeturn_core::surroundings::installer;
use kubeturn_core::surroundings::outage::ADDRESS_LEASE;
use kubeturn_core::{items, kubeadm, list, text};

use super::{Cluster, unknown};

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

pub fn kubernetes(cluster: &Cluster) -> String {
    let servers: BTreeSet<_> = cluster.nodes.iter().flat_map(|node| &node.versions).collect();
    let kubelets: BTreeSet<_> = cluster.nodes.iter().map(|node| &node.kubelet_version).collect();
    let planes = cluster.topology().control_plane_nodes;
    let mut parts = vec![
        if servers.is_empty() { "no control-plane pod is to be seen".into() } else { list(&servers) },
        format!("{} and {}", counted(planes, "control-plane node"), counted(cluster.nodes.len() - planes, "worker")),
    ];
    if kubelets != servers && !kubelets.is_empty() {
        parts.push(format!("kubelets {}", list(kubelets)));
    }
    let down: Vec<_> = cluster.nodes.iter().filter(|node| !node.is_ready()).map(|node| &node.name).collect();
    if !down.is_empty() {
        parts.push(format!("not Ready: {}", kubeturn_core::list_first(5, down)));
    }
    parts.join("; ")
}

pub fn etcd(cluster: &Cluster) -> String {
    match &cluster.kubeadm {
        Err(_) => "not known".into(),
        Ok(config) if kubeadm::has_stacked_etcd(config) => {
            format!("stacked, {}", list(&cluster.etcd_versions)).trim_end_matches(", ").into()
        }
        Ok(config) => {
            format!("external, {}", counted(items(&config["etcd"]["external"]["endpoints"]).len(), "endpoint"))
        }
    }
}

pub fn runtime(cluster: &Cluster) -> String {
    list(cluster.runtimes.iter().map(|runtime| runtime.replace("://", " ")))
}

pub fn installer(cluster: &Cluster) -> String {
    match cluster.installer() {
        Some(found) => installer::warning(found),
        None if cluster.kubeadm.is_ok() => "kubeadm; the API shows no other".into(),
        None => "not known".into(),
    }
}

pub fn api_address(cluster: &Cluster) -> String {
    let endpoint = text(&cluster.config()["controlPlaneEndpoint"]);
    let served = match (&cluster.floating_address, cluster.topology().only_server) {
        _ if cluster.kubeadm.is_err() => return "not known".into(),
        _ if endpoint.is_empty() => return "the control-plane node's own, with no controlPlaneEndpoint".into(),
        (Err(why), _) => format!("how it is served is {}", unknown(why)),
        (Ok(Some(floating)), _) => format!("a floating address; {} holds the Lease {ADDRESS_LEASE}", floating.holder),
        (Ok(None), Some(node)) => format!("the address of {node} alone"),
        (Ok(None), None) => "taken to be a load balancer".into(),
    };
    format!("{endpoint}, {served}")
}

pub fn dns_cache(cluster: &Cluster) -> String {
    let view = match &cluster.addons {
        Ok(views) => views.get(&Addon::CoreDns),
        Err(why) => return unknown(why),
    };
    match view.and_then(|view| Some((view.cache.as_ref()?, view))) {
        Some((cache, view)) if cache.passes_on(".", &view.service) => format!("{}, which asks CoreDNS", cache.name),
        Some((cache, _)) => format!("{}, which resolves outside names without CoreDNS", cache.name),
        None => "none".into(),
    }
}
