//! How the pod templates of kube-proxy and CoreDNS differ from kubeadm's, as a patch.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Notes, entries, freeze, left_out, pod};
use crate::stock;
use kubeturn_core::addons::template::Template;
use kubeturn_core::addons::view::View;
use kubeturn_core::addons::{Addon, patches};
use kubeturn_core::document::tree::{self, Tree};
use kubeturn_core::{credential, items, list, text, yaml};

/// The fields of a pod's spec that are exported. The others change with kubeadm's version or with the host that ran it.
const PLACEMENT: [&str; 5] =
    ["affinity", "nodeSelector", "priorityClassName", "tolerations", "topologySpreadConstraints"];
const RESTARTED: [&str; 3] = ["metadata", "annotations", "kubectl.kubernetes.io/restartedAt"];

/// Adds a patch for whatever the section's present ones do not explain.
pub(super) fn describe(addon: Addon, view: &View, config: &Value, section: &mut Tree, notes: &mut Notes) {
    name_the_rest(addon, view, notes);
    let field = format!("{}.patches", addon.section());
    let patch = match patch(addon, view, config, section, notes) {
        Ok(Some(patch)) => patch,
        Ok(None) => return,
        Err(why) => return notes.add(left_out(&format!("the pod template of {addon}"), &why)),
    };
    // kubectl takes a null in a resource as an order to leave the field out.
    let as_text = pod::has_null(&patch).then(|| yaml::emit(&patch).unwrap_or_else(|_| patch.to_string()));
    let mut with_it = section.clone();
    let all = with_it.entry("patches").or_insert(Value::Null);
    entries::append(all, [json!({"patch": as_text.map_or(patch, Value::from)})]);
    match freeze(&json!({addon.section(): with_it}), config) {
        Ok(_) => *section = with_it,
        Err(why) => notes.add(left_out(&field, &why)),
    }
}

fn patch(
    addon: Addon,
    view: &View,
    config: &Value,
    section: &Tree,
    notes: &mut Notes,
) -> Result<Option<Value>, String> {
    let mut exported = vec![vec!["metadata", "labels"], vec!["metadata", "annotations"]];
    exported.extend(PLACEMENT.map(|key| vec!["spec", key]));
    if addon == Addon::KubeProxy {
        exported.push(vec!["spec", "containers", addon.name(), "resources"]);
    }
    let stock = Template::of(&json!({"spec": {"template": stock::addons::pod_template(addon)}}));
    let mut live = view.template();
    live.set(&RESTARTED, Value::Null);
    let mut unedited = live.clone();
    for path in &exported {
        unedited.set(path, stock.get(path).clone());
    }
    let present = freeze(&json!({addon.section(): section}), config)?.settings;
    let expected = patches::apply(addon, &unedited, addon.patches(&present))
        .map_err(|why| format!("it cannot be compared with the present spec, since {why}"))?;

    let mut wanted = expected.clone();
    for path in expected.differences(&live) {
        let (asked, value) = (expected.get(&path), live.get(&path));
        let is_exported = exported.iter().any(|part| path.get(..part.len()).is_some_and(|start| start == *part));
        let is_respelt =
            path.iter().any(|key| key == "resources") && !asked.is_null() && tree::same(asked, Some(value));
        if !is_exported || is_respelt {
            continue;
        }
        let name = path.join(".");
        if credential::is_in_value(&name, value) {
            notes.add(left_out(&format!("{name} of {addon}'s pods"), "it holds a credential"));
        } else {
            wanted.set(&path, value.clone());
        }
    }
    let [from, to] = [expected, wanted].map(|template| json!({"spec": {"template": template.to_value()}}));
    Ok(pod::patch("", &from, &to))
}

/// Names the other fields of the pod's spec that someone besides kubeadm and kubeturn has written.
fn name_the_rest(addon: Addon, view: &View, notes: &mut Notes) {
    let written = |fields: &Value| -> Vec<String> {
        let keys = fields.as_object().into_iter().flat_map(Tree::keys);
        keys.filter_map(|key| Some(key.strip_prefix("f:")?.to_owned())).collect()
    };
    let own = format!("k:{}", json!({"name": addon.name()}));
    let (mut editors, mut fields) = (BTreeSet::new(), BTreeSet::new());
    for entry in items(&view.workload["metadata"]["managedFields"]) {
        let (manager, spec) = (text(&entry["manager"]), &entry["fieldsV1"]["f:spec"]["f:template"]["f:spec"]);
        let mut others = written(spec);
        let mut containers = spec["f:containers"].as_object().into_iter().flat_map(Tree::keys);
        let has_more_containers = containers.any(|key| key.starts_with("k:") && *key != own);
        others.retain(|key| !PLACEMENT.contains(&key.as_str()) && (key != "containers" || has_more_containers));
        let in_container = written(&spec["f:containers"][&own]).into_iter();
        others.extend(in_container.filter(|key| !["name", "resources"].contains(&key.as_str())));
        if !others.is_empty() && !["kubeadm", "kubeturn"].contains(&manager) {
            editors.insert(manager);
            fields.extend(others);
        }
    }
    if !fields.is_empty() {
        let why = format!(
            "written by {}. kubeadm upgrade resets what {}.patches does not name",
            list(editors),
            addon.section()
        );
        notes.add(left_out(&format!("{} in the pod template of {addon}", list(fields)), &why));
    }
}
