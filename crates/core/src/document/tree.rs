//! A configuration as a tree of maps, whose leaves are scalars and whole lists.

use jiff::SignedDuration;
use serde_json::{Map, Value};

use super::quantity;
use crate::limits;

pub type Tree = Map<String, Value>;
/// A list of keys, since a key such as `memory.available` has dots of its own.
pub type Path = Vec<String>;

pub fn leaves(tree: &Tree) -> Vec<(Path, &Value)> {
    fn collect<'a>(tree: &'a Tree, path: &mut Path, found: &mut Vec<(Path, &'a Value)>) {
        for (key, value) in tree {
            path.push(key.clone());
            match value {
                Value::Object(inner) => collect(inner, path, found),
                leaf => found.push((path.clone(), leaf)),
            }
            path.pop();
        }
    }
    let mut found = Vec::new();
    collect(tree, &mut Vec::new(), &mut found);
    found
}

pub fn get<'a>(tree: &'a Tree, path: &[impl AsRef<str>]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(tree.get(first.as_ref())?, |value, key| value.get(key.as_ref()))
}

/// A map goes with its last key: an empty `evictionHard` would turn every threshold off.
pub fn set(tree: &mut Tree, path: &[String], value: Option<Value>) {
    match (path, value) {
        ([], _) => {}
        ([key], Some(value)) => drop(tree.insert(key.clone(), value)),
        ([key], None) => drop(tree.remove(key)),
        (_, None) if get(tree, path).is_none() => {}
        ([key, rest @ ..], value) => {
            let mut inner = if let Some(Value::Object(inner)) = tree.remove(key) { inner } else { Tree::new() };
            set(&mut inner, rest, value);
            set(tree, &path[..1], (!inner.is_empty()).then_some(inner.into()));
        }
    }
}

/// As the kubelet merges a drop-in.
pub fn merge(lower: &mut Tree, upper: &Tree) {
    for (key, value) in upper {
        match (value, lower.get_mut(key)) {
            (Value::Null, _) => drop(lower.remove(key)),
            (Value::Object(changes), Some(Value::Object(inner))) if !inner.is_empty() => {
                merge(inner, changes);
                if inner.is_empty() {
                    lower.remove(key);
                }
            }
            (Value::Object(changes), _) => {
                let mut inner = Tree::new();
                merge(&mut inner, changes);
                lower.extend((!inner.is_empty()).then(|| (key.clone(), inner.into())));
            }
            (leaf, _) => drop(lower.insert(key.clone(), leaf.clone())),
        }
    }
}

/// Whether `read` is `written` after a trip through Go, which respells durations and quantities, leaves zero values
/// out and adds defaults to the elements of a list.
pub fn same(written: &Value, read: Option<&Value>) -> bool {
    let duration = |text: &str| text.parse::<SignedDuration>().ok();
    match (written, read.unwrap_or(&Value::Null)) {
        (Value::Object(fields), read) => fields.iter().all(|(key, value)| same(value, read.get(key))),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, Some(b))),
        (Value::Array(list), Value::Null) => list.is_empty(),
        (zero, Value::Null) => zero.is_null() || *zero == false || *zero == "" || zero.as_f64() == Some(0.0),
        (Value::String(a), Value::String(b)) if duration(a).is_some() && duration(a) == duration(b) => true,
        (a, b) => a == b || quantity::of(a).is_some_and(|a| Some(a) == quantity::of(b)),
    }
}

/// Gives a spec's `config` one spelling. A file that is pasted whole has a `header`, which goes.
pub fn tidy(mut written: Tree, header: [(&str, &str); 2]) -> Result<Tree, String> {
    for (key, expected) in header {
        if written.remove(key).is_some_and(|value| value != expected) {
            return Err(format!("config.{key} can only be {expected}"));
        }
    }
    let written = Value::Object(written);
    limits::check_shape(&written, limits::ENTRY_LIMIT).map_err(|why| format!("config {why}"))?;
    limits::check_characters(&written).map_err(|why| format!("config{why}"))?;
    let mut config = Map::new();
    for (path, value) in written.as_object().into_iter().flat_map(leaves) {
        if value.is_null() {
            return Err(format!("config.{} has no value; leave a field out to keep what is there", path.join(".")));
        }
        set(&mut config, &path, Some(value.clone()));
    }
    Ok(config)
}
