//! Unified diffs, for whoever reviews a change.

use kubeturn_api::{Diff, names};
use serde_json::json;
use similar::TextDiff;

use crate::credential::{self, HIDDEN};
use crate::manifest::{Manifest, Plan, Slot, Step};
use crate::{fields, yaml};

/// Its hunks, with three lines of context. Empty if the texts have the same lines.
pub fn unified(old: &str, new: &str) -> String {
    let [old, new] = [old, new].map(|text| text.lines().flat_map(|line| [line, "\n"]).collect::<String>());
    TextDiff::from_lines(&old, &new).unified_diff().to_string()
}

/// `None` if the texts have the same lines. It hides credentials, since every agent can read the ledger.
pub fn of_text(name: &str, old: &str, new: &str) -> Option<Diff> {
    hiding(credential::is_in_line, name, old, new)
}

/// The same for part of a pod in YAML, where a `key` is that of a toleration or a selector.
pub fn of_pod(name: &str, old: &str, new: &str) -> Option<Diff> {
    let is_private =
        |line: &str| !line.trim_start_matches([' ', '-']).starts_with("key: ") && credential::is_in_line(line);
    hiding(is_private, name, old, new)
}

fn hiding(is_private: fn(&str) -> bool, name: &str, old: &str, new: &str) -> Option<Diff> {
    // A key's lines look like any others.
    let has_key = [old, new].iter().any(|text| text.contains("PRIVATE KEY-----"));
    let show = |line: &str| match line.split_at_checked(1) {
        Some((sign @ ("+" | "-" | " "), rest)) if has_key || is_private(&rest.replace(HIDDEN, "")) => {
            format!("{sign}{HIDDEN}\n")
        }
        _ => format!("{line}\n"),
    };
    let text: String = unified(old, new).lines().map(show).collect();
    (!text.is_empty()).then(|| Diff { name: name.into(), text })
}

/// What patches change in a pod, or no longer change. It has only those fields, so that like nodes get one diff.
pub fn of_patches(plan: &Plan) -> Option<Diff> {
    let mut slots = plan.before.differences(&plan.after);
    slots.retain(|slot| is_patched(plan, slot) && !fields::name(&plan.after, slot).ends_with(names::RESTARTED));
    let component = plan.after.component;
    let excerpt = |whole: &Manifest| {
        let whole = whole.concealed(&plan.secret_variables);
        let mut part = Manifest { component, pod: json!({"spec": {"containers": [{"name": component.name()}]}}) };
        for slot in &slots {
            let value = whole.get(slot);
            // `concealed` knows only the main container's flags and variables.
            let is_private = matches!(slot, Slot::Field(_))
                && value.as_ref().is_some_and(|value| credential::is_in_value(&fields::name(&whole, slot), value));
            part.set(slot, if is_private { Some(HIDDEN.into()) } else { value });
        }
        yaml::emit_for_people(&part.pod).unwrap_or_default()
    };
    of_text(&plan.after.field("patches"), &excerpt(&plan.before), &excerpt(&plan.after))
}

/// Flags, variables and volumes have fields of their own, which read better as one line each.
fn is_patched(plan: &Plan, slot: &Slot) -> bool {
    let has_own_field = match slot {
        Slot::Flag(_) => true,
        Slot::Field(path) => {
            matches!(path.last(), Some(Step::Item { list, .. }) if ["env", "volumes", "volumeMounts"].contains(&&**list))
        }
    };
    !has_own_field || plan.unpatched.get(slot) != plan.after.get(slot)
}
