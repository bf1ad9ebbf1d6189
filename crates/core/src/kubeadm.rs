//! Edits kubeadm's `ClusterConfiguration`, and remembers enough to take each edit back.
//!
//! The unit of an edit is all the entries with one name in one list of one component.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use kubeturn_api::{AcceptedRisk, Component, Guard, ServingCertificate, Settings, flag_name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::certificates::names::canonical;
use crate::{items, text, yaml};

/// They have the same fields.
const API_VERSIONS: [&str; 2] = ["kubeadm.k8s.io/v1beta4", "kubeadm.k8s.io/v1"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum List {
    ExtraArgs,
    ExtraEnvs,
    ExtraVolumes,
    Names(ServingCertificate),
}

impl List {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::ExtraArgs => "extraArgs",
            Self::ExtraEnvs => "extraEnvs",
            Self::ExtraVolumes => "extraVolumes",
            Self::Names(certificate) => certificate.list(),
        }
    }
}

/// The entries of one name. None means kubeadm's default, whatever that is in the version at hand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entries {
    pub component: Component,
    pub list: List,
    pub name: String,
    pub values: Vec<Value>,
}

impl Entries {
    pub fn same_place(&self, other: &Self) -> bool {
        (self.component, self.list, &self.name) == (other.component, other.list, &other.name)
    }

    fn holds(&self, entry: &Value) -> bool {
        match self.list {
            List::ExtraArgs => flag_name(text(&entry["name"])) == self.name,
            List::Names(_) => canonical(text(entry)) == self.name,
            _ => entry["name"] == self.name.as_str(),
        }
    }

    fn list_in<'a>(&self, config: &'a Value) -> &'a [Value] {
        items(&self.component.section().split('.').fold(config, |value, key| &value[key])[self.list.key()])
    }

    /// What `config` has in the same place.
    #[must_use]
    pub fn read(&self, config: &Value) -> Self {
        Self {
            values: self.list_in(config).iter().filter(|entry| self.holds(entry)).cloned().collect(),
            ..self.clone()
        }
    }

    fn write(&self, config: &mut Value) {
        if self.read(config) == *self {
            return;
        }
        let mut list = self.list_in(config).to_vec();
        let position = list.iter().position(|entry| self.holds(entry)).unwrap_or(list.len());
        list.retain(|entry| !self.holds(entry));
        list.splice(position..position, self.values.iter().cloned());

        let section = self.component.section().split('.').fold(config, |value, key| &mut object(value)[key]);
        if let Value::Object(section) = object(section) {
            if list.is_empty() {
                section.remove(self.list.key());
            } else {
                section.insert(self.list.key().into(), list.into());
            }
        }
    }
}

fn object(value: &mut Value) -> &mut Value {
    if !value.is_object() {
        *value = json!({});
    }
    value
}

/// Reads the text in the `kubeadm-config` ConfigMap.
pub fn parse(stored: &str) -> Result<Value, String> {
    let config = yaml::parse(stored).map_err(|error| format!("its ClusterConfiguration is {error}"))?;
    let version = text(&config["apiVersion"]);
    if !API_VERSIONS.contains(&version) {
        let known = API_VERSIONS.join(" or ");
        return Err(format!(
            "its ClusterConfiguration has apiVersion '{version}' and kubeturn needs {known}, which kubeadm stores from 1.31"
        ));
    }
    Ok(config)
}

/// The name or address in `controlPlaneEndpoint`, without its port.
pub fn endpoint_host(config: &Value) -> Option<&str> {
    let endpoint = config["controlPlaneEndpoint"].as_str().filter(|endpoint| !endpoint.is_empty())?;
    if endpoint.parse::<IpAddr>().is_ok() {
        return Some(endpoint);
    }
    Some(endpoint.rsplit_once(':').map_or(endpoint, |(host, _port)| host).trim_matches(['[', ']']))
}

pub fn pki(config: &Value) -> PathBuf {
    config["certificatesDir"].as_str().unwrap_or("/etc/kubernetes/pki").into()
}

pub fn has_stacked_etcd(config: &Value) -> bool {
    config["etcd"]["external"].is_null()
}

/// The edits that give kubeadm these settings. Patches have no place in its configuration.
pub fn edits(settings: &Settings) -> Vec<Entries> {
    let mut edits = Vec::new();
    for (&component, section) in &settings.control_plane {
        let entries = |list, name: &str, values| Entries { component, list, name: name.into(), values };
        let mut seen = BTreeSet::new();
        for name in section.extra_args.iter().map(|arg| &arg.name).chain(&section.remove_args) {
            if seen.insert(name) {
                let values = section.extra_args.iter().filter(|arg| arg.name == *name).map(|arg| json!(arg));
                edits.push(entries(List::ExtraArgs, name, values.collect()));
            }
        }
        for env in &section.extra_envs {
            // Every node can read kubeadm's configuration, so a variable from a Secret is taken out of it.
            let values = if env.secret().is_some() { Vec::new() } else { vec![json!(env)] };
            edits.push(entries(List::ExtraEnvs, &env.name, values));
        }
        edits.extend(section.remove_envs.iter().map(|name| entries(List::ExtraEnvs, name, Vec::new())));
        edits.extend(section.remove_volumes.iter().map(|name| entries(List::ExtraVolumes, name, Vec::new())));
        edits.extend(section.extra_volumes.iter().map(|v| entries(List::ExtraVolumes, &v.name, vec![json!(v)])));
    }
    for (&certificate, changes) in &settings.certificate_names {
        let (component, list) = (certificate.component(), List::Names(certificate));
        let entries = |name: &String, values| Entries { component, list, name: name.clone(), values };
        edits.extend(changes.add.iter().map(|name| entries(name, vec![json!(name)])));
        edits.extend(changes.remove.iter().map(|name| entries(name, Vec::new())));
    }
    edits
}

/// Leaves out flags that work only with a patch, since kubeadm would render them without it.
pub fn publishable(settings: &Settings, risks: &[AcceptedRisk]) -> Vec<Entries> {
    let needs_patch = |edit: &Entries| {
        let field = format!("{}.{}", edit.component.section(), edit.name);
        edit.list == List::ExtraArgs && risks.contains(&AcceptedRisk { guard: Guard::NeedsPatch, field })
    };
    edits(settings).into_iter().filter(|edit| !needs_patch(edit)).collect()
}

pub fn apply(config: &Value, edits: &[Entries]) -> Value {
    let mut config = config.clone();
    for edit in edits {
        edit.write(&mut config);
    }
    config
}
