//! Edits a kubeconfig, and leaves the rest of its text as it is.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::yaml;

/// The text in a field whose name ends in `-data`.
pub fn embedded(field: &Value) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(field.as_str()?).ok()?).ok()
}

pub fn edit_clusters(kubeconfig: &str, edit: impl Fn(&mut Value)) -> Result<String, yaml::Error> {
    if kubeconfig.is_empty() {
        return Ok(String::new());
    }
    let found = yaml::parse(kubeconfig)?;
    let mut wanted = found.clone();
    let entries = wanted.get_mut("clusters").and_then(Value::as_array_mut).into_iter().flatten();
    entries.filter_map(|entry| entry.get_mut("cluster")).filter(|cluster| cluster.is_object()).for_each(edit);
    if wanted == found { Ok(kubeconfig.into()) } else { yaml::rewrite(kubeconfig, &wanted) }
}
