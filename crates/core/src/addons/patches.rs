//! Applies the spec's patches to an addon's pod template, and refuses what they may not change.

use kubeturn_api::{Patch, PatchType, names};
use serde_json::{Value, json};

use super::Addon;
use super::template::Template;
use crate::document::tree::Tree;
use crate::{items, manifest, text};

/// Stands in for a locked value, so that a patch is found out even if it sets what is there. At an upgrade it would not.
const LOCKED: &str = "(locked)";

/// The fields of the addon's own container that a patch may not change, each with the reason.
fn locked(addon: Addon) -> &'static [(&'static str, &'static str)] {
    const IMAGE: (&str, &str) = ("image", "kubeadm sets it at each upgrade");
    match addon {
        Addon::KubeProxy => &[IMAGE],
        Addon::CoreDns => &[IMAGE, ("resources", "use coreDNS.resources")],
    }
}

fn blame(addon: Addon, index: usize, why: &str) -> String {
    format!("{}.patches[{index}] {why}", addon.section())
}

/// What can be said without the workload. The error starts with the field.
pub(crate) fn check(addon: Addon, patches: &[Patch]) -> Result<(), String> {
    let bare = Template::of(&json!({"spec": {"template": {"spec": {"containers": [{"name": addon.name()}]}}}}));
    for (index, patch) in patches.iter().enumerate() {
        if let Some(field) = outside_template(patch) {
            let instead = match (addon, field.as_str()) {
                (Addon::CoreDns, "spec.replicas") => "; use coreDNS.replicas",
                _ => "",
            };
            let why = format!("names {field}, but may change only what is in the {}'s spec.template", addon.kind());
            return Err(blame(addon, index, &(why + instead)));
        }
        // A JSON patch fits only the real one.
        if patch.kind != PatchType::Json {
            apply_one(addon, &bare, patch, &mut 0).map_err(|why| blame(addon, index, &why))?;
        }
    }
    Ok(())
}

fn outside_template(patch: &Patch) -> Option<String> {
    if patch.kind == PatchType::Json {
        let pointers = items(&patch.patch).iter().flat_map(|operation| [&operation["path"], &operation["from"]]);
        let outside = pointers.filter_map(Value::as_str).find(|pointer| !pointer.starts_with("/spec/template/"))?;
        return Some(outside.strip_prefix('/').unwrap_or("the whole object").replace('/', "."));
    }
    let other = |object: &Value, own: &str| object.as_object()?.keys().find(|key| *key != own).cloned();
    other(&patch.patch, "spec").or_else(|| Some(format!("spec.{}", other(&patch.patch["spec"], "template")?)))
}

/// The error starts with the field.
pub fn apply(addon: Addon, found: &Template, patches: &[Patch]) -> Result<Template, String> {
    let (mut template, mut copied) = (found.clone(), 0);
    for (index, patch) in patches.iter().enumerate() {
        template = apply_one(addon, &template, patch, &mut copied).map_err(|why| blame(addon, index, &why))?;
    }
    match harm(addon, &template).filter(|why| harm(addon, found) != Some(why)) {
        Some(why) => Err(format!("{}.patches {why}", addon.section())),
        None => Ok(template),
    }
}

fn apply_one(addon: Addon, template: &Template, patch: &Patch, copied: &mut usize) -> Result<Template, String> {
    let own = |field| ["spec", "containers", addon.name(), field];
    let mut masked = template.clone();
    for (field, _) in locked(addon) {
        masked.set(&own(field), LOCKED.into());
    }
    let workload = manifest::patched(json!({"spec": {"template": masked.to_value()}}), patch, copied)
        .map_err(|why| format!("does not fit the {}: {why}", addon.kind()))?;
    check_outline(addon, &workload["spec"]["template"])?;
    let mut patched = Template::of(&workload);
    for (field, why) in locked(addon) {
        if *patched.get(&own(field)) != LOCKED {
            return Err(format!("may not set or remove the {field} of the container {addon}: {why}"));
        }
        patched.set(&own(field), template.get(&own(field)).clone());
    }
    Ok(patched)
}

/// Refuses what a [`Template`] would drop in silence.
fn check_outline(addon: Addon, template: &Value) -> Result<(), String> {
    let mut keys = template.as_object().into_iter().flat_map(Tree::keys);
    if let Some(key) = keys.find(|key| !["metadata", "spec"].contains(&key.as_str())) {
        return Err(format!("names spec.template.{key}; a pod's fields go in spec.template.spec"));
    }
    for pointer in ["/metadata", "/metadata/labels"] {
        if template.pointer(pointer).is_some_and(|value| !value.is_object() && !value.is_null()) {
            return Err(format!("must leave spec.template{} a map", pointer.replace('/', ".")));
        }
    }
    let containers: Vec<_> = items(&template["spec"]["containers"]).iter().map(|it| text(&it["name"])).collect();
    if !containers.contains(&addon.name()) {
        return Err(format!("leaves no container named {addon}"));
    }
    if containers.iter().enumerate().any(|(index, name)| name.is_empty() || containers[..index].contains(name)) {
        return Err("leaves a container without a name of its own".into());
    }
    if template["metadata"]["labels"].get(names::CHANGE).is_some() {
        return Err(format!("may not set the label {}, with which kubeturn restarts the pods", names::CHANGE));
    }
    Ok(())
}

/// Faults that neither the API server nor a canary would show.
fn harm(addon: Addon, template: &Template) -> Option<&'static str> {
    let spec = template.spec();
    if items(&spec["volumes"]).iter().all(|volume| volume["configMap"]["name"] != addon.name()) {
        return Some("may not remove the volume of the addon's ConfigMap: no setting would reach the pods");
    }
    let asks_the_cluster = match text(&spec["dnsPolicy"]) {
        "" | "ClusterFirst" => spec["hostNetwork"] != true,
        policy => policy == "ClusterFirstWithHostNet",
    };
    (addon == Addon::CoreDns && asks_the_cluster)
        .then_some("may not set a dnsPolicy that makes CoreDNS its own resolver: that is a loop. Use Default or None")
}
