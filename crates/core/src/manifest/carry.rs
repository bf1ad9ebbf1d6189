//! The files of a folder for kubeadm's `--patches`, which carry what its ConfigMaps cannot.
//!
//! They are applied to what a later kubeadm renders, so they name flags and list elements and never a position.

use std::collections::BTreeMap;

use kubeturn_api::{ComponentSpec, CoreDnsSpec, Patch, PatchType, Resources};
use serde_json::{Value, json};

use super::{Manifest, Slot, Step, merge_key};
use crate::items;

/// Sorts after a plain name or a number, so that the spec wins over patches that people keep in the same folder.
const MARK: &str = "_kubeturn";

pub fn is_own(name: &str) -> bool {
    !name.starts_with('.') && name.contains(MARK)
}

/// By file name.
pub type Files = BTreeMap<String, String>;

/// `shared` is what kubeadm renders from its ConfigMap, and `wanted` what it renders from the node's own settings.
pub fn static_pod(shared: &Manifest, wanted: &Manifest, spec: &ComponentSpec) -> Files {
    let mut wanted = wanted.clone();
    wanted.set_args(&spec.extra_args);
    let strategic = |patch| Patch { kind: PatchType::Strategic, patch };
    let (mut patches, mut dropped, mut added) = (Vec::new(), Vec::new(), Vec::new());
    for slot in shared.differences(&wanted) {
        let (old, new) = (shared.get(&slot), wanted.get(&slot));
        match &slot {
            Slot::Flag(_) => {
                dropped.extend(old.iter().flat_map(items).cloned());
                let append = |word| json!({"op": "add", "path": "/spec/containers/0/command/-", "value": word});
                added.extend(new.iter().flat_map(items).map(append));
            }
            // A new element would merge with the old one, so that goes first.
            Slot::Field(path) => {
                patches.extend(old.map(|_| strategic(nest(path, None))));
                patches.extend(new.map(|new| strategic(nest(path, Some(new)))));
            }
        }
    }
    if !dropped.is_empty() {
        let container = json!({"name": shared.component, "$deleteFromPrimitiveList/command": dropped});
        patches.push(strategic(json!({"spec": {"containers": [container]}})));
    }
    if !added.is_empty() {
        patches.push(Patch { kind: PatchType::Json, patch: added.into() });
    }
    files(shared.component.name(), &[&patches[..], &spec.patches].concat())
}

/// kubeadm keeps the number of replicas by itself.
pub fn core_dns(spec: &CoreDnsSpec) -> Files {
    let container = json!({"name": "coredns", "resources": spec.resources});
    let patch = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
    let patch = (spec.resources != Resources::default()).then_some(Patch { kind: PatchType::Strategic, patch });
    let patches: Vec<_> = patch.into_iter().chain(spec.patches.iter().cloned().map(core_dns_first)).collect();
    files("corednsdeployment", &patches)
}

/// kubeadm puts the containers that a strategic patch names first, and reads CoreDNS's version from the first.
fn core_dns_first(mut patch: Patch) -> Patch {
    if patch.kind == PatchType::Strategic
        && let Some(Value::Array(containers)) = patch.patch.pointer_mut("/spec/template/spec/containers")
    {
        let position = containers.iter().position(|container| container["name"] == "coredns");
        let main = position.map_or_else(|| json!({"name": "coredns"}), |position| containers.remove(position));
        containers.insert(0, main);
    }
    patch
}

/// kubeadm applies them in the order of their names.
fn files(target: &str, patches: &[Patch]) -> Files {
    let file = |(index, patch): (usize, &Patch)| {
        let kind = format!("{:?}", patch.kind).to_lowercase();
        (format!("{target}{MARK}{index:04}+{kind}.json"), format!("{:#}\n", patch.patch))
    };
    patches.iter().enumerate().map(file).collect()
}

/// A strategic patch that sets or deletes the value at `path`.
fn nest(path: &[Step], value: Option<Value>) -> Value {
    let Some((step, rest)) = path.split_first() else { return value.unwrap_or_default() };
    match (step, nest(rest, value)) {
        (Step::Key(key), inner) => json!({key: inner}),
        (Step::Item { list, id }, inner) => {
            let mut element = if inner.is_null() { json!({"$patch": "delete"}) } else { inner };
            element[merge_key(list).unwrap_or_default()] = id.clone();
            json!({list: [element]})
        }
    }
}
