//! Says how an addon's pod template changes or has drifted, in the spec's terms.

use kubeturn_api::{Diff, Difference};
use serde_json::{Value, json};

use crate::addons::Addon;
use crate::addons::patched::Edit;
use crate::credential::{self, HIDDEN};
use crate::document::tree::{self, Tree};
use crate::{diffs, drift, yaml};

fn within(edit: &Edit) -> String {
    format!("template.{}", edit.path.join("."))
}

pub fn name(addon: Addon, edit: &Edit) -> String {
    format!("{}.{}", addon.section(), within(edit))
}

pub fn difference(addon: Addon, edit: &Edit) -> Difference {
    let side = |value: &Value| Tree::from_iter([(within(edit), value.clone())]);
    drift::leaf(addon.section(), &vec![within(edit)], &side(&edit.after), &side(&edit.before))
}

/// It has only the fields that change.
pub fn diff(addon: Addon, edits: &[Edit]) -> Option<Diff> {
    let excerpt = |side: fn(&Edit) -> &Value| {
        let mut part = Tree::new();
        for edit in edits.iter().filter(|edit| !side(edit).is_null()) {
            let is_private = credential::is_in_value(&within(edit), side(edit));
            tree::set(&mut part, &edit.path, Some(if is_private { HIDDEN.into() } else { side(edit).clone() }));
        }
        if part.is_empty() { String::new() } else { yaml::emit_for_people(&json!(part)).unwrap_or_default() }
    };
    let [old, new] = [excerpt(|edit| &edit.before), excerpt(|edit| &edit.after)];
    diffs::of_pod(&format!("{}.patches", addon.section()), &old, &new)
}
