//! Every decision that kubeturn makes, as functions of plain values: no client, clock or files.
//!
//! [`rollout`] picks the controller's next effect. [`manifest`] works out a node's new static pods and
//! [`guards`] judges them. [`kubeadm`] edits kubeadm's stored configuration.

pub mod addons;
pub mod bypass;
pub mod certificates;
pub mod comparison;
pub mod credential;
pub mod diagnosis;
pub mod diffs;
pub mod document;
pub mod drain;
pub mod drift;
pub mod encryption;
pub mod external_etcd;
pub mod fields;
pub mod file_checks;
pub mod files;
pub mod guards;
pub mod hardening;
pub mod kubeadm;
pub mod kubelet;
pub mod labels;
pub mod limits;
pub mod manifest;
pub mod order_log;
pub mod overrides;
pub mod proofs;
pub mod redact;
pub mod registries;
pub mod reload;
pub mod revision;
pub mod rollout;
pub mod rotation;
pub mod salt;
pub mod serving_requests;
pub mod stand_in;
pub mod status;
pub mod stored;
pub mod surroundings;
pub mod upgrade;
pub mod url;
pub mod variables;
pub mod warnings;
pub mod yaml;

/// Joins things for a message.
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The same for the first few, so that a message does not grow with the cluster.
pub fn list_first<T: ToString>(most: usize, items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = list(items.by_ref().take(most));
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Whether a word of a command line starts a flag. A negative number is the value of the flag before it.
pub fn is_flag(word: &str) -> bool {
    match word.as_bytes() {
        [b'-', b'-', first, ..] => first.is_ascii_alphanumeric(),
        [b'-', first, ..] => first.is_ascii_alphabetic(),
        _ => false,
    }
}

/// The elements of a JSON list, or none if the value is not one.
pub fn items(value: &serde_json::Value) -> &[serde_json::Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string, or the empty one if the value is not a string.
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
