//! Tells what a write of the ledger changed, by the names that it is stored with.

use kubeturn_core::rollout::Ledger;
use serde_json::{Value, json};

use super::words::fields;

/// The records that say which step a rollout is at, and their fields. `*` stands for every key.
const STEPS: [(&str, &[&str]); 24] = [
    ("rollout.revision", &["id"]),
    ("errands.*", &["task", "chore", "sharesRehearsal"]),
    ("claim", &["node", "task", "step", "restarts", "drains"]),
    ("nodes.*", &["revision", "isDue"]),
    ("rollout.delay", &["node", "reason"]),
    ("rollout.failure", &["node", "reason", "undoFailed"]),
    ("applied", &["id"]),
    ("publishing", &["attempt"]),
    ("renewal", &["requested"]),
    ("workers.visits.*", &["task", "step"]),
    ("workers.holds.*", &["reason", "setbacks"]),
    ("workers.failure", &["node", "reason", "undoFailed"]),
    ("workers.applied", &["id"]),
    ("workers", &["unknown", "publishing"]),
    ("addons.stages.*.rehearsal", &["attempt", "passed"]),
    ("addons.stages.*.change", &["step", "batch", "isProven"]),
    ("addons.stages.*.change.undo", &["reason"]),
    ("addons.stages.*.failure", &["reason"]),
    ("addons", &["revision"]),
    ("drift.turn", &["node", "isOver"]),
    ("drift", &["calls"]),
    ("campaign.rest", &["reason"]),
    ("encryption", &["pass", "keyring", "isPublished"]),
    ("history.0", &["revision", "outcome"]),
];

/// A line for each record that has ended, begun or changed.
pub(super) fn changes(before: &Ledger, after: &Ledger) -> String {
    let (before, after) = (steps(before), steps(after));
    let ended = before.iter().filter(|(path, _)| after.iter().all(|(kept, _)| kept != path));
    let mut lines: Vec<_> = ended.map(|(path, _)| format!("{path} ends")).collect();
    lines.extend(after.iter().filter(|step| !before.contains(step)).map(|(path, values)| format!("{path}:{values}")));
    if lines.is_empty() { "saved, at the same step".into() } else { lines.join("\n") }
}

/// Each record's path, and its fields in words.
fn steps(ledger: &Ledger) -> Vec<(String, String)> {
    let (stored, mut steps) = (json!(ledger), Vec::new());
    for (pattern, names) in STEPS {
        steps.extend(find(&stored, pattern).into_iter().map(|(path, record)| (path, fields(record, names))));
    }
    steps.retain(|(_, values)| !values.is_empty());
    steps
}

fn find<'a>(stored: &'a Value, pattern: &str) -> Vec<(String, &'a Value)> {
    let at = |path: &str| stored.pointer(&format!("/{}", path.replace('.', "/")));
    let paths = match pattern.split_once(".*") {
        Some((parent, rest)) => {
            let keys = at(parent).and_then(Value::as_object).into_iter().flat_map(|map| map.keys());
            keys.map(|key| format!("{parent}.{key}{rest}")).collect()
        }
        None => vec![pattern.to_owned()],
    };
    paths.into_iter().filter_map(|path| at(&path).map(|record| (path, record))).collect()
}
