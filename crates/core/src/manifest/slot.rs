//! The places in a manifest that can be owned one by one.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Manifest, merge_key};
use crate::{items, text};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Slot {
    /// Every word of the main container's command line that belongs to this flag.
    Flag(String),
    Field(Vec<Step>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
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
            Self::Item { list, id } => parent[list].get(position(list, items(&parent[list]), id)?),
        }
    }
}

fn position(list: &str, elements: &[Value], id: &Value) -> Option<usize> {
    let key = merge_key(list)?;
    elements.iter().position(|item| item[key] == *id)
}

/// Reads many slots of one manifest without going through its command line for each.
pub(super) struct Index<'a> {
    manifest: &'a Manifest,
    flags: BTreeMap<Cow<'a, str>, Vec<&'a str>>,
}

impl Index<'_> {
    pub fn get(&self, slot: &Slot) -> Option<Value> {
        match slot {
            Slot::Flag(name) => self.flags.get(name.as_str()).map(|words| json!(words)),
            Slot::Field(_) => self.manifest.get(slot),
        }
    }
}

impl Manifest {
    pub fn volume_slot(name: &str) -> Slot {
        Slot::Field(vec![Step::Key("spec".into()), Step::item("volumes", name)])
    }

    /// An element of one of the main container's lists.
    pub fn container_slot(&self, list: &str, id: &str) -> Slot {
        Slot::Field([self.container_path().as_slice(), &[Step::item(list, id)]].concat())
    }

    pub fn image_slot(&self) -> Slot {
        Slot::Field([self.container_path().as_slice(), &[Step::Key("image".into())]].concat())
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

    pub(super) fn index(&self) -> Index<'_> {
        Index { manifest: self, flags: self.flags() }
    }

    pub fn set(&mut self, slot: &Slot, value: Option<Value>) {
        self.set_all([(slot, value)]);
    }

    pub(super) fn set_all<'a>(&mut self, values: impl IntoIterator<Item = (&'a Slot, Option<Value>)>) {
        let mut flags = BTreeMap::new();
        for (slot, value) in values {
            match slot {
                Slot::Flag(name) => {
                    flags.insert(name.as_str(), value.iter().flat_map(items).map(|word| text(word).into()).collect());
                }
                Slot::Field(path) if self.get(slot) != value => set_field(&mut self.pod, path, value),
                Slot::Field(_) => {}
            }
        }
        if !flags.is_empty() {
            self.set_flags(&flags);
        }
    }

    /// The slots in which two manifests differ. The order of flags and of named elements does not count.
    pub fn differences(&self, other: &Self) -> Vec<Slot> {
        let (own, others) = (self.flags(), other.flags());
        let flags: BTreeSet<_> = own.keys().chain(others.keys()).collect();
        let flags = flags.into_iter().filter(|name| own.get(*name) != others.get(*name));
        let mut slots: Vec<_> = flags.map(|name| Slot::Flag(name.to_string())).collect();
        let mut fields = Vec::new();
        compare(Some(&self.pod), Some(&other.pod), &[], &mut fields);
        let container = self.container_path();
        let is_command_line = |path: &[Step]| matches!(path.strip_prefix(&container), Some([Step::Key(key)]) if key == "command" || key == "args");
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
        for (step, [a, b]) in steps(key, [&a[key], &b[key]]) {
            if a != b {
                compare(a, b, &[path, &[step]].concat(), found);
            }
        }
    }
}

/// A step for each element of a list whose elements have distinct merge keys, or else one for the whole value. With
/// each comes what it leads to on either side.
fn steps<'a>(key: &str, sides: [&'a Value; 2]) -> Vec<(Step, [Option<&'a Value>; 2])> {
    let whole = || vec![(Step::Key(key.into()), sides.map(|side| Some(side).filter(|side| !side.is_null())))];
    let Some(id_key) = merge_key(key) else { return whole() };
    let (mut steps, mut positions) = (Vec::new(), BTreeMap::new());
    for (side, list) in sides.into_iter().enumerate() {
        if !list.is_array() && !list.is_null() {
            return whole();
        }
        for item in items(list) {
            let id = &item[id_key];
            let position = *positions.entry(id.to_string()).or_insert_with(|| {
                steps.push((Step::Item { list: key.into(), id: id.clone() }, [None, None]));
                steps.len() - 1
            });
            if id.is_null() || steps[position].1[side].replace(item).is_some() {
                return whole();
            }
        }
    }
    steps
}

/// Makes missing parents, and drops those that a removal leaves empty.
fn set_field(parent: &mut Value, path: &[Step], value: Option<Value>) {
    let Some((step, rest)) = path.split_first() else { return };
    let changed = |mut child: Value| {
        if rest.is_empty() {
            return value;
        }
        set_field(&mut child, rest, value);
        Some(child).filter(|child| *child != json!({}))
    };
    let mut fields = if let Value::Object(fields) = parent.take() { fields } else { Map::new() };
    let (Step::Key(key) | Step::Item { list: key, .. }) = step;
    let old = fields.remove(key).unwrap_or_default();
    let new = match step {
        Step::Key(_) => changed(old),
        Step::Item { list, id } => {
            let mut elements = if let Value::Array(elements) = old { elements } else { Vec::new() };
            match position(list, &elements, id) {
                Some(position) => {
                    let child = changed(elements[position].take());
                    elements.splice(position..=position, child);
                }
                None => elements.extend(changed(Value::Null)),
            }
            (!elements.is_empty()).then(|| elements.into())
        }
    };
    fields.extend(new.map(|new| (key.clone(), new)));
    *parent = fields.into();
}
