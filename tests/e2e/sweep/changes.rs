//! The single changes that can be made to a setting, and a seeded order for all of them.

use std::collections::BTreeMap;

use kubeturn_e2e::arg;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::settings::Setting;

/// Large, but a component that starts one worker for each still fits in memory.
const HUGE: u32 = 100_000;

pub struct Change {
    pub name: String,
    pub spec: Value,
}

/// The sections take turns, so that the API server's many flags do not crowd out the rest.
pub fn all(settings: &[Setting], seed: u64) -> Vec<Change> {
    let mut sections = BTreeMap::<_, BTreeMap<_, _>>::new();
    for setting in settings {
        for value in other_values(setting).into_iter().filter(|value| *value != setting.value) {
            let change = change(setting, value);
            let place = Sha256::digest(format!("{seed} {}", change.name));
            sections.entry(setting.section).or_default().insert(place, change);
        }
    }
    let mut turns: Vec<_> = sections.into_values().flat_map(|changes| changes.into_values().enumerate()).collect();
    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().map(|(_, change)| change).collect()
}

fn other_values(setting: &Setting) -> Vec<Value> {
    let name = setting.name.to_lowercase();
    let is_duration = |text: &str| text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(['s', 'm', 'h']);
    let names_a_file = ["file", "kubeconfig", "certificate", "-key"].iter().any(|end| name.ends_with(end));
    match &setting.value {
        Value::Bool(on) => vec![json!(!on)],
        Value::Number(_) => vec![json!(0), json!(1), json!(HUGE)],
        Value::Array(list) => {
            (0..list.len()).map(|dropped| json!([&list[..dropped], &list[dropped + 1..]].concat())).collect()
        }
        Value::String(text) if is_duration(text) => vec![json!("0s"), json!("1ms"), json!("1000h")],
        Value::String(text) if names_a_file || text.starts_with('/') => {
            vec![json!("/missing/path"), json!(wrong_file(setting.section, name.contains("key")))]
        }
        _ => Vec::new(),
    }
}

/// One that the component's pod can see, or it would only be missing again.
fn wrong_file(section: &str, is_key: bool) -> &'static str {
    match (section, is_key) {
        ("scheduler", _) => "/etc/kubernetes/scheduler.conf",
        ("kubeProxy.config", _) => "/var/lib/kube-proxy/config.conf",
        ("etcd.local", true) => "/etc/kubernetes/pki/etcd/healthcheck-client.key",
        ("etcd.local", false) => "/etc/kubernetes/pki/etcd/healthcheck-client.crt",
        (_, true) => "/etc/kubernetes/pki/front-proxy-client.key",
        (_, false) => "/etc/kubernetes/pki/front-proxy-ca.crt",
    }
}

fn change(setting: &Setting, value: Value) -> Change {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let written =
        value.as_array().map_or_else(|| text(&value), |list| list.iter().map(text).collect::<Vec<_>>().join(","));
    let path = format!("{}.{}", setting.section, setting.name);
    let spec = if setting.is_field() {
        path.rsplit('.').fold(value, |inner, key| json!({key: inner}))
    } else {
        arg(setting.section, &setting.name, &written)
    };
    Change { name: format!("{path}={written}"), spec }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_decides_the_order_and_not_the_changes() {
        let settings = [
            Setting { section: "apiServer", name: "mode".into(), value: json!(["Node", "RBAC"]) },
            Setting { section: "apiServer", name: "burst".into(), value: json!(1) },
            Setting { section: "kubelet.config", name: "logging.flush".into(), value: json!("5s") },
        ];
        let names = |seed| all(&settings, seed).into_iter().map(|change| change.name).collect::<Vec<_>>();
        assert_eq!(names(1), names(1));
        assert_ne!(names(1), names(2));
        let mut sorted = names(2);
        sorted.sort();
        let expected = "apiServer.burst=0 apiServer.burst=100000 apiServer.mode=Node apiServer.mode=RBAC \
                        kubelet.config.logging.flush=0s kubelet.config.logging.flush=1000h kubelet.config.logging.flush=1ms";
        assert_eq!(sorted.join(" "), expected);
        assert_eq!(
            change(&settings[2], json!("0s")).spec,
            json!({"kubelet": {"config": {"logging": {"flush": "0s"}}}})
        );
    }
}
