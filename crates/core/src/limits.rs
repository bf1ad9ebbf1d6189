//! What a free-form value may hold: a patch, a `config`, a pod or a document of kubeadm's.
//!
//! Later steps list such a value field by field, each with its whole path, so its size in bytes does not bound their work.

use serde_json::Value;

/// For a revision. The ledger holds two, and their kubelet settings again, in one ConfigMap, and an order holds one, with
/// kubeadm's configuration twice, in a pod annotation of at most 256 KiB.
pub const SIZE_LIMIT: usize = 48 * 1024;
/// The ledger and orders wrap settings in further levels, and a JSON reader takes 128.
pub const DEPTH_LIMIT: usize = 32;
/// In bytes, for the keys that lead to one value. Kubernetes' longest key, an annotation's, has 317.
pub const PATH_LIMIT: usize = 1024;
/// Keys and elements of lists. A static pod with all the flags, variables and volumes that a section can name has fewer.
pub const ENTRY_LIMIT: usize = 2000;

/// The error follows the name of the field.
pub fn check_shape(value: &Value, most_entries: usize) -> Result<(), String> {
    check_nesting(value, 0, 0)?;
    check_entries(value, most_entries)
}

fn check_nesting(value: &Value, depth: usize, path: usize) -> Result<(), String> {
    match value {
        _ if depth > DEPTH_LIMIT => Err(format!("is nested more than {DEPTH_LIMIT} levels deep")),
        _ if path > PATH_LIMIT => Err(format!("has a path of keys that is longer than {PATH_LIMIT} bytes")),
        Value::Array(list) => list.iter().try_for_each(|item| check_nesting(item, depth + 1, path)),
        Value::Object(map) => map.iter().try_for_each(|(key, inner)| check_nesting(inner, depth + 1, path + key.len())),
        _ => Ok(()),
    }
}

pub fn check_entries(value: &Value, most: usize) -> Result<(), String> {
    if entries(value) > most { Err(format!("has more than {most} keys and list elements")) } else { Ok(()) }
}

fn entries(value: &Value) -> usize {
    match value {
        Value::Array(list) => list.len() + list.iter().map(entries).sum::<usize>(),
        Value::Object(map) => map.len() + map.values().map(entries).sum::<usize>(),
        _ => 0,
    }
}

/// No process can be given a NUL, and the others act on the terminal that shows a plan. Tabs and line breaks are text.
///
/// The error starts with the path inside the value, as in `.extraArgs[0].value`. It quotes no value.
pub fn check_characters(value: &Value) -> Result<(), String> {
    let check = |text: &str, place: &str| {
        let found = text.chars().find(|c| c.is_control() && !['\t', '\n', '\r'].contains(c));
        found.map_or(Ok(()), |c| Err(format!(" has the control character U+{:04X}{place}; remove it", u32::from(c))))
    };
    match value {
        Value::String(text) => check(text, ""),
        Value::Array(list) => list
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| check_characters(item).map_err(|why| format!("[{index}]{why}"))),
        Value::Object(fields) => fields.iter().try_for_each(|(key, inner)| {
            check(key, " in a key")?;
            check_characters(inner).map_err(|why| format!(".{key}{why}"))
        }),
        _ => Ok(()),
    }
}
