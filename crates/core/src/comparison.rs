//! Lists a node's settings so that nodes can be compared with each other, for `kubeturn inspect`.

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{Component, Difference, MOST_SETTINGS, names};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::credential::{self, HIDDEN};
use crate::document::tree;
use crate::drift::{self, UNSET};
use crate::kubelet::layers::Layers;
use crate::manifest::{Manifest, Slot};
use crate::revision::short_hash;
use crate::{fields, list};

/// In characters. Of a longer value, the rest shows as a hash.
const VALUE_LIMIT: usize = 160;
/// In bytes. The result travels in a ConfigMap.
const RESULT_LIMIT: usize = 400 << 10;
/// They differ by nature, or say only where kubeturn keeps its own file.
const NOT_COMPARED: [&str; 5] = [
    "etcd.local.initial-cluster",
    "etcd.local.initial-cluster-state",
    "kubelet.config-dir",
    "kubelet.config.providerID",
    "kubelet.provider-id",
];

/// By field, in the spec's terms.
pub type NodeSettings = BTreeMap<String, String>;

/// `secret` names the variables that come from a Secret.
pub fn of_pod(manifest: &Manifest, secret: &BTreeSet<String>) -> NodeSettings {
    let shown = manifest.concealed(secret);
    let component = manifest.component;
    let bare = Manifest { component, pod: json!({"spec": {"containers": [{"name": component.name()}]}}) };
    let mut settings = NodeSettings::new();
    for slot in bare.differences(&shown) {
        let field = fields::name(&shown, &slot);
        let value = match (&slot, shown.get(&slot)) {
            (Slot::Flag(name), _) => list(shown.values(name).into_iter().map(Value::from)),
            (_, Some(value)) if credential::is_in_value(&field, &value) => HIDDEN.into(),
            (_, value) => drift::show(value.as_ref()),
        };
        settings.insert(field, value);
    }
    settings.retain(|field, _| !field.ends_with(names::RESTARTED));
    settings
}

pub fn of_kubelet(layers: &Layers) -> NodeSettings {
    let config = layers.effective();
    let fields = tree::leaves(&config).into_iter();
    let fields = fields.map(|(path, value)| (format!("kubelet.config.{}", path.join(".")), value.clone()));
    let flags =
        layers.flags.iter().map(|flag| (format!("kubelet.{}", flag.name), layers.values(&flag.name).join(",").into()));
    let show = |(field, value): (String, Value)| {
        let is_private = credential::is_in_value(&field, &value) || field.to_lowercase().contains("header");
        (field, if is_private { HIDDEN.into() } else { value.to_string() })
    };
    fields.chain(flags).map(show).collect()
}

/// Takes out what differs by nature, such as the node's own name and addresses, and fits the rest into a report.
pub fn generalise(settings: NodeSettings, name: &str, addresses: &[String]) -> NodeSettings {
    let general = |(field, mut value): (String, String)| {
        for address in addresses {
            value = replace_whole(&value, address, "<address>");
        }
        value = replace_whole(&value, name, "<node>");
        if value.chars().count() > VALUE_LIMIT {
            value = format!("{value:.VALUE_LIMIT$}… ({})", short_hash(value.as_bytes()));
        }
        (field, value)
    };
    let compared = settings.into_iter().filter(|(field, _)| !NOT_COMPARED.contains(&field.as_str()));
    compared.take(MOST_SETTINGS).map(general).collect()
}

/// The pod as text that is the same on two nodes if they differ only in their own names and addresses. `main` is the
/// address that the node advertises.
pub fn pod_without_node(pod: &Manifest, name: &str, main: &str, addresses: &[String]) -> String {
    let mut pod = pod.clone();
    // They record how a member joined, and a rehearsal replaces them.
    for flag in ["initial-cluster", "initial-cluster-state"] {
        pod.set_flag(flag, &[]);
    }
    // The metadata has the mark of the last restart, and no process reads it.
    let mut text = replace_whole(&pod.pod["spec"].to_string(), main, "<main address>");
    for address in addresses {
        text = replace_whole(&text, address, "<address>");
    }
    replace_whole(&text, name, "<node>")
}

/// Not where it is only part of a longer name or number.
fn replace_whole(text: &str, old: &str, new: &str) -> String {
    let continues = |c: Option<char>| c.is_some_and(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
    let (mut replaced, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(old) {
        let end = start + old.len();
        if !continues(text[..start].chars().next_back()) && !continues(text[end..].chars().next()) {
            replaced.extend([&text[done..start], new]);
            done = end;
        }
    }
    replaced + &text[done..]
}

/// What `kubeturn inspect` prints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspected {
    /// The revision that the nodes were compared with.
    pub revision: String,
    /// Those that answered.
    pub nodes: Vec<String>,
    /// Why each of the others could not be looked at.
    pub unanswered: BTreeMap<String, String>,
    pub drift: Vec<Difference>,
    pub lost_at_upgrade: Vec<Difference>,
    /// For each setting in which nodes differ: each value, with the nodes that have it.
    pub unlike: BTreeMap<String, BTreeMap<String, Vec<String>>>,
    pub notes: Vec<String>,
}

impl Inspected {
    /// A node counts only for the components that it runs.
    pub fn compare(&mut self, nodes: &BTreeMap<String, NodeSettings>) {
        let mut room = RESULT_LIMIT;
        for component in Component::ALL.into_iter().chain([Component::Kubelet]) {
            let prefix = format!("{}.", component.section());
            let is_its = |field: &&String| field.starts_with(&prefix);
            let running: Vec<_> = nodes.iter().filter(|(_, own)| own.keys().any(|field| is_its(&field))).collect();
            let fields: BTreeSet<_> = running.iter().flat_map(|(_, own)| own.keys().filter(is_its)).collect();
            for field in fields {
                let mut values = BTreeMap::<_, Vec<_>>::new();
                for (node, own) in &running {
                    let value = own.get(field).map_or(UNSET.into(), |value| kubeturn_api::one_line(value));
                    values.entry(value).or_default().push((*node).clone());
                }
                if values.len() == 1 {
                    continue;
                }
                let Some(left) = room.checked_sub(json!([field, values]).to_string().len()) else {
                    self.notes.push("the nodes differ in more than can be shown; name fewer of them".into());
                    return;
                };
                room = left;
                self.unlike.insert(kubeturn_api::one_line(field), values);
            }
        }
    }
}
