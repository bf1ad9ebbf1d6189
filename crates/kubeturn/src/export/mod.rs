//! Writes a `ClusterConfig` from a running cluster or from a kubeadm file.
//!
//! For a cluster, each node is compared with what kubeadm and the present spec would give it. The differences are
//! [`Entry`](entries::Entry)s: those that all nodes share join the main sections, and the rest become overrides. Whatever
//! has no place in a spec becomes a note.

mod addon_pods;
mod addons;
mod cluster;
mod control_plane;
mod entries;
mod file;
mod forms;
mod grouping;
mod kubelet;
mod kubelet_flags;
mod node;
mod pod;
mod refusals;
mod schema;

use std::collections::{BTreeMap, BTreeSet};

use kubeturn_api::{ClusterConfigSpec, names};
use serde_json::{Value, json};

pub use cluster::{Cluster, from_cluster};
pub use file::from_file;
pub use node::{Kubelet, Node};

use kubeturn_core::files::Sources;
use kubeturn_core::revision::Revision;
use kubeturn_core::{kubeadm, list_first, yaml};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub kubelet_flags_to_config: bool,
}

#[derive(Clone, Debug)]
pub struct Export {
    pub resource: Value,
    /// One line each: what is left out, and what to know before applying.
    pub notes: Vec<String>,
}

impl Export {
    fn new(mut metadata: Value, spec: &Value, notes: Notes) -> Self {
        metadata["name"] = names::CLUSTER.into();
        let resource =
            json!({"apiVersion": "kubeturn.dev/v1alpha1", "kind": "ClusterConfig", "metadata": metadata, "spec": spec});
        Self { resource, notes: notes.lines() }
    }

    /// The notes come first, as comments.
    pub fn to_yaml(&self) -> Result<String, yaml::Error> {
        let comments: Vec<_> = self.notes.iter().map(|note| format!("# {note}\n")).collect();
        Ok(comments.concat() + &yaml::emit_for_people(&self.resource)?)
    }
}

/// Each note with the nodes that it is about, so that a thousand like nodes make one line.
#[derive(Default)]
struct Notes(BTreeMap<String, BTreeSet<String>>);

impl Notes {
    fn add(&mut self, note: String) {
        self.0.entry(note).or_default();
    }

    fn add_for(&mut self, name: &str, note: String) {
        self.0.entry(note).or_default().insert(name.into());
    }

    fn lines(self) -> Vec<String> {
        let line = |(note, about): (String, BTreeSet<String>)| {
            let line = if about.is_empty() { note } else { format!("{note} (on {})", list_first(10, about)) };
            // YAML 1.1 ends a comment at more than a newline.
            line.replace(|c: char| c.is_control() || c.is_whitespace(), " ")
        };
        self.0.into_iter().map(line).collect()
    }
}

fn left_out(field: &str, why: &str) -> String {
    format!("left out {field}: {why}")
}

const LOCKED: &str = "it cannot change on a running cluster";

/// Why a credential is left out.
fn private(key: &entries::Key) -> &'static str {
    match key {
        entries::Key::Variable(..) => {
            "it holds a credential, which stays on the node. To manage it, put it in a Secret and use valueFrom.secretKeyRef"
        }
        _ => "it holds a credential, which stays on the node",
    }
}

/// As the API server and the controller would judge the spec. Referenced files count as empty, since none is read.
fn freeze(spec: &Value, config: &Value) -> Result<Revision, String> {
    schema::check(spec)?;
    let spec: ClusterConfigSpec = serde_json::from_value(spec.clone()).map_err(|error| error.to_string())?;
    Revision::freeze_with(&spec, &Sources::unread(&spec, kubeadm::pki(config)))
}

/// What Go writes for a field that nobody set.
fn is_zero(value: &Value) -> bool {
    [json!(null), json!(false), json!(0), json!(""), json!("0s"), json!([])].contains(value)
}
