//! How one running kubelet differs from the defaults and from the present spec.

use std::collections::BTreeSet;

use kubeturn_api::{Component, KubeletSpec};
use serde_json::{Value, json};

use super::entries::{Entries, Entry, Key, contradiction, values_of};
use super::node::Kubelet;
use super::{LOCKED, Options, is_zero, kubelet_flags, left_out, private, schema};
use kubeturn_core::document::published;
use kubeturn_core::document::tree::{self, Tree};
use kubeturn_core::kubelet::flags::{self, Flag};
use kubeturn_core::kubelet::unit;
use kubeturn_core::{items, list, text};

/// What kubeadm or kubeturn passes to every kubelet, or by itself to those that need it.
const STOCK_FLAGS: [&str; 6] = [
    "bootstrap-kubeconfig",
    "config",
    "container-runtime-endpoint",
    "hostname-override",
    "kubeconfig",
    "pod-infra-container-image",
];
const OWN_FOLDER: &str = "/etc/kubeturn/kubelet.conf.d";
pub(super) const NOT_PLAIN: &str = "extraArgs cannot hold a space, a quote or a backslash";
pub(super) const ONE_NODE: &str = "it is one node's address, and stays where it is set";

struct Comparison<'a> {
    shown: &'a Tree,
    asked: &'a KubeletSpec,
    /// The flags that stay flags, and those that become fields.
    kept: Vec<Flag>,
    moved: Vec<Flag>,
    entries: Entries,
    notes: Vec<String>,
}

pub(super) fn compare(
    kubelet: &Kubelet,
    defaults: &Tree,
    asked: &KubeletSpec,
    options: Options,
) -> (Entries, Vec<String>) {
    let (kept, moved, notes) = Default::default();
    let mut comparison = Comparison { shown: &kubelet.config, asked, kept, moved, entries: Entries::new(), notes };
    match &kubelet.command_line {
        Ok(words) => comparison.flags(words, options),
        Err(why) => comparison.notes.push(left_out("kubelet.extraArgs", &format!("the flags cannot be read: {why}"))),
    }
    let cert_dir = comparison.kept.iter().find(|flag| flag.name == "cert-dir").map(|flag| flag.value.clone());
    comparison.fields(defaults, cert_dir.as_deref().unwrap_or("/var/lib/kubelet/pki"));
    (comparison.entries, comparison.notes)
}

