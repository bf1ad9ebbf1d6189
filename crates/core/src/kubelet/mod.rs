//! The kubelet's configuration: what the spec may say, what that means on a node, and what goes to `kubelet-config`.

pub mod admission;
pub mod disturbance;
pub mod files;
pub mod flags;
pub mod guards;
pub mod layers;
pub mod own_flags;
mod systemd;
pub mod unit;

use std::collections::BTreeSet;

use kubeturn_api::{Component, KubeletSpec, flag_name, locked};
use serde_json::{Map, Value};

use crate::document::tree;
use crate::files::Sources;

/// What makes a file a `KubeletConfiguration`.
const HEADER: [(&str, &str); 2] = [("apiVersion", "kubelet.config.k8s.io/v1beta1"), ("kind", "KubeletConfiguration")];

/// The fields as a file that the kubelet reads.
pub fn document(config: &Map<String, Value>) -> Value {
    let header = HEADER.into_iter().map(|(key, value)| (key.to_owned(), value.into()));
    Value::Object(header.chain(config.clone()).collect())
}

/// Checks a section and gives it one spelling. The error starts with the field.
pub(crate) fn freeze(mut spec: KubeletSpec, sources: &Sources) -> Result<KubeletSpec, String> {
    files::freeze(&mut spec, sources)?;
    spec.config = tree::tidy(spec.config, HEADER)?;
    if let Some((field, flag)) = locked::KUBELET_FIELDS.iter().find(|(field, _)| spec.config.contains_key(*field)) {
        return Err(format!("config.{field} {}", locked::refusal_of(Component::Kubelet, flag).unwrap_or_default()));
    }
    let removed: BTreeSet<_> = spec.remove_args.iter().map(|name| flag_name(name)).collect();
    spec.remove_args = removed.into_iter().collect();
    for name in &spec.remove_args {
        if let Some(why) = locked::refusal_of(Component::Kubelet, name) {
            return Err(format!("removeArgs: {name} {why}"));
        }
    }
    for arg in &mut spec.extra_args {
        arg.name = flag_name(&arg.name);
        if let Some(why) = locked::refusal_of(Component::Kubelet, &arg.name) {
            return Err(format!("extraArgs: {} {why}", arg.name));
        } else if !unit::is_plain_word(&format!("--{}={}", arg.name, arg.value)) {
            return Err(format!(
                "extraArgs: {} has a space, quote, backslash or control character, which systemd would not pass on \
                 as it is. Use its field in kubelet.config",
                arg.name
            ));
        }
    }
    Ok(spec)
}
