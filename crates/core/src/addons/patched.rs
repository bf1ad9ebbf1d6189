//! Which fields of an addon's pod template are kubeturn's, and the way from the live template to the patched one.
//!
//! The earlier patches are taken back first, so going from A to B ends where going straight to B does. The API server
//! fills in defaults and respells values. A dry run shows how, and each field is recorded in both spellings, so that
//! every comparison is exact.

use kubeturn_api::Patch;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::template::Template;
use super::{Addon, patches};
use crate::document::tree::Path;
use crate::items;

/// A field that patches have changed. Null stands for one that is not there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PatchedField {
    pub path: Path,
    pub original: Value,
    /// As the patches spell it.
    pub asked: Value,
    /// As the API server does.
    pub stored: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    pub path: Path,
    pub before: Value,
    pub after: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateChange {
    pub edits: Vec<Edit>,
    /// What is kubeturn's once they are made.
    pub owned: Vec<PatchedField>,
}

impl TemplateChange {
    /// `owned` are the fields that earlier patches have changed. The error starts with the spec's field.
    pub fn plan(addon: Addon, live: &Template, owned: &[PatchedField], patches: &[Patch]) -> Result<Self, String> {
        let found = withdraw(live, owned);
        let asked = patches::apply(addon, &found, patches)?;
        let mut wanted = asked.clone();
        for field in owned.iter().filter(|field| field.is_met(asked.get(&field.path), live.get(&field.path))) {
            wanted.set(&field.path, live.get(&field.path).clone());
        }
        let own = |path: Path| {
            let (asked, stored) = (asked.get(&path).clone(), wanted.get(&path).clone());
            // A value that drifted and is put back keeps its first original.
            let earlier = owned.iter().find(|field| field.path == path && field.asked == asked);
            let original = earlier.map_or(found.get(&path), |field| &field.original).clone();
            PatchedField { path, original, asked, stored }
        };
        let edit = |path: Path| Edit { before: live.get(&path).clone(), after: wanted.get(&path).clone(), path };
        Ok(Self {
            edits: live.differences(&wanted).into_iter().map(edit).collect(),
            owned: found.differences(&asked).into_iter().map(own).collect(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty() && self.owned.is_empty()
    }

    /// Takes the spelling of the template that the API server has made of the edits.
    pub fn respell(&mut self, accepted: &Template) {
        for edit in &mut self.edits {
            edit.after = accepted.get(&edit.path).clone();
        }
        self.edits.retain(|edit| edit.before != edit.after);
        for field in &mut self.owned {
            field.stored = accepted.get(&field.path).clone();
        }
    }

    pub fn made_in(&self, mut template: Template) -> Template {
        self.edits.iter().for_each(|edit| template.set(&edit.path, edit.after.clone()));
        template
    }

    pub fn undone_in(&self, mut template: Template) -> Template {
        self.edits.iter().for_each(|edit| template.set(&edit.path, edit.before.clone()));
        template
    }
}

/// The template without kubeturn's values. One that someone else has written since stays.
pub fn withdraw(live: &Template, owned: &[PatchedField]) -> Template {
    let mut found = live.clone();
    for field in owned {
        if let Some(value) = field.taken_from(live.get(&field.path)) {
            found.set(&field.path, value);
        }
    }
    found
}

impl PatchedField {
    /// What is left of the `live` value without kubeturn's part. `None` if it has none.
    fn taken_from(&self, live: &Value) -> Option<Value> {
        // A container or probe that a patch has added goes whole, whatever has been edited inside it.
        if *live == self.stored || (self.original.is_null() && self.stored.is_object()) {
            return Some(self.original.clone());
        }
        // What a patch has added to a list can be told from what a person or a later kubeadm has.
        let (original, stored) = (items(&self.original), items(&self.stored));
        let is_added = |item: &Value| stored.contains(item) && !original.contains(item);
        if !original.iter().all(|item| stored.contains(item)) || !items(live).iter().any(is_added) {
            return None;
        }
        let rest: Vec<_> = items(live).iter().filter(|item| !is_added(item)).cloned().collect();
        Some(if rest.is_empty() { Value::Null } else { rest.into() })
    }

    /// Whether the `live` value is the one that is now `asked` for, in the API server's spelling or another client's order.
    fn is_met(&self, asked: &Value, live: &Value) -> bool {
        if *live == self.stored {
            return *asked == self.asked;
        }
        // Their order has no meaning, or none that the patch has given.
        let is_set = self.path.last().is_some_and(|key| !["command", "args", "initContainers"].contains(&key.as_str()));
        let (Value::Array(asked), Value::Array(live)) = (asked, live) else { return false };
        let has_all = |all: &[Value], some: &[Value]| some.iter().all(|item| all.contains(item));
        is_set && has_all(asked, live) && has_all(live, asked)
    }
}
