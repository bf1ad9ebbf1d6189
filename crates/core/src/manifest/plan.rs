//! Works out one component's new manifest.

use std::collections::{BTreeSet, HashSet};

use kubeturn_api::{ComponentSpec, Patch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Manifest, PatchError, Slot, Step, patch};
use crate::document::quantity;
use crate::{items, text, variables};

/// A slot that kubeturn has set, and what to return it to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Owned {
    pub slot: Slot,
    pub original: Original,
    /// It is a variable from a Secret, so its value must not show even when it leaves the spec.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secret: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Original {
    /// Whatever kubeadm renders when the slot is given back, which may be after an upgrade.
    Default,
    Absent,
    Value(Value),
}

/// What the node's own kubeadm writes for three configurations.
#[derive(Clone, Debug)]
pub struct Renders {
    /// Without anything from kubeturn.
    pub found: Manifest,
    /// With what kubeturn has published lately. Only for a node that may have joined with it and has no record yet.
    pub inherited: Vec<Manifest>,
    /// With the new settings.
    pub wanted: Manifest,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub before: Manifest,
    /// The live manifest without kubeturn's changes.
    pub unowned: Manifest,
    /// What kubeadm would leave after an upgrade.
    pub unpatched: Manifest,
    pub after: Manifest,
    pub owned: Vec<Owned>,
    /// Those that come from a Secret, before or after.
    pub secret_variables: BTreeSet<String>,
}

impl Plan {
    pub fn restarts(&self) -> bool {
        !self.before.differences(&self.after).is_empty()
    }
}

/// The error names the patch at fault.
pub fn plan(live: &Manifest, owned: &[Owned], renders: &Renders, spec: &ComponentSpec) -> Result<Plan, PatchError> {
    plan_from(live, give_back(live, owned, renders), owned, renders, spec)
}

/// `unowned` is the manifest to which the spec is applied.
pub(crate) fn plan_from(
    live: &Manifest,
    unowned: Manifest,
    owned: &[Owned],
    renders: &Renders,
    spec: &ComponentSpec,
) -> Result<Plan, PatchError> {
    let mut unpatched = unowned.clone();
    // The difference also brings what kubeadm derives from a flag, such as a probe's address.
    let mut slots = renders.found.differences(&renders.wanted);
    slots.extend(named_slots(&unowned, &renders.wanted, spec));
    let wanted = renders.wanted.index();
    unpatched.set_all(slots.iter().map(|slot| (slot, wanted.get(slot))));
    // kubeadm sorts repeated flags and drops authorization modes that it does not know. The spec has the last word.
    unpatched.set_args(&spec.extra_args);

    let mut after = patch::apply_all(unpatched.clone(), &spec.patches)?;

    slots.extend(unowned.differences(&after));
    keep_spelling(live, &mut unpatched);
    keep_spelling(live, &mut after);
    let secret_variables = secret_variables(live, owned, spec);
    let secret_slots: HashSet<_> = variables::secret_names(spec).map(|name| live.container_slot("env", name)).collect();
    let (mut seen, found, was) = (HashSet::new(), renders.found.index(), unowned.index());
    let own = |slot: &Slot| {
        let secret = secret_slots.contains(slot);
        let original = match was.get(slot) {
            // kubeadm's configuration is about to lose it for good.
            Some(value) if secret => Original::Value(value),
            value if value == found.get(slot) => Original::Default,
            Some(value) => Original::Value(value),
            None => Original::Absent,
        };
        Owned { slot: slot.clone(), original, secret }
    };
    let owned = slots.iter().filter(|slot| seen.insert(*slot)).map(own).collect();
    Ok(Plan { before: live.clone(), unowned, unpatched, after, owned, secret_variables })
}

