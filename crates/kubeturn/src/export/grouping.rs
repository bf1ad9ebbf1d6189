//! Sorts the nodes' entries into what all share and overrides for groups of like nodes.

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{Component, NodeSelector, Operator, Requirement};
use serde_json::{Value, json};

use super::entries::{self, Entries, Entry, Key};
use super::node::Node;
use kubeturn_core::{items, text};

pub(super) const HOSTNAME: &str = "kubernetes.io/hostname";

/// A node with its entries. A component that could not be read has none, so nothing of it counts as shared.
pub(super) type Compared<'a> = (&'a Node, Entries);

/// Takes what all nodes have out of each.
pub(super) fn share(nodes: &mut [Compared]) -> Entries {
    let is_common = |key: &Key, entry: &Entry| {
        let runs_it = |node: &Node| key.component() == Component::Kubelet || node.is_control_plane();
        !entry.is_local && nodes.iter().filter(|(node, _)| runs_it(node)).all(|(_, own)| own.get(key) == Some(entry))
    };
    // Whatever is shared, this node has.
    let witness = nodes.iter().find(|(node, _)| node.is_control_plane()).or(nodes.first());
    let mut common = witness.map(|(_, entries)| entries.clone()).unwrap_or_default();
    common.retain(|key, entry| is_common(key, entry));
    let mut shared = common.clone();
    shared.retain(|_, entry| entry.needs.as_ref().is_none_or(|needed| common.contains_key(needed)));
    for (_, entries) in nodes {
        entries.retain(|key, _| !shared.contains_key(key));
    }
    shared
}

/// The nodes that have the same entries, with those as the sections of an override. The largest group is first.
pub(super) fn groups<'a>(nodes: &[Compared<'a>]) -> Vec<(Vec<&'a Node>, Value)> {
    let mut groups = BTreeMap::new();
    for (node, entries) in nodes.iter().filter(|(_, entries)| !entries.is_empty()) {
        let layer = entries::layer(entries);
        groups.entry(layer.to_string()).or_insert((Vec::new(), layer)).0.push(*node);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|(members, _)| (std::cmp::Reverse(members.len()), members[0].name.clone()));
    groups
}

/// A selector that matches these nodes and no other, with a name for it. A label that they share also brings their
/// successors; for one node any label would be a guess.
pub(super) fn select(members: &[&Node], all: &[&Node]) -> Option<(String, NodeSelector)> {
    let names: BTreeSet<_> = members.iter().map(|node| &node.name).collect();
    let first = members.first()?;
    let label = |key: &String, value: &String| NodeSelector {
        match_labels: [(key.clone(), value.clone())].into(),
        ..NodeSelector::default()
    };
    let mut candidates = Vec::new();
    for (key, value) in first.labels.iter().filter(|(key, _)| members.len() > 1 || *key == HOSTNAME) {
        let name = if value.is_empty() { key.rsplit('/').next().unwrap_or(key) } else { value };
        candidates.push((name.to_owned(), label(key, value)));
    }
    // Nearly every node has the same system and processor, so these say least.
    candidates.sort_by_key(|(_, selector)| {
        selector.match_labels.keys().any(|key| key.ends_with("/os") || key.ends_with("/arch"))
    });
    let by_hostname = |operator, inside: bool| {
        let nodes = all.iter().filter(|node| names.contains(&node.name) == inside);
        let values = nodes.filter_map(|node| node.labels.get(HOSTNAME).cloned()).collect();
        let requirement = Requirement { key: HOSTNAME.into(), operator, values };
        NodeSelector { match_expressions: vec![requirement], ..NodeSelector::default() }
    };
    // Thousands of names would not fit into a spec.
    if members.len() > 20 && members.len() * 2 > all.len() && members.len() < all.len() {
        candidates.push(("most-nodes".into(), by_hostname(Operator::NotIn, false)));
    }
    candidates.push((format!("like-{}", first.name), by_hostname(Operator::In, true)));
    candidates
        .into_iter()
        .find(|(_, selector)| all.iter().all(|n| selector.matches(&n.labels) == names.contains(&n.name)))
}

/// Adds an override under a name that is valid and free.
pub(super) fn add_override(spec: &mut Value, name: &str, selector: &NodeSelector, mut layer: Value) {
    let stem: String = name.chars().filter(|c| c.is_ascii_alphanumeric() || "-._".contains(*c)).take(58).collect();
    let stem = Some(stem.trim_matches(['-', '.', '_'])).filter(|stem| !stem.is_empty()).unwrap_or("nodes");
    let taken: BTreeSet<_> = items(&spec["overrides"]).iter().map(|entry| text(&entry["name"]).to_owned()).collect();
    let numbered = (2..=taken.len() + 1).map(|number| format!("{stem}-{number}"));
    layer["name"] = json!([stem.to_owned()].into_iter().chain(numbered).find(|name| !taken.contains(name)));
    layer["nodeSelector"] = json!(selector);
    entries::append(&mut spec["overrides"], [layer]);
}
