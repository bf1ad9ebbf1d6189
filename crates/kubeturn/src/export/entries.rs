//! The smallest settings that nodes can share or differ in, and their place in a spec.

use std::collections::BTreeMap;
use std::fmt;

use kubeturn_api::{Component, flag_name};
use serde_json::{Value, json};

use kubeturn_core::document::tree::{self, Path, Tree};
use kubeturn_core::{credential, items, text};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    /// Its value is the list of the flag's values. An empty one gives the flag back to kubeadm.
    Flag(Component, String),
    Variable(Component, String),
    Volume(Component, String),
    Patch(Component, &'static str),
    /// A leaf of the kubelet's configuration.
    Field(Path),
}

impl Key {
    pub fn component(&self) -> Component {
        match self {
            Self::Flag(owner, _) | Self::Variable(owner, _) | Self::Volume(owner, _) | Self::Patch(owner, _) => *owner,
            Self::Field(_) => Component::Kubelet,
        }
    }

    pub fn has_credential(&self, value: &Value) -> bool {
        credential::is_in_value(&self.to_string(), value)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let section = self.component().section();
        match self {
            Self::Flag(_, name) => write!(f, "{section}.{name}"),
            Self::Variable(_, name) => write!(f, "{section}.extraEnvs[{name}]"),
            Self::Volume(_, name) => write!(f, "{section}.extraVolumes[{name}]"),
            Self::Patch(..) => write!(f, "{section}.patches"),
            Self::Field(path) => write!(f, "{section}.config.{}", path.join(".")),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    pub value: Value,
    /// It stays out of the main sections, which kubeadm's ConfigMaps carry to new nodes without overrides and patches.
    pub is_local: bool,
    /// A volume that it needs beside it.
    pub needs: Option<Key>,
}

impl Entry {
    pub fn new(value: Value) -> Self {
        Self { value, is_local: false, needs: None }
    }
}

pub(super) type Entries = BTreeMap<Key, Entry>;

/// A component's section of a spec or an override, which is made if it is missing.
pub(super) fn section(layer: &mut Value, component: Component) -> &mut Value {
    component.section().split('.').fold(layer, |value, key| &mut value[key])
}

pub(super) fn append(list: &mut Value, more: impl IntoIterator<Item = Value>) {
    match list {
        Value::Array(list) => list.extend(more),
        _ => *list = more.into_iter().collect(),
    }
}

pub(super) fn write(layer: &mut Value, key: &Key, value: &Value) {
    let section = section(layer, key.component());
    match key {
        Key::Flag(_, name) if items(value).is_empty() => append(&mut section["removeArgs"], [json!(name)]),
        Key::Flag(_, name) => {
            append(&mut section["extraArgs"], items(value).iter().map(|value| json!({"name": name, "value": value})));
        }
        Key::Variable(..) => append(&mut section["extraEnvs"], [value.clone()]),
        Key::Volume(..) => append(&mut section["extraVolumes"], [value.clone()]),
        Key::Patch(..) => append(&mut section["patches"], [json!({"patch": value})]),
        Key::Field(path) => {
            let mut config = if let Value::Object(config) = section["config"].take() { config } else { Tree::new() };
            tree::set(&mut config, path, Some(value.clone()));
            section["config"] = config.into();
        }
    }
}

pub(super) fn layer<'a>(entries: impl IntoIterator<Item = (&'a Key, &'a Entry)>) -> Value {
    let mut layer = json!({});
    for (key, entry) in entries {
        write(&mut layer, key, &entry.value);
    }
    layer
}

/// The values that a list of `{name, value}` has for a flag.
pub(super) fn values_of(args: &Value, name: &str) -> Vec<String> {
    let named = items(args).iter().filter(|arg| flag_name(text(&arg["name"])) == name);
    named.map(|arg| text(&arg["value"]).into()).collect()
}

pub(super) fn contradiction(key: &Key) -> String {
    format!("{key} does not run as the spec says; an override keeps what runs")
}
