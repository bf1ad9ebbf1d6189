//! Names what a change touches, in the spec's terms, for messages.

use kubeturn_api::names;

use crate::list_first;
use crate::manifest::{Manifest, Slot, Step};

const MOST_NAMED: usize = 8;

pub fn name(manifest: &Manifest, slot: &Slot) -> String {
    let step = |step: &Step| match step {
        Step::Key(key) => key.clone(),
        Step::Item { list, id } => format!("{list}[{}]", id.as_str().map_or_else(|| id.to_string(), String::from)),
    };
    match slot {
        Slot::Flag(flag) => manifest.field(flag),
        Slot::Field(path) => {
            let path = path.iter().map(step).collect::<Vec<_>>().join(".");
            manifest.field(path.trim_start_matches(&format!("spec.containers[{}].", manifest.component)))
        }
    }
}

pub fn changed(before: &Manifest, after: &Manifest) -> Vec<String> {
    let named = before.differences(after).into_iter().map(|slot| name(after, &slot));
    named.filter(|name| !name.ends_with(names::RESTARTED)).collect()
}

/// A sentence to follow a component's error.
pub fn blame(fields: &[String]) -> String {
    if fields.is_empty() {
        return "No setting changed".into();
    }
    format!("Changed: {}", list_first(MOST_NAMED, fields))
}
