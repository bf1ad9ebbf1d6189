//! What a rollout would meet there.

use std::collections::BTreeSet;

use kubeturn_api::{Component, Guard};
use kubeturn_core::addons::Addon;
use kubeturn_core::surroundings::{installer, outage};
use kubeturn_core::{encryption, kubeadm, list, list_first};

use super::{Cluster, unknown};

const MOST_NAMED: usize = 5;

/// The sections of the spec that work here, and the others with their reasons.
pub fn changes(cluster: &Cluster) -> (Vec<String>, Vec<String>) {
    let (mut can, mut cannot) = (Vec::new(), Vec::new());
    let mut sort = |section: &str, obstacle: Option<String>| match obstacle {
        Some(why) => cannot.push(format!("{section}: {why}")),
        None => can.push(section.to_owned()),
    };
    for section in ["apiServer", "controllerManager", "scheduler", "certificates", "kubelet"] {
        sort(section, None);
    }
    sort("etcd", (!kubeadm::has_stacked_etcd(cluster.config())).then(|| "it is external".into()));
    sort(encryption::FIELD, encryption_obstacle(cluster));
    for addon in Addon::ALL {
        let obstacle = match &cluster.addons {
            Ok(views) => views.get(&addon).cloned().unwrap_or_default().document(addon).err(),
            Err(why) => Some(unknown(why)),
        };
        sort(addon.section(), obstacle);
    }
    if let Some(view) = cluster.addons.as_ref().ok().and_then(|views| views.get(&Addon::CoreDns))
        && let Some(cache) = view.cache.as_ref().filter(|cache| !cache.passes_on(".", &view.service))
    {
        let why = format!("{} keeps them from pods; see the guard {}", cache.name, Guard::DnsCache);
        sort("coreDNS.upstreams, stubZones and hosts", Some(why));
    }
    let others: Vec<_> = cluster.nodes.iter().filter(|node| !node.is_linux()).map(|node| &node.name).collect();
    if !others.is_empty() {
        sort(&format!("the kubelet on {}", list_first(MOST_NAMED, others)), Some("it does not run on Linux".into()));
    }
    (can, cannot)
}

fn encryption_obstacle(cluster: &Cluster) -> Option<String> {
    if let Some(file) = encryption::foreign_in(cluster.config()) {
        return Some(format!("kubeadm-config names another configuration, {file}"));
    }
    Some(format!(
        "it {}; see the guard {}",
        installer::encryption_guard(cluster.installer()?).problem,
        Guard::Installer
    ))
}

pub fn drain(cluster: &Cluster) -> Vec<String> {
    let mut lines = match &cluster.notable_pods {
        Ok(pods) => {
            let said = pods.iter().filter_map(|(node, pod)| {
                Some(format!("{node}: {}", pod.obstacle(&cluster.rollout.drain).or_else(|| pod.note())?))
            });
            first_few(said.collect(), "pods")
        }
        Err(why) => vec![unknown(why)],
    };
    match &cluster.spent_budgets {
        Ok(budgets) => {
            let waits = "allows no eviction now; a drain cordons the node and waits for it until rollout.drain.timeout";
            lines.extend(first_few(
                budgets.iter().map(|name| format!("the budget {name} {waits}")).collect(),
                "budgets",
            ));
        }
        Err(why) => lines.push(unknown(why)),
    }
    lines
}

fn first_few(mut lines: Vec<String>, things: &str) -> Vec<String> {
    if lines.len() > MOST_NAMED {
        let more = lines.split_off(MOST_NAMED).len();
        lines.push(format!("and {more} more {things}"));
    }
    lines
}

/// Only a dry run shows what they decide, and that is a write to whoever grants rights.
pub fn admission(cluster: &Cluster) -> Vec<String> {
    let webhooks = cluster.webhooks.as_ref().map(|all| all.iter().map(|webhook| webhook.name.clone()).collect());
    let mut lines = Vec::new();
    for (kind, names) in
        [("webhooks that fail closed", webhooks), ("policies on pods or Jobs", cluster.policies.as_ref().cloned())]
    {
        match names.map(Vec::into_iter).map(BTreeSet::from_iter) {
            Ok(names) if names.is_empty() => {}
            Ok(names) => lines.push(format!(
                "{kind}: {}; they must admit kubeturn's privileged pods, which kubeturn plan tries",
                list_first(MOST_NAMED, names)
            )),
            Err(why) => lines.push(unknown(why)),
        }
    }
    lines
}

pub fn outages(cluster: &Cluster) -> Vec<String> {
    let topology = cluster.topology();
    let mut components = vec![Component::ApiServer];
    if kubeadm::has_stacked_etcd(cluster.config()) {
        components.push(Component::Etcd);
    }
    let mut outages: Vec<(Vec<&str>, String)> = Vec::new();
    for component in components {
        let outage = match outage::expected(&topology, &[component].into(), None) {
            Some(outage) => outage,
            None if topology.rests_on_stand_in() => {
                "none if the node can run a stand-in, which kubeturn plan checks".into()
            }
            None => continue,
        };
        match outages.last_mut() {
            Some((sections, same)) if *same == outage => sections.push(component.section()),
            _ => outages.push((vec![component.section()], outage)),
        }
    }
    let lines = outages.into_iter().map(|(sections, outage)| format!("on a change of {}: {outage}", list(sections)));
    lines.chain(cluster.floating_address.as_ref().err().map(|why| unknown(why))).collect()
}
