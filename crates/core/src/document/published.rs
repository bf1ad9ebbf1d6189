//! What kubeturn has written to `kubelet-config`, and how to take it back: there, and in any `config.yaml` that
//! kubeadm has since made from it.

use kubeturn_api::PublishedField;
use serde_json::{Value, json};

use super::tree::{self, Tree};

/// What a kubelet uses while its main file has no `evictionHard`.
pub fn default_eviction() -> Value {
    json!({
        "memory.available": "100Mi",
        "nodefs.available": "10%",
        "nodefs.inodesFree": "5%",
        "imagefs.available": "15%",
        "imagefs.inodesFree": "5%",
    })
}

/// `config` without kubeturn's values. A node that knows what it had `before` gets that back, and any other gets the
/// cluster's original. A value that kubeturn never published is someone else's, and stays.
pub fn withdraw(config: &Tree, published: &[PublishedField], before: Option<&Tree>) -> Tree {
    let mut config = config.clone();
    for field in published {
        if field.values.iter().any(|value| tree::same(value, tree::get(&config, &field.path))) {
            let original = before.map_or(field.original.as_ref(), |before| tree::get(before, &field.path));
            tree::set(&mut config, &field.path, original.cloned());
        }
    }
    config
}

/// What to write over `found`. In a main file, part of `evictionHard` would erase the other thresholds.
fn edits(found: &Tree, config: &Tree) -> Tree {
    let mut edits = Tree::new();
    if config.contains_key("evictionHard") && !found.contains_key("evictionHard") {
        edits.insert("evictionHard".into(), default_eviction());
    }
    tree::merge(&mut edits, config);
    edits
}

/// Adds `config` to the record, which must be stored before the ConfigMap is written.
pub fn record(published: &mut Vec<PublishedField>, stored: &Tree, config: &Tree) {
    let found = withdraw(stored, published, None);
    for (path, value) in tree::leaves(&edits(&found, config)) {
        match published.iter_mut().find(|field| field.path == path) {
            Some(field) if field.values.contains(value) => {}
            Some(field) => field.values.push(value.clone()),
            None => {
                let original = tree::get(&found, &path).cloned();
                published.push(PublishedField { path, original, values: vec![value.clone()] });
            }
        }
    }
}

/// What the ConfigMap should hold.
pub fn wanted(published: &[PublishedField], stored: &Tree, config: &Tree) -> Tree {
    let mut wanted = withdraw(stored, published, None);
    let edits = edits(&wanted, config);
    tree::merge(&mut wanted, &edits);
    wanted
}

/// Forgets all but `config`, once no node can hold anything earlier.
pub fn forget(published: &mut Vec<PublishedField>, stored: &Tree, config: &Tree) {
    let edits = edits(&withdraw(stored, published, None), config);
    published.retain_mut(|field| {
        field.values.retain(|value| tree::get(&edits, &field.path).is_some_and(|kept| tree::same(value, Some(kept))));
        !field.values.is_empty()
    });
}
