//! How kube-proxy and CoreDNS differ from what kubeadm installs.

use serde_json::{Value, json};

use super::{Notes, addon_pods, freeze, is_zero, left_out};
use kubeturn_core::addons::view::View;
use kubeturn_core::addons::{Addon, corefile};
use kubeturn_core::document::tree::{self, Tree};
use kubeturn_core::{items, text};

/// Zero is a setting for these fields of kube-proxy, and means the default for all others.
const NULLABLE: [&str; 8] = [
    "featureGates",
    "localhostNodePorts",
    "masqueradeBit",
    "maxPerCore",
    "min",
    "oomScoreAdj",
    "tcpCloseWaitTimeout",
    "tcpEstablishedTimeout",
];

pub(super) fn describe(addon: Addon, view: &View, config: &Value, spec: &mut Value, notes: &mut Notes) {
    let live = match view.document(addon) {
        Ok(live) => live,
        Err(why) => return notes.add(left_out(addon.section(), &why)),
    };
    let mut section = spec[addon.section()].as_object().cloned().unwrap_or_default();
    match addon {
        Addon::KubeProxy => kube_proxy(view, &live, config, &mut section, notes),
        Addon::CoreDns => core_dns(view, &live, config, &mut section, notes),
    }
    addon_pods::describe(addon, view, config, &mut section, notes);
    if !section.is_empty() {
        spec[addon.section()] = section.into();
    }
}

/// The clients other than kubeadm and kubeturn that have written this part of the workload.
fn writers<'a>(view: &'a View, part: &'a str) -> impl Iterator<Item = &'a str> {
    let entries = items(&view.workload["metadata"]["managedFields"]).iter();
    let managers =
        entries.filter(|entry| entry["fieldsV1"].pointer(part).is_some()).map(|entry| text(&entry["manager"]));
    managers.filter(|manager| !["kubeadm", "kubeturn"].contains(manager))
}

/// The fields of a `KubeProxyConfiguration` that kubeadm would not write by itself.
pub(super) fn kube_proxy_settings(document: &Tree, config: &Value) -> Tree {
    let mut settings = Tree::new();
    for (path, value) in tree::leaves(document) {
        let is_stock = match path.join(".").as_str() {
            "apiVersion" | "kind" => true,
            "bindAddress" if value == "0.0.0.0" || value == "::" => true,
            "clientConnection.kubeconfig" if value == "/var/lib/kube-proxy/kubeconfig.conf" => true,
            "logging.options.json.infoBufferSize" | "logging.options.text.infoBufferSize" if value == "0" => true,
            "clusterCIDR" if *value == config["networking"]["podSubnet"] => true,
            _ => value.is_null() || (is_zero(value) && !path.iter().any(|key| NULLABLE.contains(&key.as_str()))),
        };
        if !is_stock {
            tree::set(&mut settings, &path, Some(value.clone()));
        }
    }
    settings
}

pub(super) fn drop_hostname(settings: &mut Tree, notes: &mut Notes) {
    if settings.remove("hostnameOverride").is_some() {
        notes.add(left_out("kubeProxy.config.hostnameOverride", "each pod's flag sets it"));
    }
}

fn kube_proxy(view: &View, live: &Tree, config: &Value, section: &mut Tree, notes: &mut Notes) {
    let mut asked = section.get("config").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut settings = kube_proxy_settings(live, config);
    drop_hostname(&mut settings, notes);
    for (path, wanted) in tree::leaves(&asked) {
        let stored = tree::get(live, &path).filter(|stored| !stored.is_null() && !tree::same(wanted, Some(stored)));
        tree::set(&mut settings, &path, stored.cloned());
    }
    if settings.is_empty() {
        return;
    } else if view.is_hand_edited() {
        let why = "its ConfigMap was edited by hand and may not be what runs, so naming a field restarts kube-proxy";
        return notes.add(left_out(&format!("kubeProxy.config {}", Value::from(settings)), why));
    }
    tree::merge(&mut asked, &settings);
    section.insert("config".into(), asked.into());
}

fn core_dns(view: &View, live: &Tree, config: &Value, section: &mut Tree, notes: &mut Notes) {
    let stored = live.get("corefile").map(text).unwrap_or_default();
    let domain = config["networking"]["dnsDomain"].as_str().unwrap_or("cluster.local");
    let is_edited = |key: &&str| section.get(*key).is_some_and(|list| !items(list).is_empty());
    let has_edits = ["upstreams", "stubZones", "hosts"].iter().any(is_edited);
    let base = if has_edits { corefile::withdraw(stored) } else { stored.into() };
    if section.contains_key("corefile") || !is_stock_corefile(&base, domain) {
        let mut with_it = section.clone();
        with_it.insert("corefile".into(), base.into());
        match freeze(&json!({"coreDNS": with_it}), config) {
            Ok(_) => *section = with_it,
            Err(why) => notes.add(left_out("coreDNS.corefile", &why)),
        }
    }

    let replicas = live.get("replicas").and_then(Value::as_u64).unwrap_or(2);
    let scaler = writers(view, "/f:spec/f:replicas").find(|manager| !manager.starts_with("kubectl"));
    match scaler {
        _ if replicas == 2 && !section.contains_key("replicas") => {}
        Some(scaler) => notes.add(left_out("coreDNS.replicas", &format!("{scaler} sets it"))),
        None if (1..=1000).contains(&replicas) => drop(section.insert("replicas".into(), replicas.into())),
        None => notes.add(left_out("coreDNS.replicas", &format!("a spec cannot ask for {replicas}"))),
    }

    let stock = json!({"resources": {"limits": {"memory": "170Mi"}, "requests": {"cpu": "100m", "memory": "70Mi"}}});
    let stock = stock.as_object().cloned().unwrap_or_default();
    for (path, value) in tree::leaves(live).into_iter().filter(|(path, _)| path[0] == "resources" && path.len() == 3) {
        if !tree::same(value, tree::get(section, &path).or(tree::get(&stock, &path))) {
            tree::set(section, &path, Some(value.clone()));
        }
    }
    for (path, _) in tree::leaves(&stock).into_iter().filter(|(path, _)| tree::get(live, path).is_none()) {
        let why = "kubeadm's default was deleted, which a spec cannot say";
        notes.add(left_out(&format!("coreDNS.{}", path.join(".")), why));
    }
}

fn is_stock_corefile(corefile: &str, domain: &str) -> bool {
    let words = corefile.split_whitespace().collect::<Vec<_>>().join(" ");
    let stock = |cache: &str| {
        format!(
            ".:53 {{ errors health {{ lameduck 5s }} ready kubernetes {domain} in-addr.arpa ip6.arpa {{ pods insecure \
             fallthrough in-addr.arpa ip6.arpa ttl 30 }} prometheus :9153 forward . /etc/resolv.conf {{ max_concurrent \
             1000 }} cache 30 {cache}loop reload loadbalance }}"
        )
    };
    words == stock("") || words == stock(&format!("{{ disable success {domain} disable denial {domain} }} "))
}
