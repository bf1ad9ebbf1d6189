//! Describes a running cluster, from what its API shows.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use kubeturn_api::{Component, ServingCertificate, Settings};
use serde_json::{Value, json};

use super::entries::{self, Entries};
use super::grouping::{self, Compared};
use super::node::Node;
use super::refusals::{self, Source};
use super::{Export, Notes, Options, addons, control_plane, freeze, kubelet, kubelet_flags, left_out};
use crate::stock::{self, Stock};
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::view::View;
use kubeturn_core::certificates::names::canonical;
use kubeturn_core::document::tree::Tree;
use kubeturn_core::overrides::Matched;
use kubeturn_core::revision::SIZE_LIMIT;
use kubeturn_core::{encryption, files, items, kubeadm, overrides, text};

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// kubeadm's `ClusterConfiguration`.
    pub kubeadm: Value,
    /// The present `ClusterConfig`, or null.
    pub resource: Value,
    pub nodes: Vec<Node>,
    pub addons: BTreeMap<Addon, View>,
}

/// Adds to the present spec, if there is one, so that applying the result takes nothing away.
pub fn from_cluster(cluster: &Cluster, options: Options) -> Result<Export, String> {
    // The flag that `secretsEncryption` sets is no part of any other section.
    let own =
        encryption::foreign_in(&cluster.kubeadm).is_none().then(|| encryption::published(&cluster.kubeadm, false));
    let (config, mut notes) = (&kubeadm::apply(&cluster.kubeadm, own.as_slice()), Notes::default());
    let mut spec = Value::from(cluster.resource["spec"].as_object().cloned().unwrap_or_default());
    if options.kubelet_flags_to_config {
        let mut moved = kubelet_flags::convert(&mut spec);
        let layers = spec.get_mut("overrides").and_then(Value::as_array_mut).into_iter().flatten();
        moved.extend(layers.flat_map(kubelet_flags::convert));
        for key in moved {
            notes.add(format!("{key} leaves extraArgs, so applying may restart the kubelets that had it"));
        }
    }
    let present = freeze(&spec, config).map_err(|why| format!("the cluster's ClusterConfig is not valid: {why}"))?;

    let defaults = stock::kubelet::defaults(config);
    let mut compared = Vec::new();
    for node in &cluster.nodes {
        if node.is_linux() {
            let asked = Matched::of(&present.settings, &node.labels).resolve(&present.settings);
            compared.push((node, compare(node, config, &defaults, &asked, options, &mut notes)));
        } else {
            notes.add_for(&node.name, left_out("kubelet", "kubeturn changes only Linux nodes"));
        }
    }
    for (key, entry) in grouping::share(&mut compared) {
        entries::write(&mut spec, &key, &entry.value);
    }
    certificate_names(config, &present.settings, &mut spec);
    for (addon, view) in &cluster.addons {
        addons::describe(*addon, view, config, &mut spec, &mut notes);
    }
    let size = json!(freeze(&spec, config)?.settings).to_string().len();
    add_overrides(&compared, SIZE_LIMIT.saturating_sub(size), &mut spec, &mut notes);
    refusals::settle(&mut spec, config, Source::Cluster, &mut notes)?;
    Ok(Export::new(metadata(&cluster.resource), &spec, notes))
}

