//! Reads the kubelet's flags, and moves them into its configuration.

use std::collections::BTreeSet;

use kubeturn_api::{Component, flag_name};
use serde_json::Value;

use super::entries::{self, Key};
use kubeturn_core::document::tree;
use kubeturn_core::kubelet::flags::{self, Flag};
use kubeturn_core::{is_flag, items, text};

/// They may hold a password.
pub(super) const PRIVATE: [&str; 2] = ["manifest-url-header", "storage-driver-password"];

/// The words after the program, as `{name, value}`.
pub(super) fn parse(command_line: &[String]) -> Value {
    let mut words = command_line.iter().skip(1).peekable();
    let mut args = Vec::new();
    while let Some(word) = words.next() {
        let (name, value) = word
            .split_once('=')
            .unwrap_or_else(|| (word, words.next_if(|next| !is_flag(next)).map_or("true", String::as_str)));
        args.push(serde_json::json!({"name": flag_name(name), "value": value}));
    }
    args.into()
}

/// One flag that does what all of these values do together.
pub(super) fn combined(name: &str, values: &[String]) -> Flag {
    let value = match flags::separator(name) {
        Some(separator) => values.join(separator),
        None => values.last().cloned().unwrap_or_default(),
    };
    Flag { name: name.into(), value, origin: String::new() }
}

pub(super) fn has_field(name: &str) -> bool {
    flags::field(name).is_some() && !PRIVATE.contains(&name)
}

/// Moves a spec's or an override's flags into its `kubelet.config`, and returns those that moved.
pub(super) fn convert(layer: &mut Value) -> Vec<Key> {
    let args = layer["kubelet"]["extraArgs"].clone();
    let mut names: BTreeSet<_> = items(&args).iter().map(|arg| flag_name(text(&arg["name"]))).collect();
    names.retain(|name| has_field(name));
    let Some(Value::Object(kubelet)) = layer.get_mut("kubelet").filter(|_| !names.is_empty()) else {
        return Vec::new();
    };
    let mut config = kubelet.get("config").and_then(Value::as_object).cloned().unwrap_or_default();
    for name in &names {
        combined(name, &entries::values_of(&args, name)).apply(&mut config);
    }
    let mut tidy = tree::Tree::new();
    tree::merge(&mut tidy, &config);
    let rest = items(&args).iter().filter(|arg| !names.contains(&flag_name(text(&arg["name"])))).cloned();
    kubelet.extend([("config".into(), tidy.into()), ("extraArgs".into(), rest.collect())]);
    kubelet.retain(|_, value| value.as_array().is_none_or(|list| !list.is_empty()));
    names.into_iter().map(|name| Key::Flag(Component::Kubelet, name)).collect()
}
