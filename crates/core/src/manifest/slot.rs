//! The places in a manifest that can be owned one by one.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Manifest, merge_key};
use crate::{items, text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Slot {
    /// Every word of the main container's command line that belongs to this flag.
    Flag(String),
    Field(Vec<Step>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
// `stored::decode` cannot see what an untagged enum skips.
#[serde(untagged, deny_unknown_fields)]
pub enum Step {
    Key(String),
    /// The element of a list whose merge key has this value. Positions would shift with other people's edits.
    Item {
        list: String,
        id: Value,
    },
}

impl Step {
    fn item(list: &str, id: &str) -> Self {
        Self::Item { list: list.into(), id: id.into() }
    }

    fn follow<'a>(&self, parent: &'a Value) -> Option<&'a Value> {
        match self {
            Self::Key(key) => parent.get(key).filter(|value| !value.is_null()),
            Self::Item { list, id } => items(&parent[list]).iter().find(|item| has_id(list, item, id)),
        }
    }
}

fn has_id(list: &str, item: &Value, id: &Value) -> bool {
    merge_key(list).is_some_and(|key| item[key] == *id)
}

impl Manifest {
    pub(crate) fn volume_slot(name: &str) -> Slot {
        Slot::Field(vec![Step::Key("spec".into()), Step::item("volumes", name)])
    }

    /// An element of one of the main container's lists.
    pub(crate) fn container_slot(&self, list: &str, id: &str) -> Slot {
        Slot::Field([self.container_path().as_slice(), &[Step::item(list, id)]].concat())
    }

    fn container_path(&self) -> [Step; 2] {
        [Step::Key("spec".into()), Step::item("containers", self.component.name())]
    }

    pub fn get(&self, slot: &Slot) -> Option<Value> {
        match slot {
            Slot::Flag(name) => Some(self.flag_words(name)).filter(|words| !words.is_empty()).map(|words| json!(words)),
            Slot::Field(path) => path.iter().try_fold(&self.pod, |value, step| step.follow(value)).cloned(),
        }
    }

    pub fn set(&mut self, slot: &Slot, value: Option<Value>) {
        if self.get(slot) == value {
            return;
        }
        match slot {
            Slot::Flag(name) => {
                let words: Vec<_> = value.iter().flat_map(items).map(|word| text(word).to_owned()).collect();
                self.set_flag(name, &words);
            }
            Slot::Field(path) => set_field(&mut self.pod, path, value),
        }
    }

    /// The slots in which two manifests differ. The order of flags and of named elements does not count.
    pub fn differences(&self, other: &Self) -> Vec<Slot> {
        let flags = &self.flag_names() | &other.flag_names();
        let mut slots: Vec<_> = flags.into_iter().map(Slot::Flag).filter(|s| self.get(s) != other.get(s)).collect();
        let mut fields = Vec::new();
        compare(Some(&self.pod), Some(&other.pod), &[], &mut fields);
        let is_command_line = |path: &[Step]| matches!(path.strip_prefix(&self.container_path()), Some([Step::Key(key)]) if key == "command" || key == "args");
        slots.extend(fields.into_iter().filter(|path| !is_command_line(path)).map(Slot::Field));
        slots
    }
}

/// Goes down to single values, so that undoing one field spares a hand edit beside it.
fn compare(a: Option<&Value>, b: Option<&Value>, path: &[Step], found: &mut Vec<Vec<Step>>) {
    if a == b {
        return;
    }
    let descend = match (path.last(), a, b) {
        // A volume or a variable makes sense only as a whole.
        (Some(Step::Item { list, .. }), ..) => list == "containers" && a.is_some() && b.is_some(),
        (_, Some(Value::Object(_)), Some(Value::Object(_))) => true,
        (_, Some(Value::Object(only)), None) | (_, None, Some(Value::Object(only))) => !only.is_empty(),
        _ => false,
    };
    if !descend {
        found.push(path.to_vec());
        return;
    }
    let [a, b] = [a, b].map(|side| side.unwrap_or(&Value::Null));
    let keys: BTreeSet<_> = [a, b].into_iter().filter_map(Value::as_object).flat_map(Map::keys).collect();
    for key in keys {
        for step in steps(key, [&a[key], &b[key]]) {
            let (a, b) = (step.follow(a), step.follow(b));
            compare(a, b, &[path, &[step]].concat(), found);
        }
    }
}

/// A step for each element of a list whose elements have distinct merge keys, or else one for the whole value.
fn steps(key: &str, sides: [&Value; 2]) -> Vec<Step> {
    let whole = || vec![Step::Key(key.into())];
    let Some(id_key) = merge_key(key) else { return whole() };
    let mut steps = Vec::new();
    for side in sides {
        if !side.is_array() && !side.is_null() {
            return whole();
        }
        for (index, item) in items(side).iter().enumerate() {
            if item[id_key].is_null() || items(side)[..index].iter().any(|earlier| earlier[id_key] == item[id_key]) {
                return whole();
            }
            let step = Step::Item { list: key.into(), id: item[id_key].clone() };
            if !steps.contains(&step) {
                steps.push(step);
            }
        }
    }
    steps
}

/// Makes missing parents, and drops those that a removal leaves empty.
fn set_field(parent: &mut Value, path: &[Step], value: Option<Value>) {
    let Some((step, rest)) = path.split_first() else { return };
    let child = if rest.is_empty() {
        value
    } else {
        let mut child = step.follow(parent).cloned().unwrap_or_default();
        set_field(&mut child, rest, value);
        Some(child).filter(|child| *child != json!({}))
    };
    let (key, child) = match step {
        Step::Key(key) => (key, child),
        Step::Item { list, id } => {
            let mut elements = items(&parent[list]).to_vec();
            match elements.iter().position(|item| has_id(list, item, id)) {
                Some(position) => drop(elements.splice(position..=position, child)),
                None => elements.extend(child),
            }
            (list, (!elements.is_empty()).then(|| elements.into()))
        }
    };
    let mut fields = parent.as_object().cloned().unwrap_or_default();
    match child {
        Some(child) => fields.insert(key.clone(), child),
        None => fields.remove(key),
    };
    *parent = fields.into();
}