impl Comparison<'_> {
    fn add(&mut self, key: Key, value: Value, contradicts: bool) {
        self.notes.extend(contradicts.then(|| contradiction(&key)));
        self.entries.insert(key, Entry { is_local: contradicts, ..Entry::new(value) });
    }

    fn flags(&mut self, words: &[String], options: Options) {
        let (args, asked) = (kubelet_flags::parse(words), json!(self.asked.extra_args));
        let names: BTreeSet<_> = items(&args).iter().chain(items(&asked)).map(|arg| text(&arg["name"])).collect();
        for name in names.into_iter().filter(|name| !STOCK_FLAGS.contains(name)) {
            let key = Key::Flag(Component::Kubelet, name.into());
            let (mut values, wanted) = (values_of(&args, name), values_of(&asked, name));
            // A node's own flag comes twice once the spec has it too.
            values.dedup();
            let flag = kubelet_flags::combined(name, &values);
            let is_spelt_out = words.contains(&format!("--{name}={}", flag.value))
                || words.windows(2).any(|pair| pair == [format!("--{name}"), flag.value.clone()]);
            let why = match name {
                _ if values.is_empty() => {
                    self.notes
                        .push(format!("{key}: the spec sets it and the kubelet lacks it, so applying restarts it"));
                    continue;
                }
                "config-dir" if flag.value == OWN_FOLDER => continue,
                _ if values == wanted => None,
                _ if schema::is_locked(&key) => Some(LOCKED),
                _ if kubelet_flags::PRIVATE.contains(&name) => Some("it may hold a secret"),
                _ if key.has_credential(&json!(values)) => Some(private(&key)),
                "node-ip" if wanted.is_empty() => Some(ONE_NODE),
                _ if values.len() > 1 => Some("it is repeated, and naming it would restart the kubelet"),
                _ if options.kubelet_flags_to_config && kubelet_flags::has_field(name) => {
                    self.notes.push(format!(
                        "{key} is now a field; before you change that, add {name} to kubelet.removeArgs"
                    ));
                    self.moved.push(flag);
                    continue;
                }
                _ if !unit::is_plain_word(&flag.value) => Some(NOT_PLAIN),
                _ if !is_spelt_out => Some("it is not written as --name=value, and that would restart the kubelet"),
                _ => {
                    self.add(key.clone(), json!(values), !wanted.is_empty());
                    None
                }
            };
            self.notes.extend(why.map(|why| left_out(&key.to_string(), why)));
            self.kept.push(flag);
        }
    }

    fn fields(&mut self, defaults: &Tree, cert_dir: &str) {
        let shown = self.shown;
        for (path, value) in tree::leaves(shown) {
            let key = Key::Field(path.clone());
            let asked = tree::get(&self.asked.config, &path);
            let is_default = match tree::get(defaults, &path) {
                // The kubelet has its default thresholds only as a whole.
                _ if path[0] == "evictionHard" => shown.get(&path[0]) == defaults.get(&path[0]),
                Some(default) => tree::same(value, Some(default)),
                // In a map, the key says something.
                None => is_zero(value) && !flags::is_map(&path[0]),
            };
            let is_moved = self.moved.iter().any(|flag| flag.governs(&path));
            let is_settled = match asked {
                // For most fields, zero in a spec means the default.
                Some(asked) => tree::same(asked, Some(value)) || (is_default && is_zero(asked) && !asked.is_boolean()),
                None => !is_moved && (is_default || is_derived(shown, &path, value, cert_dir)),
            };
            if is_settled || self.kept.iter().any(|flag| flag.governs(&path)) {
                continue;
            }
            if schema::is_locked(&key) {
                self.notes.push(left_out(&key.to_string(), LOCKED));
            } else if path[0] == "staticPodURLHeader" {
                self.notes.push(left_out("kubelet.config.staticPodURLHeader", "the kubelet hides its values"));
            } else if key.has_credential(value) {
                self.notes.push(left_out(&key.to_string(), private(&key)));
            } else {
                self.add(key, value.clone(), asked.is_some());
            }
        }
        for (path, asked) in tree::leaves(&self.asked.config) {
            let is_unseen =
                tree::get(shown, &path).is_none() && !is_zero(asked) && !is_derived(shown, &path, asked, "");
            if is_unseen && !self.kept.iter().any(|flag| flag.governs(&path)) {
                let key = Key::Field(path);
                self.notes
                    .push(format!("{key}: the spec sets it and the kubelet lacks it, so applying may restart it"));
            }
        }
        if !shown.contains_key("rotateCertificates") && !self.asked.config.contains_key("rotateCertificates") {
            let why = "kubeadm's default was turned off, and the spec takes that only with acceptRisks";
            self.notes.push(left_out("kubelet.config.rotateCertificates", why));
        }
        self.notes.extend(missing_thresholds(shown));
    }
}

/// The kubelet or kubeadm works it out on each node.
fn is_derived(shown: &Tree, path: &[String], value: &Value, cert_dir: &str) -> bool {
    let cert_dir = cert_dir.trim_end_matches('/');
    match path[0].as_str() {
        "containerRuntimeEndpoint" => true,
        "tlsCertFile" => *value == format!("{cert_dir}/kubelet.crt"),
        "tlsPrivateKeyFile" => *value == format!("{cert_dir}/kubelet.key"),
        "resolvConf" => value == "/run/systemd/resolve/resolv.conf",
        "nodeStatusReportFrequency" => shown.get("nodeStatusUpdateFrequency") == Some(value),
        "kubeReserved" | "systemReserved" => path[1..] == ["cpu"] && shown.contains_key("reservedSystemCPUs"),
        _ => false,
    }
}

/// In a kubelet's main file `evictionHard` replaces the defaults, and in a spec it merges.
pub(super) fn missing_thresholds(config: &Tree) -> Option<String> {
    let (own, defaults) = (config.get("evictionHard")?, published::default_eviction());
    let missing = list(defaults.as_object()?.keys().filter(|signal| own[signal].is_null()));
    (!missing.is_empty()).then(|| {
        format!(
            "kubelet.config.evictionHard does not name {missing}. Nothing needs doing: each node keeps its own threshold \
             for those, or its lack of one. To turn one off everywhere, set it to 0%"
        )
    })
}
