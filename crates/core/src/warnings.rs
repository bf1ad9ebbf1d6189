//! What a rehearsal finds that may be a mistake, and that stops nothing.

use kubeturn_api::{Component, KubeletSpec, Settings, one_line};

use crate::kubelet::flags;
use crate::kubelet::layers::Layers;
use crate::kubelet::unit::DROP_IN;
use crate::manifest::{Owned, Plan, Slot, Step};
use crate::{fields, list_first};

const MOST_NAMED: usize = 8;

/// Those of `flags` that the component's own log calls deprecated.
pub fn deprecated(component: Component, flags: &[String], log: &str) -> Vec<String> {
    let warn = |name: &String| {
        let field = format!("{}.{name}", component.section());
        if component == Component::Etcd {
            let says_so = |line: &str| line.contains(&format!("--{name} ")) && line.contains("deprecated");
            return log.lines().any(says_so).then(|| format!("{field} is deprecated in this version of etcd"));
        }
        let (_, advice) = log.split_once(&format!("Flag --{name} has been deprecated, "))?;
        Some(match flags::field(name).filter(|_| component == Component::Kubelet) {
            Some(instead) => format!(
                "{field} is deprecated; use kubelet.config.{instead} instead, and name the flag in kubelet.removeArgs"
            ),
            None => format!("{field} is deprecated: {}", one_line(advice.lines().next()?)),
        })
    };
    flags.iter().filter_map(warn).collect()
}

/// Flags that `files` sets and `extraArgs` does too, as when a file takes the place of one on the nodes.
pub fn set_beside_a_file(component: Component, settings: &Settings) -> Vec<String> {
    let (Some(spec), Some(files)) = (settings.control_plane.get(&component), settings.files.get(&component)) else {
        return Vec::new();
    };
    let names_a_file = |path: &str| {
        path.rsplit_once('/').is_some_and(|(folder, name)| folder.contains("/kubeturn") && files.contains_key(name))
    };
    let (from_files, others): (Vec<_>, Vec<_>) = spec.extra_args.iter().partition(|arg| names_a_file(&arg.value));
    let twice = others.iter().filter(|other| from_files.iter().any(|arg| arg.name == other.name));
    let (section, advice) = (component.section(), "unless you mean both, delete it from extraArgs");
    twice.map(|arg| format!("{section}.{} is set by both files and extraArgs; {advice}", arg.name)).collect()
}

/// Deleting an entry from the spec gives it back to the node, which changes nothing if it came from there.
pub fn left_on_pod(plan: &Plan, owned_before: &[Owned]) -> Option<String> {
    let can_be_removed = |slot: &&Slot| match slot {
        Slot::Flag(_) => true,
        Slot::Field(path) => matches!(path.last(), Some(Step::Item { list, .. }) if list == "env" || list == "volumes"),
    };
    let stays = |slot: &&Slot| {
        plan.owned.iter().all(|own| own.slot != **slot)
            && plan.after.get(slot).is_some_and(|value| Some(value) == plan.before.get(slot))
    };
    let left = owned_before.iter().map(|own| &own.slot).filter(can_be_removed).filter(stays);
    let names: Vec<_> = left.map(|slot| fields::name(&plan.after, slot)).collect();
    left_on_node(&names, "removeArgs, removeEnvs or removeVolumes")
}

/// The same for the kubelet's flags.
pub fn left_on_kubelet(before: &Layers, after: &Layers, spec: &KubeletSpec) -> Option<String> {
    let ours = before.flags.iter().filter(|flag| flag.origin == DROP_IN && flag.name != "config-dir");
    let left = ours.filter(|flag| {
        spec.extra_args.iter().all(|arg| arg.name != flag.name) && before.values(&flag.name) == after.values(&flag.name)
    });
    left_on_node(&left.map(|flag| format!("kubelet.{}", flag.name)).collect::<Vec<_>>(), "kubelet.removeArgs")
}

fn left_on_node(names: &[String], lists: &str) -> Option<String> {
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "no longer in the spec, but still in effect as before kubeturn: {}. To take one away, name it in {lists}",
        list_first(MOST_NAMED, names)
    ))
}
