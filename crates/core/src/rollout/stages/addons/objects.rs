//! Writes a change to an addon's ConfigMap and workload, and afterwards gives the workload its own pace back.

use std::collections::BTreeSet;

use kubeturn_api::names;
use serde_json::{Value, json};

use super::work::differing;
use super::{Stage, core_dns, request};
use crate::addons::Addon;
use crate::addons::objects::{self, Kind};
use crate::addons::view::View;
use crate::document::tree::{Path, Tree};
use crate::rollout::ledger::AddonChange;

/// The fields of a workload's spec that say how it rolls.
pub fn pace(addon: Addon, view: &View) -> Value {
    let spec = &view.workload["spec"];
    match addon {
        Addon::KubeProxy => json!({"updateStrategy": spec["updateStrategy"]}),
        Addon::CoreDns => json!({"strategy": spec["strategy"], "minReadySeconds": spec["minReadySeconds"]}),
    }
}

/// Whether the field is in the addon's ConfigMap. The others are in its workload.
pub fn is_in_file(addon: Addon, path: &Path) -> bool {
    addon == Addon::KubeProxy || path[0] == "corefile"
}

/// The fields that the change sets and that `live` does not have. The others are free to move, as replicas may.
pub fn lacking(change: &AddonChange, live: &Tree) -> BTreeSet<Path> {
    &differing(live, change.target()) & &differing(&change.before, &change.after)
}

/// Whether the change's present attempt has written the object.
pub fn has_written(change: &AddonChange, object: &Value) -> bool {
    object["metadata"]["annotations"][names::PUBLISHED] == change.attempt.to_string().as_str()
}

/// The label that the pod template is to have. A new one restarts the pods.
pub fn template_mark(addon: Addon, change: &AddonChange, must_restart: bool) -> Option<u64> {
    let needs_restart = |key: &String| key != "replicas" && change.before.get(key) != change.after.get(key);
    let restarts = must_restart
        || !change.template.edits.is_empty()
        || change.before.keys().chain(change.after.keys()).any(needs_restart);
    match (&change.undo, addon) {
        (_, Addon::CoreDns) if !restarts => change.old_mark,
        (None, _) => Some(change.mark),
        // Its pods that were never restarted are then up to date again.
        (Some(_), Addon::KubeProxy) => change.old_mark,
        // Any of its pods may have reloaded the file.
        (Some(_), Addon::CoreDns) => Some(change.attempt),
    }
}

pub fn write_file(ctx: &mut Stage, addon: Addon, view: &View, change: &AddonChange) {
    let data = json!({"data": {addon.file(): objects::file(addon, view, change.target())}});
    request(ctx, objects::patch(Kind::ConfigMap, &view.config_map, change.attempt, data));
}

/// Also sets the workload's own pace aside.
pub fn write_workload(ctx: &mut Stage, addon: Addon, view: &View, change: &AddonChange, mark: Option<u64>) {
    let mut spec = match addon {
        Addon::KubeProxy => json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}),
        Addon::CoreDns => core_dns::spec(view, change),
    };
    spec["template"] = template_patch(addon, view, change, mark);
    request(ctx, objects::patch(Kind::Workload(addon), &view.workload, change.attempt, json!({"spec": spec})));
}

pub fn restore_pace(ctx: &mut Stage, addon: Addon, view: &View, change: &AddonChange) {
    let mut spec = change.pace.clone();
    for strategy in ["updateStrategy", "strategy"] {
        if let Some(Value::Object(strategy)) = spec.get_mut(strategy) {
            // In a patch, only a null removes what the change has added.
            strategy.entry("rollingUpdate").or_insert(Value::Null);
        }
    }
    if addon == Addon::KubeProxy && change.undo.is_some() {
        // However the undo ended, the DaemonSet must not go on to restart the other nodes.
        spec["template"] = template_patch(addon, view, change, change.old_mark);
    }
    request(ctx, objects::patch(Kind::Workload(addon), &view.workload, change.attempt, json!({"spec": spec})));
}

fn template_patch(addon: Addon, view: &View, change: &AddonChange, mark: Option<u64>) -> Value {
    let wanted = objects::sized(addon, change.target_template(view.template()), change.target());
    objects::template_patch(view, &wanted, mark)
}
