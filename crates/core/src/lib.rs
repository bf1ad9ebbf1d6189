//! Every decision that kubeturn makes, as functions of plain values: no client, clock or files.
//!
//! [`rollout`] picks the controller's next effect. [`manifest`] works out a node's new static pods and
//! [`guards`] judges them. [`kubeadm`] edits kubeadm's stored configuration.

pub mod addons;
pub mod certificates;
pub mod diagnosis;
pub mod drain;
pub mod fields;
pub mod files;
pub mod guards;
pub mod kubeadm;
pub mod kubelet;
pub mod manifest;
pub mod overrides;
pub mod redact;
pub mod revision;
pub mod rollout;
pub mod status;
pub mod stored;
pub mod yaml;

/// Joins things for a message.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The elements of a JSON list, or none if the value is not one.
pub fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string, or the empty one if the value is not a string.
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
