//! A workload's pod template as fields, each with a path. A container is found by its name, and any other list is one field.

use std::collections::BTreeSet;

use kubeturn_api::names;
use serde_json::Value;

use crate::document::tree::{self, Path, Tree};
use crate::{items, text};

const CONTAINERS: [&str; 2] = ["spec", "containers"];
/// The API server adds defaults inside these, so one that comes or goes is one field. So is a container.
const WHOLE: [&str; 6] = ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "httpGet", "grpc"];

/// It has no label [`names::CHANGE`]. A field that is not there is null.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    fields: Tree,
    /// The containers' names.
    order: Vec<String>,
}

impl Template {
    pub fn of(workload: &Value) -> Self {
        let mut fields = workload["spec"]["template"].as_object().cloned().unwrap_or_default();
        let containers = items(&workload["spec"]["template"]["spec"]["containers"]);
        let name = |container: &Value| text(&container["name"]).to_owned();
        let by_name: Tree = containers.iter().map(|container| (name(container), container.clone())).collect();
        tree::set(&mut fields, &CONTAINERS.map(String::from), Some(by_name.into()));
        tree::set(&mut fields, &["metadata", "labels", names::CHANGE].map(String::from), None);
        Self { fields, order: containers.iter().map(name).collect() }
    }

    /// As a workload has it. A container that was added comes last.
    pub fn to_value(&self) -> Value {
        let mut containers: Vec<_> = self.get(&CONTAINERS).as_object().into_iter().flatten().collect();
        containers.sort_by_key(|(name, _)| self.order.iter().position(|known| known == *name).unwrap_or(usize::MAX));
        let containers = containers.into_iter().map(|(_, container)| container.clone()).collect();
        let mut fields = self.fields.clone();
        tree::set(&mut fields, &CONTAINERS.map(String::from), Some(containers));
        fields.into()
    }

    pub fn get(&self, path: &[impl AsRef<str>]) -> &Value {
        tree::get(&self.fields, path).unwrap_or(&Value::Null)
    }

    pub fn set(&mut self, path: &[impl AsRef<str>], value: Value) {
        let path: Path = path.iter().map(|key| key.as_ref().to_owned()).collect();
        tree::set(&mut self.fields, &path, Some(value).filter(|value| !value.is_null()));
    }

    pub fn spec(&self) -> &Value {
        self.get(&["spec"])
    }

    pub fn differences(&self, other: &Self) -> Vec<Path> {
        let mut found = Vec::new();
        for key in ["metadata", "spec"] {
            compare([self.get(&[key]), other.get(&[key])], &mut vec![key.into()], &mut found);
        }
        found
    }

    /// Whether no two of its pods may share a node.
    pub fn keeps_pods_apart(&self) -> bool {
        let spec = self.spec();
        let required = &spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let containers = spec["containers"].as_object().into_iter().flat_map(Tree::values);
        let mut ports = containers.flat_map(|container| items(&container["ports"]));
        !items(required).is_empty() || spec["hostNetwork"] == true || ports.any(|port| !port["hostPort"].is_null())
    }
}

fn compare([a, b]: [&Value; 2], path: &mut Path, found: &mut Vec<Path>) {
    if a == b {
        return;
    }
    let is_whole = path.split_last().is_some_and(|(key, parent)| parent == CONTAINERS || WHOLE.contains(&key.as_str()));
    let has_fields = |side: &Value| side.is_object() || (side.is_null() && !is_whole);
    if !has_fields(a) || !has_fields(b) {
        return found.push(path.clone());
    }
    let keys: BTreeSet<_> = [a, b].into_iter().filter_map(Value::as_object).flat_map(Tree::keys).collect();
    for key in keys {
        path.push(key.clone());
        compare([&a[key], &b[key]], path, found);
        path.pop();
    }
}
