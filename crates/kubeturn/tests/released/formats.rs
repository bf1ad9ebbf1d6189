//! Ties each format number to the fields and values that a record of that format can hold.
//!
//! The first release looks only at the number. After a rollback it would drop any field that came without a new one.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use kubeturn_agent::commands::joining::{BUNDLE_FORMAT, Bundle};
use kubeturn_agent::transaction::{JOURNAL_FORMAT, Journal};
use kubeturn_api::{ORDER_FORMAT, Order};
use kubeturn_core::rollout::{LEDGER_FORMAT, Ledger};
use kubeturn_core::{items, text};
use schemars::{JsonSchema, schema_for};
use serde_json::{Value, json};

use crate::root;

/// Lists a schema as lines that do not depend on the names of Rust types, or on comments.
struct Shape<'a> {
    whole: &'a Value,
    /// The types that the walk is inside of, each with its path, since settings hold settings.
    open: Vec<(&'a str, String)>,
    lines: BTreeSet<String>,
}

impl<'a> Shape<'a> {
    fn of<T: JsonSchema>() -> BTreeSet<String> {
        let whole = json!(schema_for!(T));
        let mut shape = Shape { whole: &whole, open: Vec::new(), lines: BTreeSet::new() };
        shape.walk(&whole, "");
        shape.lines
    }

    fn walk(&mut self, schema: &'a Value, path: &str) {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.follow(reference, path);
        }
        let choices: Vec<_> = ["oneOf", "anyOf", "allOf"].iter().flat_map(|word| items(&schema[word])).collect();
        let values: Vec<_> = items(&schema["enum"]).iter().chain(schema.get("const")).collect();
        let children = children(schema);
        if choices.is_empty() && values.is_empty() && children.is_empty() && schema["type"] != "null" {
            self.lines.insert(format!("{path}: {}", type_name(schema)));
        }
        for choice in choices {
            self.walk(choice, path);
        }
        for value in values {
            self.lines.insert(format!("{path} = {value}"));
        }
        for (step, child) in children {
            self.walk(child, &format!("{path}{step}"));
        }
    }

    fn follow(&mut self, reference: &'a str, path: &str) {
        if let Some((_, outer)) = self.open.iter().find(|(name, _)| *name == reference) {
            self.lines.insert(format!("{path}: as {outer}"));
            return;
        }
        self.open.push((reference, path.into()));
        self.walk(self.whole.pointer(reference.trim_start_matches('#')).unwrap(), path);
        self.open.pop();
    }
}

/// The schemas inside an object or a list, each with the step that leads to it.
fn children(schema: &Value) -> Vec<(String, &Value)> {
    let fields: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    let is_map_by_enum = fields.len() > 1
        && schema["additionalProperties"] == false
        && fields.iter().all(|field| field.1 == fields[0].1);
    if is_map_by_enum {
        let keys: Vec<_> = fields.iter().map(|(key, _)| key.as_str()).collect();
        return vec![(format!(".({})", keys.join("|")), fields[0].1)];
    }
    let mut children: Vec<_> = fields.into_iter().map(|(name, field)| (format!(".{name}"), field)).collect();
    for (index, item) in items(&schema["prefixItems"]).iter().enumerate() {
        children.push((format!("[{index}]"), item));
    }
    for (word, step) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema.get(word).is_some_and(|child| *child != false) {
            children.push((step.into(), &schema[word]));
        }
    }
    children
}

fn type_name(schema: &Value) -> &str {
    match &schema["type"] {
        Value::String(name) => name,
        // The second is "null".
        Value::Array(names) => text(&names[0]),
        _ => "anything",
    }
}

/// What is wrong, if the type is not what `tests/formats` has for this number.
fn departure<T: JsonSchema>(kind: &str, format: u32) -> Option<String> {
    let today = Shape::of::<T>();
    let name = format!("{kind}-{format}.txt");
    let Ok(pinned) = fs::read_to_string(root().join("tests/formats").join(&name)) else {
        let draft = Path::new(env!("CARGO_TARGET_TMPDIR")).join(&name);
        fs::write(&draft, today.into_iter().map(|line| line + "\n").collect::<String>()).unwrap();
        return Some(format!("Format {format} of the {kind} is new. Copy {} to tests/formats.", draft.display()));
    };
    let pinned: BTreeSet<_> = pinned.lines().map(String::from).collect();
    let (added, removed): (Vec<_>, Vec<_>) = (today.difference(&pinned).collect(), pinned.difference(&today).collect());
    (today != pinned).then(|| {
        format!(
            "The {kind} is no longer format {format}. Added: {added:#?}\nRemoved: {removed:#?}\n\
             Raise {}_FORMAT, and leave tests/formats/{name} as it is. If no release has format {format}, delete that \
             file instead. See \"Adding a stored field\" in docs/contributing.md.",
            kind.to_uppercase()
        )
    })
}

#[test]
fn a_new_stored_field_or_value_needs_a_new_format_number() {
    let departures = [
        departure::<Ledger>("ledger", LEDGER_FORMAT),
        departure::<Journal>("journal", JOURNAL_FORMAT),
        departure::<Order>("order", ORDER_FORMAT),
        departure::<Bundle>("bundle", BUNDLE_FORMAT),
    ];
    let departures: Vec<_> = departures.into_iter().flatten().collect();
    assert!(departures.is_empty(), "{}", departures.join("\n\n"));
}

/// After a rollback, only the ledger's number stops a controller of format 1 from replacing a later node's agent.
#[test]
fn a_new_journal_format_needs_a_new_ledger_format() {
    assert_ne!((JOURNAL_FORMAT.min(2), LEDGER_FORMAT), (2, 1), "raise LEDGER_FORMAT too");
}
