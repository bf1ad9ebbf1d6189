//! Applies the spec's patches. They go on the live manifest, not on a render, so they also win over hand edits.

use json_patch::PatchOperation;
use kubeturn_api::{Patch, PatchType};
use serde_json::{Map, Value};

use super::{Manifest, merge_key};
use crate::limits::{ENTRY_LIMIT, check_shape};

const DIRECTIVE: &str = "$patch";
/// In bytes, for all of a component's JSON patches. A copy of a value into itself doubles it.
const COPY_LIMIT: usize = 48 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatchError {
    /// It may fit another node's manifest.
    #[error("{0}")]
    Misfit(String),
    #[error("{0}")]
    TooLarge(String),
}

impl From<PatchError> for String {
    fn from(error: PatchError) -> Self {
        error.to_string()
    }
}

pub(super) fn apply_all(mut manifest: Manifest, patches: &[Patch]) -> Result<Manifest, PatchError> {
    let mut copied = 0;
    for (index, patch) in patches.iter().enumerate() {
        let field = manifest.field(&format!("patches[{index}]"));
        manifest = apply(manifest, patch, &mut copied).map_err(|error| match error {
            PatchError::Misfit(why) => PatchError::Misfit(format!("{field}: {why}")),
            PatchError::TooLarge(why) => PatchError::TooLarge(format!("{field}: {why}")),
        })?;
    }
    Ok(manifest)
}

fn apply(Manifest { component, pod }: Manifest, patch: &Patch, copied: &mut usize) -> Result<Manifest, PatchError> {
    Manifest::new(component, patched(pod, patch, copied)?).map_err(PatchError::Misfit)
}

/// For a pod, or an object with one inside. `copied` counts the bytes that a list of patches has copied so far.
pub(crate) fn patched(mut pod: Value, patch: &Patch, copied: &mut usize) -> Result<Value, PatchError> {
    match patch.kind {
        PatchType::Strategic => pod = merge(pod, &patch.patch).map_err(PatchError::Misfit)?.unwrap_or_default(),
        PatchType::Merge => json_patch::merge(&mut pod, &patch.patch),
        PatchType::Json => operate(&mut pod, &patch.patch, copied)?,
    }
    check_shape(&pod, ENTRY_LIMIT).map_err(|why| PatchError::TooLarge(format!("the patched pod {why}")))?;
    Ok(pod)
}

/// One operation at a time, so that each copy is measured before it is made.
fn operate(pod: &mut Value, patch: &Value, copied: &mut usize) -> Result<(), PatchError> {
    let operations: Vec<PatchOperation> =
        serde_json::from_value(patch.clone()).map_err(|error| PatchError::Misfit(error.to_string()))?;
    for (index, operation) in operations.into_iter().enumerate() {
        let from = match &operation {
            PatchOperation::Copy(copy) => pod.pointer(copy.from.as_str()),
            PatchOperation::Move(shift) => pod.pointer(shift.from.as_str()),
            _ => None,
        };
        if let Some(value) = from {
            let too_large = |why| PatchError::TooLarge(format!("operation {index} {why}"));
            check_shape(value, ENTRY_LIMIT).map_err(|why| too_large(format!("takes a value that {why}")))?;
            *copied += value.to_string().len();
            if *copied > COPY_LIMIT {
                return Err(too_large(format!("brings what the patches copy and move to over {COPY_LIMIT} bytes")));
            }
        }
        json_patch::patch(pod, &[operation]).map_err(|mut error| {
            error.operation = index;
            PatchError::Misfit(error.to_string())
        })?;
    }
    Ok(())
}

/// `None` deletes the value.
fn merge(target: Value, patch: &Value) -> Result<Option<Value>, String> {
    let Value::Object(changes) = patch else { return Ok(Some(patch.clone()).filter(|value| !value.is_null())) };
    let mut fields = match (changes.get(DIRECTIVE), target) {
        (None, Value::Object(fields)) => fields,
        (None, _) => Map::new(),
        (Some(directive), _) if directive == "replace" => Map::new(),
        (Some(directive), _) if directive == "delete" => return Ok(None),
        (Some(other), _) => return Err(format!("{DIRECTIVE} must be delete or replace, not {other}")),
    };
    for (key, change) in changes.iter().filter(|(key, _)| *key != DIRECTIVE) {
        if key.starts_with('$') {
            return Err(format!("the directive {key} is not supported; use a json patch"));
        }
        let old = fields.remove(key).unwrap_or_default();
        let new = match (merge_key(key), change) {
            (Some(id), Value::Array(changes)) => Some(merge_list(key, id, old, changes)?.into()),
            _ => merge(old, change)?,
        };
        fields.extend(new.map(|new| (key.clone(), new)));
    }
    Ok(Some(fields.into()))
}

fn merge_list(name: &str, id: &str, old: Value, changes: &[Value]) -> Result<Vec<Value>, String> {
    let replaces_list = |change: &Value| change[DIRECTIVE] == "replace" && change[id].is_null();
    let mut list = match old {
        Value::Array(list) if !changes.iter().any(replaces_list) => list,
        _ => Vec::new(),
    };
    for change in changes.iter().filter(|change| !replaces_list(change)) {
        let wanted = &change[id];
        if wanted.is_null() {
            return Err(format!("each element of {name} needs its {id}"));
        }
        match list.iter().position(|item| item[id] == *wanted) {
            Some(position) => {
                let merged = merge(list[position].take(), change)?;
                list.splice(position..=position, merged);
            }
            None => list.extend(merge(Value::Null, change)?),
        }
    }
    Ok(list)
}
