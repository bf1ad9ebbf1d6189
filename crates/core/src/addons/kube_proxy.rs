//! What kube-proxy may be told.

use std::net::SocketAddr;

use kubeturn_api::{Guard, KubeProxySpec};
use serde_json::{Value, json};

use super::template::Template;
use crate::document::tree::{self, Tree};
use crate::guards::Finding;
use crate::{diagnosis, items, yaml};

const HEADER: [(&str, &str); 2] =
    [("apiVersion", "kubeproxy.config.k8s.io/v1alpha1"), ("kind", "KubeProxyConfiguration")];

/// The error starts with the field.
pub(crate) fn freeze(spec: KubeProxySpec) -> Result<KubeProxySpec, String> {
    let config = tree::tidy(spec.config, HEADER)?;
    if config.contains_key("hostnameOverride") {
        return Err("config.hostnameOverride cannot change: each pod's flag sets it, and would win".into());
    }
    Ok(KubeProxySpec { config, ..spec })
}

/// kube-proxy clears another mode's rules only when it goes to or from nftables.
pub fn stale_rules(before: &Tree, after: &Tree) -> Option<Finding> {
    let [old, new] = [before, after]
        .map(|config| config.get("mode").and_then(Value::as_str).filter(|mode| !mode.is_empty()).unwrap_or("iptables"));
    matches!((old, new), ("iptables", "ipvs") | ("ipvs", "iptables")).then(|| Finding {
        guard: Some(Guard::StaleRules),
        field: "kubeProxy.config.mode".into(),
        problem: format!(
            "goes from {old} to {new}, which leaves the old rules in force beside the new. Go to nftables first, which \
             clears them"
        ),
    })
}

/// A DaemonSet takes its pods off the nodes that no longer fit all at once, whatever its update strategy. So this cannot
/// be tried on one node. Nothing is lost by a template that is no narrower than one of the `earlier`.
pub fn narrower_placement(earlier: [&Template; 2], after: &Template) -> Option<Finding> {
    let [field, other] = earlier.map(|before| narrowed_by(before.spec(), after.spec()));
    other?;
    Some(Finding {
        guard: Some(Guard::Placement),
        field: "kubeProxy.patches".into(),
        problem: format!(
            "may leave nodes without kube-proxy, through its {}. Services stop working on those. Check that every node \
             which needs it still fits",
            field?
        ),
    })
}

/// The field of a pod's spec that may keep it from a node where it ran before.
fn narrowed_by(before: &Value, after: &Value) -> Option<&'static str> {
    let mut selector = after["nodeSelector"].as_object().into_iter().flatten();
    if selector.any(|(key, value)| before["nodeSelector"][key] != *value) {
        return Some("nodeSelector");
    }
    for kind in ["nodeAffinity", "podAffinity", "podAntiAffinity"] {
        let [old, new] =
            [before, after].map(|spec| &spec["affinity"][kind]["requiredDuringSchedulingIgnoredDuringExecution"]);
        if !new.is_null() && new != old {
            return Some(kind);
        }
    }
    if !after["nodeName"].is_null() && after["nodeName"] != before["nodeName"] {
        return Some("nodeName");
    }
    let kept = items(&after["tolerations"]);
    let tolerates_all = kept.contains(&json!({"operator": "Exists"}));
    (!tolerates_all && items(&before["tolerations"]).iter().any(|old| !kept.contains(old))).then_some("tolerations")
}

/// kube-proxy only logs a field that it does not know. kubeadm stores every field, so `found` has the right names.
/// `words` are the canary's log, or else the configuration as it has understood it. Returns the field and its fault.
pub fn misspelling(words: &str, spec: &KubeProxySpec, found: &Tree) -> Option<(String, String)> {
    let dotted = |tree| tree::leaves(tree).into_iter().map(|(path, _)| path.join(".")).collect::<Vec<_>>();
    let named = dotted(&spec.config);
    let is_named = |path: &String| named.iter().any(|leaf| leaf == path || leaf.starts_with(&format!("{path}.")));
    let path = match yaml::parse(words) {
        Ok(Value::Object(understood)) if understood.get("kind").is_some_and(|kind| kind == HEADER[1].1) => {
            // It leaves out a few fields while they are zero.
            let mut set = tree::leaves(&spec.config).into_iter().filter(|(_, value)| !tree::same(value, None));
            set.find(|(path, _)| tree::get(&understood, path).is_none())?.0.join(".")
        }
        _ => diagnosis::unknown_fields(words).into_iter().find(is_named)?,
    };
    let known = dotted(found);
    let meant =
        diagnosis::nearest(&path, known.iter().chain(found.keys()).map(String::as_str).filter(|name| *name != path));
    let meant = meant.map(|name| format!(" (did you mean {name}?)")).unwrap_or_default();
    Some((
        format!("kubeProxy.config.{path}"),
        format!("is not a field of the deployed kube-proxy, which would ignore it{meant}"),
    ))
}

/// `None` if a pod cannot reach its health check.
pub fn health_port(config: &Tree) -> Option<u16> {
    let Some(address) = config.get("healthzBindAddress").and_then(Value::as_str).filter(|text| !text.is_empty()) else {
        return Some(10256);
    };
    address.parse::<SocketAddr>().ok().filter(|socket| socket.ip().is_unspecified()).map(|socket| socket.port())
}
