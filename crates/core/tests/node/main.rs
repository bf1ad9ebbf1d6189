//! The decisions about one node, on manifests that kubeadm wrote.
#![allow(clippy::unwrap_used)]

mod addon_patches;
mod addons;
mod admission;
mod adopted;
mod certificates;
mod comparison;
mod diagnosis;
mod drain;
mod drift;
mod encryption;
mod external_etcd;
mod files;
mod formats;
mod guards;
mod guards_page;
mod hardening;
mod kubelet;
mod kubelet_files;
mod order_log;
mod own_flags;
mod planning;
mod proofs;
mod registries;
mod reload;
mod review;
mod rotation;
mod secrets;
mod serving;
mod stand_in;
mod surroundings;
mod upgrade;

use kubeturn_api::{ClusterConfigSpec, Component, ComponentSpec};
use kubeturn_core::manifest::{self, Manifest, Owned, Plan, Renders};
use kubeturn_core::{items, text, yaml};
use serde_json::{Value, json};

fn fixture(component: Component) -> &'static str {
    match component {
        Component::Etcd => include_str!("../fixtures/etcd.yaml"),
        Component::ApiServer => include_str!("../fixtures/kube-apiserver.yaml"),
        Component::ControllerManager => include_str!("../fixtures/kube-controller-manager.yaml"),
        Component::Scheduler => include_str!("../fixtures/kube-scheduler.yaml"),
        Component::Kubelet => panic!("the kubelet has no manifest"),
    }
}

fn spec(text: &str) -> ClusterConfigSpec {
    serde_json::from_value(yaml::parse(text).unwrap()).unwrap()
}

/// A section, from its fields in YAML.
fn section(fields: &str) -> ComponentSpec {
    spec(&format!("apiServer: {{{fields}}}")).api_server.component
}

/// The `extraArgs` field for `a=1 b=2`.
fn args(flags: &str) -> String {
    let pairs = flags.split_whitespace().map(|flag| flag.split_once('=').unwrap());
    format!("extraArgs: {}", pairs.map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>())
}

fn patch(pod: &str) -> String {
    format!("patches: [{{patch: {pod}}}]")
}

fn container_patch(component: Component, fields: &str) -> String {
    patch(&format!("{{spec: {{containers: [{{name: {component}, {fields}}}]}}}}"))
}

fn volume(name: &str, host_path: &str, mount_path: &str) -> String {
    format!("extraVolumes: [{{name: {name}, hostPath: {host_path}, mountPath: {mount_path}}}]")
}

/// Stands in for kubeadm: an entry replaces those of its name, and flags and volumes are sorted.
fn render(found: &Manifest, spec: &ComponentSpec) -> Manifest {
    let put = |list: &mut Value, entry: Value| {
        let mut entries: Vec<_> = items(list).iter().filter(|old| old["name"] != entry["name"]).cloned().collect();
        entries.push(entry);
        entries.sort_by_key(|entry| text(&entry["name"]).to_owned());
        *list = entries.into();
    };
    let mut manifest = found.clone();
    for arg in &spec.extra_args {
        let same = spec.extra_args.iter().filter(|other| other.name == arg.name);
        let mut words: Vec<_> = same.map(|arg| format!("--{}={}", arg.name, arg.value)).collect();
        words.sort();
        manifest.set_flag(&arg.name, &words);
    }
    for env in &spec.extra_envs {
        put(&mut manifest.container_mut().unwrap()["env"], json!(env));
    }
    for volume in &spec.extra_volumes {
        let mount = json!({"name": volume.name, "mountPath": volume.mount_path});
        put(&mut manifest.container_mut().unwrap()["volumeMounts"], mount);
        put(&mut manifest.pod["spec"]["volumes"], json!({"name": volume.name, "hostPath": {"path": volume.host_path}}));
    }
    manifest
}

/// One manifest and its ownership record, across rollouts.
#[derive(Clone)]
struct Node {
    text: String,
    owned: Vec<Owned>,
    found: Manifest,
    inherited: Option<Manifest>,
}

impl Node {
    fn new(component: Component) -> Self {
        let found = Manifest::parse(component, fixture(component)).unwrap();
        Self { text: fixture(component).into(), owned: Vec::new(), found, inherited: None }
    }

    fn edit(mut self, old: &str, new: &str) -> Self {
        assert!(self.text.contains(old), "{old}");
        self.text = self.text.replacen(old, new, 1);
        self
    }

    fn live(&self) -> Manifest {
        Manifest::parse(self.found.component, &self.text).unwrap()
    }

    fn plan(&self, fields: &str) -> Result<Plan, String> {
        let spec = section(fields);
        let wanted = render(&self.found, &spec);
        let renders = Renders { found: self.found.clone(), inherited: Vec::from_iter(self.inherited.clone()), wanted };
        Ok(manifest::plan(&self.live(), &self.owned, &renders, &spec)?)
    }

    fn apply(&self, fields: &str) -> Self {
        let plan = self.plan(fields).unwrap();
        let text =
            if plan.restarts() { yaml::rewrite(&self.text, &plan.after.pod).unwrap() } else { self.text.clone() };
        Self { text, owned: plan.owned, found: self.found.clone(), inherited: None }
    }
}
