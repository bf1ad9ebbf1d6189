//! Judges what the next phase of a rotation would break, from the API's objects.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kubeturn_api::Credential;
use serde_json::Value;

use super::{bundle, endpoint};
use crate::{items, list_first, text};

const MOST_NAMED: usize = 10;
const MIRROR: &str = "kubernetes.io/config.mirror";

pub fn name(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

/// `None` if there is nothing to name.
pub fn concern(what: &str, names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| format!("{what}: {}", list_first(MOST_NAMED, names)))
}

/// A static pod has no service account, and kubeturn's pods read theirs again.
pub fn is_older(pod: &Value, since: Timestamp) -> bool {
    let metadata = &pod["metadata"];
    metadata["annotations"][MIRROR].is_null()
        && metadata["labels"]["app.kubernetes.io/name"] != "kubeturn"
        && metadata["deletionTimestamp"].is_null()
        && text(&metadata["creationTimestamp"]).parse().is_ok_and(|created: Timestamp| created < since)
}

/// Whether a legacy token Secret has a token from another key than this.
pub fn has_other_token(secret: &Value, key: &Credential) -> bool {
    let token = BASE64_STANDARD.decode(text(&secret["data"]["token"])).unwrap_or_default();
    !token.is_empty() && bundle::signer_of(&String::from_utf8_lossy(&token)) != Some(bundle::token_key_id(key))
}

fn names_host(words: &str, endpoint: &str) -> bool {
    let host = endpoint::host(endpoint);
    let parts = words.split(['=', '/', ',', ' ', '\n', '"']);
    parts.filter(|part| !part.is_empty()).any(|part| endpoint::host(part) == host)
}

/// As Cilium's agents and kube-vip do. kubeadm's own pods name only their node, which an endpoint can be.
pub fn pod_names(pod: &Value, endpoint: &str) -> bool {
    let names_it = |container: &Value| {
        let values = items(&container["env"]).iter().map(|variable| &variable["value"]);
        let mut words = values.chain(items(&container["command"])).chain(items(&container["args"]));
        words.any(|word| names_host(text(word), endpoint))
    };
    let labels = &pod["metadata"]["labels"];
    labels["tier"] != "control-plane"
        && labels["app.kubernetes.io/name"] != "kubeturn"
        && items(&pod["spec"]["containers"]).iter().any(names_it)
}

pub fn config_map_names(config_map: &Value, endpoint: &str) -> bool {
    config_map["data"].as_object().into_iter().flatten().any(|(_, value)| names_host(text(value), endpoint))
}
