//! Works out one node's settings from a revision's overrides.

use std::collections::BTreeMap;

use kubeturn_api::{AcceptedRisk, Arg, ComponentSpec, FileModes, Guard, NodeSelector, Operator, Settings};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::document::tree;

pub const MOST: usize = 50;

/// The overrides of one revision that match a node, a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Matched(u64);

impl Matched {
    pub fn of(settings: &Settings, labels: &BTreeMap<String, String>) -> Self {
        Self::by(settings, |selector| selector.matches(labels))
    }

    pub fn by(settings: &Settings, matches: impl Fn(&NodeSelector) -> bool) -> Self {
        let matching = settings.overrides.iter().enumerate().filter(|(_, entry)| matches(&entry.selector));
        Self(matching.map(|(index, _)| 1 << index).sum())
    }

    pub fn only(index: usize) -> Self {
        Self(1 << index)
    }

    fn layers(self, settings: &Settings) -> impl Iterator<Item = &Settings> {
        let matching = settings.overrides.iter().enumerate().filter(move |(index, _)| self.0 >> index & 1 == 1);
        matching.map(|(_, entry)| &entry.settings)
    }

    /// The settings of such a node.
    pub fn resolve(self, settings: &Settings) -> Settings {
        let mut resolved = Settings { overrides: Vec::new(), ..settings.clone() };
        for layer in self.layers(settings) {
            for (component, section) in &layer.control_plane {
                cover(resolved.control_plane.entry(*component).or_default(), section);
            }
            for (component, files) in &layer.files {
                resolved.files.entry(*component).or_default().extend(files.clone());
            }
            for (component, variables) in &layer.secret_variables {
                resolved.secret_variables.entry(*component).or_default().extend(variables.clone());
            }
            for (certificate, changes) in &layer.certificate_names {
                let names = resolved.certificate_names.entry(*certificate).or_default();
                names.add = &(&names.add - &changes.remove) | &changes.add;
                names.remove = &(&names.remove - &changes.add) | &changes.remove;
            }
            tree::merge(&mut resolved.kubelet.config, &layer.kubelet.config);
            resolved.kubelet.extra_args.retain(|arg| !layer.kubelet.remove_args.contains(&arg.name));
            replace(&mut resolved.kubelet.extra_args, &layer.kubelet.extra_args, same_flag);
            replace(&mut resolved.kubelet.remove_args, &layer.kubelet.remove_args, String::eq);
            replace(&mut resolved.kubelet.files, &layer.kubelet.files, |a, b| a.name == b.name);
            let registries = &mut resolved.container_runtime.registries;
            replace(registries, &layer.container_runtime.registries, |a, b| a.host == b.host);
            registries.retain(|registry| !registry.is_empty());
            let modes = layer.hardening.file_modes.or(resolved.hardening.file_modes);
            resolved.hardening.file_modes = modes.filter(|modes| *modes != FileModes::Unchanged);
        }
        resolved
    }

    /// An override is the safe way to name one node's address, and the rehearsal shows whether this node has it.
    pub fn implied_risks(self, settings: &Settings) -> impl Iterator<Item = AcceptedRisk> {
        self.layers(settings).flat_map(|layer| &layer.control_plane).flat_map(|(component, section)| {
            let field = |arg: &Arg| format!("{}.{}", component.section(), arg.name);
            section.extra_args.iter().map(move |arg| AcceptedRisk { guard: Guard::NodeAddress, field: field(arg) })
        })
    }
}

/// The shared settings, then every override's.
pub(crate) fn all_layers(settings: &Settings) -> impl Iterator<Item = &Settings> {
    std::iter::once(settings).chain(settings.overrides.iter().map(|entry| &entry.settings))
}

fn same_flag(a: &Arg, b: &Arg) -> bool {
    a.name == b.name
}

fn replace<T: Clone>(lower: &mut Vec<T>, upper: &[T], same: impl Fn(&T, &T) -> bool) {
    lower.retain(|old| !upper.iter().any(|new| same(old, new)));
    lower.extend_from_slice(upper);
}

pub fn cover(lower: &mut ComponentSpec, upper: &ComponentSpec) {
    lower.extra_args.retain(|arg| !upper.remove_args.contains(&arg.name));
    lower.remove_args.retain(|name| upper.extra_args.iter().all(|arg| arg.name != *name));
    replace(&mut lower.extra_args, &upper.extra_args, same_flag);
    replace(&mut lower.remove_args, &upper.remove_args, String::eq);
    lower.extra_envs.retain(|env| !upper.remove_envs.contains(&env.name));
    lower.remove_envs.retain(|name| upper.extra_envs.iter().all(|env| env.name != *name));
    replace(&mut lower.extra_envs, &upper.extra_envs, |a, b| a.name == b.name);
    replace(&mut lower.remove_envs, &upper.remove_envs, String::eq);
    lower.extra_volumes.retain(|volume| !upper.remove_volumes.contains(&volume.name));
    lower.remove_volumes.retain(|name| upper.extra_volumes.iter().all(|volume| volume.name != *name));
    replace(&mut lower.remove_volumes, &upper.remove_volumes, String::eq);
    replace(&mut lower.extra_volumes, &upper.extra_volumes, |a, b| a.name == b.name || a.mount_path == b.mount_path);
    lower.patches.extend_from_slice(&upper.patches);
}

pub(crate) fn check(selector: &NodeSelector) -> Result<(), String> {
    selector.match_expressions.iter().try_for_each(|requirement| {
        let (key, operator) = (&requirement.key, requirement.operator);
        match (matches!(operator, Operator::In | Operator::NotIn), requirement.values.is_empty()) {
            (true, true) => Err(format!("nodeSelector: {key} has the operator {operator:?}, which needs values")),
            (false, false) => Err(format!("nodeSelector: {key} has the operator {operator:?}, which takes no values")),
            _ => Ok(()),
        }
    })
}
