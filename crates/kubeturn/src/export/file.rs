//! Converts a kubeadm configuration file. Notes and errors name fields and quote no value, since such a file holds tokens.

use std::collections::BTreeSet;

use kubeturn_api::{
    Component, EnvVar, HostPathMount, NodeSelector, Operator, Requirement, ServingCertificate, flag_name,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::entries::{self, Key};
use super::forms;
use super::grouping::{self, HOSTNAME};
use super::node::CONTROL_PLANE;
use super::refusals::{self, Source};
use super::{Export, LOCKED, Notes, Options, addons, is_zero, kubelet, kubelet_flags, left_out, private, schema};
use crate::input::spelling;
use crate::stock;
use kubeturn_core::document::tree::{self, Tree};
use kubeturn_core::kubelet::unit;
use kubeturn_core::revision::SIZE_LIMIT;
use kubeturn_core::{items, limits, text, yaml};

/// For each document. A `ClusterConfiguration` that fills every list of a spec has fewer.
const ENTRY_LIMIT: usize = 10_000;

const KUBEADM: &[&str] = &["kubeadm.k8s.io/v1beta3", "kubeadm.k8s.io/v1beta4", "kubeadm.k8s.io/v1"];
const KINDS: [(&str, &[&str]); 5] = [
    ("ClusterConfiguration", KUBEADM),
    ("InitConfiguration", KUBEADM),
    ("JoinConfiguration", KUBEADM),
    ("KubeletConfiguration", &["kubelet.config.k8s.io/v1beta1"]),
    ("KubeProxyConfiguration", &["kubeproxy.config.k8s.io/v1alpha1"]),
];

/// Each part that is converted is taken out of its document, so what remains is what is left out.
struct Conversion {
    spec: Value,
    notes: Notes,
    options: Options,
    /// The bytes of the flags that become fields, where they take far more memory.
    converted: usize,
    /// Its kubelet flags are known to be for the control plane alone, or for workers alone.
    is_for_one_role: bool,
}

pub fn from_file(content: &str, options: Options) -> Result<Export, String> {
    let mut conversion =
        Conversion { spec: json!({}), notes: Notes::default(), options, converted: 0, is_for_one_role: false };
    let documents = conversion.known_documents(content)?;
    let cluster = documents.iter().find(|(kind, _)| *kind == "ClusterConfiguration").map(|(_, config)| config.clone());
    let cluster = cluster.unwrap_or_default();
    let mut registrations = Vec::new();
    for (kind, mut document) in documents {
        match kind {
            "ClusterConfiguration" => conversion.cluster(&mut document),
            "KubeletConfiguration" => {
                conversion.kubelet(&document.take());
                Ok(())
            }
            "KubeProxyConfiguration" => {
                conversion.kube_proxy(&document.take(), &cluster);
                Ok(())
            }
            _ => conversion.registration(kind, &mut document).map(|found| registrations.push(found)),
        }
        .map_err(|why| format!("{kind}.{why}"))?;
        conversion.name_the_rest(kind, &document);
    }
    conversion.place(registrations);
    let Conversion { mut spec, mut notes, .. } = conversion;
    if options.kubelet_flags_to_config {
        kubelet_flags::convert(&mut spec);
    }
    for layer in items(&spec["overrides"]).iter().chain([&spec]) {
        if let Some(note) = layer["kubelet"]["config"].as_object().and_then(kubelet::missing_thresholds) {
            notes.add(note);
        }
    }
    refusals::settle(&mut spec, &cluster, Source::File, &mut notes)?;
    Ok(Export::new(json!({}), &spec, notes))
}

/// The kubelet flags of an `InitConfiguration` or a `JoinConfiguration`.
#[derive(PartialEq)]
struct Registration {
    node: Option<String>,
    is_control_plane: bool,
    layer: Value,
}

/// Null if the path leads nowhere.
fn take(document: &mut Value, path: &str) -> Value {
    document.pointer_mut(&format!("/{}", path.replace('.', "/"))).map(Value::take).unwrap_or_default()
}

fn take_list(document: &mut Value, path: &str) -> Result<Vec<Value>, String> {
    match take(document, path) {
        Value::Null => Ok(Vec::new()),
        Value::Array(list) => Ok(list),
        _ => Err(format!("{path} must be a list")),
    }
}

/// From v1beta3's map or v1beta4's list, as names and values.
fn take_args(document: &mut Value, path: &str) -> Result<Vec<(String, String)>, String> {
    let pair = |name: &str, value: &Value| match value {
        Value::String(_) | Value::Null => Ok((flag_name(name), text(value).into())),
        // kubeadm refuses it too, and 0644 or 1.10 would not come back as written.
        _ => Err(format!("{path}: the value of {name} must be a string; put it in quotes")),
    };
    let entry = |(index, arg): (usize, &Value)| match (arg["name"].as_str(), arg.as_object()) {
        (Some(name), Some(fields)) if fields.keys().all(|key| key == "name" || key == "value") => {
            pair(name, &arg["value"])
        }
        _ => Err(format!("{path}[{index}] must have a name, a value and nothing else")),
    };
    match take(document, path) {
        Value::Null => Ok(Vec::new()),
        Value::Object(map) => map.iter().map(|(name, value)| pair(name, value)).collect(),
        Value::Array(list) => list.iter().enumerate().map(entry).collect(),
        _ => Err(format!("{path} must be a list of names and values, or a map")),
    }
}

impl Conversion {
    fn known_documents(&mut self, content: &str) -> Result<Vec<(&'static str, Value)>, String> {
        let (mut known, mut seen) = (Vec::new(), BTreeSet::new());
        let mut misfit = None;
        for (number, mut document) in self.unwrapped(content)? {
            let [kind, version] = ["kind", "apiVersion"].map(|key| text(&take(&mut document, key)).to_owned());
            match KINDS.into_iter().find(|(known, _)| *known == kind) {
                None if kind.is_empty() => return Err(format!("document {number} has no kind")),
                None => self
                    .notes
                    .add(left_out(&format!("document {number}"), &format!("a spec has no place for a {kind}"))),
                Some((kind, versions)) if !versions.contains(&version.as_str()) => {
                    let why = format!("{kind} has apiVersion '{version}' and needs {}", versions.join(" or "));
                    if versions == KUBEADM {
                        return Err(format!("{why}; kubeadm config migrate converts older files"));
                    }
                    self.notes
                        .add(left_out(&format!("document {number}"), &format!("{why}, so kubeadm ignores it too")));
                    misfit = Some(why);
                }
                Some((kind, _)) if kind != "JoinConfiguration" && !seen.insert(kind) => {
                    return Err(format!("it has {kind} twice"));
                }
                Some((kind, _)) => {
                    limits::check_shape(&document, ENTRY_LIMIT).map_err(|why| format!("its {kind} {why}"))?;
                    known.push((kind, document));
                }
            }
        }
        if known.is_empty() {
            let kinds = kubeturn_core::list(KINDS.map(|(kind, _)| kind));
            return Err(misfit.unwrap_or(format!("it has none of {kinds}")));
        }
        Ok(known)
    }

    /// Each with the number of the file's document that it is, or came out of.
    fn unwrapped(&mut self, content: &str) -> Result<Vec<(usize, Value)>, String> {
        let documents = yaml::parse_all(content).map_err(|error| format!("it is {error}"))?;
        let documents = documents.into_iter().filter(|document| !document.is_null()).flat_map(forms::unlist);
        let mut all = Vec::new();
        for (number, document) in (1..).zip(documents) {
            let kind = text(&document["kind"]);
            let Some(inner) = forms::unwrap(&document).map_err(|why| format!("in its {kind}, {why}"))? else {
                all.push((number, document));
                continue;
            };
            self.is_for_one_role |= inner.documents.iter().any(|inner| inner["nodeRegistration"].is_object());
            if !inner.left_out.is_empty() {
                self.notes.add(left_out(&format!("of the {kind}"), &kubeturn_core::list(inner.left_out)));
            }
            all.extend(inner.documents.into_iter().map(|document| (number, document)));
        }
        Ok(all)
    }

    fn add(&mut self, key: &Key, value: &Value) {
        if schema::is_locked(key) {
            self.notes.add(left_out(&key.to_string(), LOCKED));
        } else if key.has_credential(value) {
            self.notes.add(left_out(&key.to_string(), private(key)));
        } else {
            entries::write(&mut self.spec, key, value);
        }
    }

    fn cluster(&mut self, document: &mut Value) -> Result<(), String> {
        for component in Component::ALL {
            let section = component.section();
            for (name, value) in take_args(document, &format!("{section}.extraArgs"))? {
                self.add(&Key::Flag(component, name), &json!([value]));
            }
            for env in self.typed::<EnvVar>(document, &format!("{section}.extraEnvs"))? {
                self.add(&Key::Variable(component, text(&env["name"]).into()), &env);
            }
            if component != Component::Etcd {
                for volume in self.typed::<HostPathMount>(document, &format!("{section}.extraVolumes"))? {
                    self.add(&Key::Volume(component, text(&volume["name"]).into()), &volume);
                }
            }
        }
        for certificate in ServingCertificate::ALL {
            let (component, list) = (certificate.component(), certificate.list());
            let path = format!("{}.{list}", component.section());
            for name in take_list(document, &path)? {
                if !name.is_string() {
                    return Err(format!("{path} must hold only strings"));
                }
                entries::append(&mut entries::section(&mut self.spec, component)[list], [name]);
            }
        }
        Ok(())
    }

    /// The entries of a list that the spec's type can hold whole.
    fn typed<T: DeserializeOwned + Serialize>(
        &mut self,
        document: &mut Value,
        path: &str,
    ) -> Result<Vec<Value>, String> {
        let mut whole = Vec::new();
        for (index, entry) in take_list(document, path)?.into_iter().enumerate() {
            let mut fields = entry.as_object().cloned().ok_or_else(|| format!("{path}[{index}] must be a map"))?;
            fields.retain(|_, value| !value.is_null() && value != "");
            if !entry["valueFrom"]["secretKeyRef"].is_null() {
                let why = "its valueFrom.secretKeyRef does nothing in kubeadm; add it once the Secret is in kubeturn's namespace";
                self.notes.add(left_out(&format!("{path}[{}]", text(&entry["name"])), why));
                continue;
            }
            let typed: T =
                serde_json::from_value(fields.clone().into()).map_err(|e| format!("{path}[{index}]: {e}"))?;
            let kept = json!(typed).as_object().cloned().unwrap_or_default();
            match tree::leaves(&fields)
                .into_iter()
                .find(|(at, value)| !is_zero(value) && tree::get(&kept, at).is_none())
            {
                Some((lost, _)) => {
                    let why = format!("a spec has no place for its {}", lost.join("."));
                    self.notes.add(left_out(&format!("{path}[{}]", text(&entry["name"])), &why));
                }
                None => whole.push(kept.into()),
            }
        }
        Ok(whole)
    }

    fn kubelet(&mut self, document: &Value) {
        let fields = self.well_spelt("kubelet", document);
        let (defaults, mut blank) = (stock::kubelet::defaults(&Value::Null), Vec::new());
        for (path, value) in tree::leaves(&fields) {
            // kubeadm prints these for fields that nobody set. In a drop-in they would undo a node's own value.
            let is_blank = match path[0].as_str() {
                "logging" => is_zero(value) || value == "0",
                "resolvConf" => value.is_null(),
                field if kubeturn_core::kubelet::flags::is_map(field) => value.is_null(),
                _ => value.is_null() || value == "" || value == "0s",
            };
            if is_blank {
                blank.push(path.join("."));
                continue;
            }
            // A feature gate is a switch, like `failSwapOn`.
            let like = if path[0] == "featureGates" { Some(&Value::Bool(true)) } else { tree::get(&defaults, &path) };
            let key = Key::Field(path);
            let (Value::String(quoted), Some(like @ (Value::Bool(_) | Value::Number(_)))) = (value, like) else {
                self.add(&key, value);
                continue;
            };
            let parsed = yaml::parse(quoted).ok();
            match parsed
                .filter(|parsed| (parsed.is_boolean(), parsed.is_number()) == (like.is_boolean(), like.is_number()))
            {
                Some(parsed) => {
                    self.notes.add(format!("{key} has lost its quotes, with which the kubelet would not start"));
                    self.add(&key, &parsed);
                }
                None => self.notes.add(left_out(&key.to_string(), "it is text, which the kubelet does not take there")),
            }
        }
        self.name_the_unset("KubeletConfiguration", blank);
    }

    fn kube_proxy(&mut self, document: &Value, cluster: &Value) {
        let fields = self.well_spelt("kubeProxy", document);
        let mut settings = addons::kube_proxy_settings(&fields, cluster);
        let unset = tree::leaves(&fields).into_iter().filter(|(path, _)| tree::get(&settings, path).is_none());
        self.name_the_unset("KubeProxyConfiguration", unset.map(|(path, _)| path.join(".")).collect());
        addons::drop_hostname(&mut settings, &mut self.notes);
        if !settings.is_empty() {
            self.spec["kubeProxy"]["config"] = settings.into();
        }
    }

    /// The document's fields without those whose name is a slip, which the component ignores.
    fn well_spelt(&mut self, section: &str, document: &Value) -> Tree {
        let mut fields = document.as_object().cloned().unwrap_or_default();
        fields.retain(|name, value| {
            let meant = spelling::meant(section, name);
            if let Some(meant) = meant {
                let why = format!("it is not a field; did you mean {meant}?");
                self.notes.add(left_out(&format!("{section}.config.{name}"), &why));
            }
            meant.is_none() && !value.is_null()
        });
        fields
    }

    fn name_the_unset(&mut self, kind: &str, fields: Vec<String>) {
        if !fields.is_empty() {
            self.notes
                .add(left_out(&format!("of the {kind}, as they say only the default"), &kubeturn_core::list(fields)));
        }
    }

    fn registration(&mut self, kind: &str, document: &mut Value) -> Result<Registration, String> {
        let node = document["nodeRegistration"]["name"].as_str().filter(|name| !name.is_empty()).map(str::to_lowercase);
        let mut layer = json!({});
        for (name, value) in take_args(document, "nodeRegistration.kubeletExtraArgs")? {
            let becomes_field = self.options.kubelet_flags_to_config && kubelet_flags::has_field(&name);
            self.converted += if becomes_field { value.len() } else { 0 };
            if self.converted > SIZE_LIMIT {
                return Err(format!("nodeRegistration.kubeletExtraArgs: the flags take more than {SIZE_LIMIT} bytes"));
            }
            let key = Key::Flag(Component::Kubelet, name.clone());
            let why = match name.as_str() {
                _ if schema::is_locked(&key) => LOCKED,
                name if kubelet_flags::PRIVATE.contains(&name) => "it may hold a secret",
                _ if key.has_credential(&json!(value)) => private(&key),
                "node-ip" if node.is_none() => kubelet::ONE_NODE,
                _ if value.contains("{{") => "it is a template, which each machine fills in",
                _ if !becomes_field && !unit::is_plain_word(&value) => kubelet::NOT_PLAIN,
                _ => {
                    entries::write(&mut layer, &key, &json!([value]));
                    continue;
                }
            };
            self.notes.add(left_out(&key.to_string(), why));
        }
        let is_control_plane = kind == "InitConfiguration" || document.get("controlPlane").is_some();
        Ok(Registration { node, is_control_plane, layer })
    }

    /// Flags are for the node that their document names; else for all, unless documents disagree.
    fn place(&mut self, mut registrations: Vec<Registration>) {
        // Later overrides win.
        registrations.sort_by_key(|registration| registration.node.is_some());
        // Cluster API repeats the first control-plane node's flags for those that join.
        registrations.dedup();
        let unnamed: BTreeSet<_> =
            registrations.iter().filter(|r| r.node.is_none()).map(|r| r.layer.to_string()).collect();
        for Registration { node, is_control_plane, mut layer } in registrations {
            let mut selector = NodeSelector::default();
            let name = match &node {
                _ if layer == json!({}) => continue,
                Some(node) => {
                    selector.match_labels.insert(HOSTNAME.into(), node.clone());
                    node
                }
                None if unnamed.len() == 1 && !self.is_for_one_role => {
                    self.notes
                        .add("kubeadm gives kubeletExtraArgs to one node, and this spec gives them to all".into());
                    self.spec["kubelet"]["extraArgs"] = layer["kubelet"]["extraArgs"].take();
                    continue;
                }
                None => {
                    let operator = if is_control_plane { Operator::Exists } else { Operator::DoesNotExist };
                    selector.match_expressions.push(Requirement {
                        key: CONTROL_PLANE.into(),
                        operator,
                        values: Vec::new(),
                    });
                    self.notes
                        .add("kubeadm gives kubeletExtraArgs to one node, and this spec to all of its role".into());
                    if is_control_plane { "control-plane" } else { "workers" }
                }
            };
            if self.options.kubelet_flags_to_config {
                kubelet_flags::convert(&mut layer);
            }
            grouping::add_override(&mut self.spec, name, &selector, layer);
        }
    }

    fn name_the_rest(&mut self, kind: &str, document: &Value) {
        let fields = document.as_object().cloned().unwrap_or_default();
        let rest = tree::leaves(&fields).into_iter().filter(|(_, value)| !value.is_null());
        let rest = kubeturn_core::list(rest.map(|(path, _)| path.join(".")));
        if !rest.is_empty() {
            self.notes.add(left_out(&format!("of the {kind}"), &rest));
        }
    }
}
