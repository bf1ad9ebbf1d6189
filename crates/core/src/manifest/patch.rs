//! Applies the spec's patches. They go on the live manifest, not on a render, so they also win over hand edits.

use kubeturn_api::{Patch, PatchType};
use serde_json::{Map, Value};

use super::merge_key;
use crate::items;

const DIRECTIVE: &str = "$patch";

pub(super) fn apply(pod: &mut Value, patch: &Patch) -> Result<(), String> {
    match patch.kind {
        PatchType::Strategic => *pod = merge(pod, &patch.patch)?.unwrap_or_default(),
        PatchType::Merge => json_patch::merge(pod, &patch.patch),
        PatchType::Json => {
            let operations: json_patch::Patch =
                serde_json::from_value(patch.patch.clone()).map_err(|e| e.to_string())?;
            json_patch::patch(pod, &operations).map_err(|error| error.to_string())?;
        }
    }
    Ok(())
}

/// `None` deletes the value.
fn merge(target: &Value, patch: &Value) -> Result<Option<Value>, String> {
    let Value::Object(changes) = patch else { return Ok(Some(patch.clone()).filter(|value| !value.is_null())) };
    let mut fields = match changes.get(DIRECTIVE) {
        None => target.as_object().cloned().unwrap_or_default(),
        Some(directive) if directive == "replace" => Map::new(),
        Some(directive) if directive == "delete" => return Ok(None),
        Some(other) => return Err(format!("{DIRECTIVE} must be delete or replace, not {other}")),
    };
    for (key, change) in changes.iter().filter(|(key, _)| *key != DIRECTIVE) {
        if key.starts_with('$') {
            return Err(format!("the directive {key} is not supported; use a json patch"));
        }
        let old = fields.remove(key).unwrap_or_default();
        let new = match (merge_key(key), change) {
            (Some(id), Value::Array(changes)) => Some(merge_list(key, id, items(&old), changes)?.into()),
            _ => merge(&old, change)?,
        };
        fields.extend(new.map(|new| (key.clone(), new)));
    }
    Ok(Some(fields.into()))
}

fn merge_list(name: &str, id: &str, old: &[Value], changes: &[Value]) -> Result<Vec<Value>, String> {
    let replaces_list = |change: &Value| change[DIRECTIVE] == "replace" && change[id].is_null();
    let mut list = if changes.iter().any(replaces_list) { Vec::new() } else { old.to_vec() };
    for change in changes.iter().filter(|change| !replaces_list(change)) {
        if change[id].is_null() {
            return Err(format!("each element of {name} needs its {id}"));
        }
        match list.iter().position(|item| item[id] == change[id]) {
            Some(position) => {
                let merged = merge(&list[position], change)?;
                list.splice(position..=position, merged);
            }
            None => list.extend(merge(&Value::Null, change)?),
        }
    }
    Ok(list)
}