fn compare(
    node: &Node,
    config: &Value,
    defaults: &Tree,
    asked: &Settings,
    options: Options,
    notes: &mut Notes,
) -> Entries {
    let mut parts = vec![match &node.kubelet {
        Ok(running) => kubelet::compare(running, defaults, &asked.kubelet, options),
        Err(why) => (Entries::new(), vec![left_out("kubelet", &format!("it cannot be read: {why}"))]),
    }];
    let stock = stock_for(node, config);
    let runs = |component: &Component| *component != Component::Etcd || kubeadm::has_stacked_etcd(config);
    for component in Component::ALL.into_iter().filter(runs).filter(|_| node.is_control_plane()) {
        let (Some(stock), Some(mut pod)) = (&stock, node.pod(component)) else {
            notes.add_for(&node.name, left_out(component.section(), "its pod or the API server's cannot be found"));
            continue;
        };
        if pod.value(encryption::FLAG).is_some_and(|file| *file == *encryption::path(&kubeadm::pki(config))) {
            pod.set_flag(encryption::FLAG, &[]);
        }
        let folder = files::folder(component, &kubeadm::pki(config));
        let reads_files = pod.command_line().iter().any(|word| word.contains(&*folder.to_string_lossy()));
        if reads_files && !asked.files.contains_key(&component) {
            let why = "they came from a spec that is gone. Add them again first, or applying removes them";
            notes.add_for(&node.name, left_out(&pod.field("files"), why));
        }
        let section = asked.control_plane.get(&component).cloned().unwrap_or_default();
        parts.push(control_plane::compare(stock, &pod, &section));
    }
    let mut all = Entries::new();
    for (entries, remarks) in parts {
        all.extend(entries);
        for remark in remarks {
            notes.add_for(&node.name, remark);
        }
    }
    for entry in all.values_mut() {
        entry.is_local |= node.is_named_in(&entry.value);
    }
    all
}

fn stock_for<'a>(node: &'a Node, config: &'a Value) -> Option<Stock<'a>> {
    let server = node.pod(Component::ApiServer)?;
    let noted =
        &server.pod["metadata"]["annotations"]["kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint"];
    let flagged = || {
        Some(SocketAddr::new(
            server.value("advertise-address")?.parse().ok()?,
            server.value("secure-port")?.parse().ok()?,
        ))
    };
    // In the middle of an upgrade, kubeadm-config is ahead of some nodes.
    let (_, minor) = [&server.container()["image"], &config["kubernetesVersion"]]
        .into_iter()
        .find_map(|v| stock::version(text(v)))?;
    Some(Stock { config, node: &node.name, endpoint: text(noted).parse().ok().or_else(flagged)?, minor })
}

/// The API does not show certificates, so these are the names that kubeadm was given.
fn certificate_names(config: &Value, present: &Settings, spec: &mut Value) {
    for certificate in ServingCertificate::ALL {
        let component = certificate.component();
        let stored = &component.section().split('.').fold(config, |value, key| &value[key])[certificate.list()];
        let known =
            present.certificate_names.get(&certificate).map(|names| &names.add | &names.remove).unwrap_or_default();
        for name in items(stored).iter().filter(|name| !known.contains(&canonical(text(name)))) {
            entries::append(&mut entries::section(spec, component)[certificate.list()], [name.clone()]);
        }
    }
}

/// A group that finds no room keeps its settings all the same, since the spec then does not name them.
fn add_overrides(compared: &[Compared], mut room: usize, spec: &mut Value, notes: &mut Notes) {
    /// More than freezing adds to an override: its name, and longer names for its sections.
    const MARGIN: usize = 256;
    let all: Vec<_> = compared.iter().map(|(node, _)| *node).collect();
    for (members, layer) in grouping::groups(compared) {
        let has_place = items(&spec["overrides"]).len() < overrides::MOST;
        let size = |selector| json!([selector, layer]).to_string().len() + MARGIN;
        let why = match has_place.then(|| grouping::select(&members, &all)) {
            None => format!("a spec holds {} overrides", overrides::MOST),
            Some(None) => "no label tells them from other nodes".into(),
            Some(Some((_, selector))) if size(json!(selector)) > room => format!("a spec holds {SIZE_LIMIT} bytes"),
            Some(Some((name, selector))) => {
                room -= size(json!(selector));
                grouping::add_override(spec, &name, &selector, layer);
                continue;
            }
        };
        for node in members {
            notes.add_for(&node.name, left_out("the settings that only some nodes have", &why));
        }
    }
}

/// `kubectl apply` would remove the labels and annotations that it set earlier, and some of those steer a rollout.
fn metadata(resource: &Value) -> Value {
    let mut metadata = json!({});
    for kind in ["labels", "annotations"] {
        let mut own = resource["metadata"][kind].as_object().cloned().unwrap_or_default();
        own.remove("kubectl.kubernetes.io/last-applied-configuration");
        if !own.is_empty() {
            metadata[kind] = own.into();
        }
    }
    metadata
}