/// Those that come from a Secret, on the node now or in `spec`.
pub fn secret_variables(live: &Manifest, owned: &[Owned], spec: &ComponentSpec) -> BTreeSet<String> {
    let was_secret = |name: &String| owned.iter().any(|own| own.secret && own.slot == live.container_slot("env", name));
    let earlier = items(&live.container()["env"]).iter().map(|env| text(&env["name"]).to_owned()).filter(was_secret);
    variables::secret_names(spec).cloned().chain(earlier).collect()
}

/// What kubeadm renders, with the spec's patches on it. One that fits only the live manifest is left out.
pub fn with_patches(render: &Manifest, live: &Manifest, patches: &[Patch]) -> Manifest {
    let mut result = render.clone();
    for one in patches.chunks(1) {
        result = patch::apply_all(result.clone(), one).unwrap_or(result);
    }
    keep_spelling(live, &mut result);
    result
}

/// `readOnly: false` or `cpu: 0.5` in a hand edit is no reason to restart for a spec that says the same in other words.
fn keep_spelling(live: &Manifest, new: &mut Manifest) {
    for slot in live.differences(new) {
        let Slot::Field(path) = &slot else { continue };
        let [old, wanted] = [live, &*new].map(|manifest| manifest.get(&slot).unwrap_or_default());
        let means_the_same = match path.last() {
            Some(Step::Item { list, .. }) if ["env", "volumeMounts", "volumes"].contains(&list.as_str()) => {
                without_defaults(&old) == without_defaults(&wanted)
            }
            _ if path.contains(&Step::Key("resources".into())) => {
                quantity::of(&old).is_some_and(|size| Some(size) == quantity::of(&wanted))
            }
            _ => false,
        };
        if means_the_same {
            new.set(&slot, Some(old));
        }
    }
}

/// Of a variable, a mount or a volume.
fn without_defaults(value: &Value) -> Value {
    let Value::Object(fields) = value else { return value.clone() };
    let is_default = |key: &str, value: &Value| match key {
        "readOnly" => *value == false,
        "type" | "value" => value == "",
        "apiVersion" => value == "v1",
        "divisor" => value == "0",
        _ => false,
    };
    let kept = fields.iter().filter(|(key, value)| !is_default(key, value));
    kept.map(|(key, value)| (key, without_defaults(value))).collect()
}

/// The live manifest as it would be had kubeturn never touched it.
pub(crate) fn give_back(live: &Manifest, owned: &[Owned], renders: &Renders) -> Manifest {
    let mut manifest = live.clone();
    for inherited in &renders.inherited {
        for slot in renders.found.differences(inherited).iter().filter(|slot| live.get(slot) == inherited.get(slot)) {
            manifest.set(slot, renders.found.get(slot));
        }
    }
    for Owned { slot, original, .. } in owned {
        let value = match original {
            Original::Default => renders.found.get(slot),
            Original::Absent => None,
            Original::Value(value) => Some(value.clone()),
        };
        manifest.set(slot, value);
    }
    manifest
}

/// These are enforced even where the renders agree, since the live file may not.
fn named_slots(live: &Manifest, wanted: &Manifest, spec: &ComponentSpec) -> Vec<Slot> {
    let flags = spec.extra_args.iter().map(|arg| &arg.name).chain(&spec.remove_args);
    let mut slots: Vec<_> = flags.cloned().map(Slot::Flag).collect();
    let variables = spec.extra_envs.iter().map(|env| &env.name).chain(&spec.remove_envs);
    slots.extend(variables.map(|name| live.container_slot("env", name)));
    for name in spec.extra_volumes.iter().map(|volume| &volume.name).chain(&spec.remove_volumes) {
        // The volume of that name is replaced, wherever it was mounted.
        let mounts = [live, wanted].into_iter().flat_map(|side| items(&side.container()["volumeMounts"]));
        let paths = mounts.filter(|mount| mount["name"] == **name).map(|mount| text(&mount["mountPath"]));
        slots.extend(paths.map(|path| live.container_slot("volumeMounts", path)));
        slots.push(Manifest::volume_slot(name));
    }
    slots
}
