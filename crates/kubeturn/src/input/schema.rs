//! Holds a resource to the CRD's schema, as the API server would.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kubeturn_api::locked;
use regex::Regex;
use serde_json::{Map, Value, json};

use super::document::{Document, Step, show};
use super::{PROBLEM_LIMIT, Problem};
use kubeturn_core::{diagnosis, items, list, text};

static ROOT: LazyLock<Value> = LazyLock::new(|| {
    let [config, _] = kubeturn_api::crds();
    let mut root = config["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
    let (any, strings) = (json!({}), json!({"type": "object", "additionalProperties": {"type": "string"}}));
    let metadata =
        "name namespace uid generation resourceVersion creationTimestamp finalizers managedFields ownerReferences";
    let metadata = metadata.split(' ').map(|key| (key, &any)).chain([("labels", &strings), ("annotations", &strings)]);
    let metadata: Value = metadata.map(|(key, schema)| (key, schema.clone())).collect();
    root["properties"]["metadata"] = json!({"type": "object", "properties": metadata});
    (root["properties"]["apiVersion"], root["properties"]["kind"]) = (any.clone(), any);
    root
});

/// Its words quote no value, since export prints them about values that may be secret.
pub(crate) struct Fault {
    path: Vec<Step>,
    words: String,
    fix: Fix,
}

enum Fix {
    None,
    Quote,
    /// `extraArgs` in the form of kubeadm's v1beta3, by its keys.
    ListOfFlags(Vec<(String, Value)>),
    Write(String),
}

/// Also drops the nulls that the API server would.
pub(super) fn faults(resource: &mut Value) -> Vec<Fault> {
    let mut walk = Walk::default();
    walk.value(&ROOT, resource);
    walk.faults
}

/// The first fault of a spec. It starts with the field.
pub(crate) fn check(spec: &Value) -> Result<(), String> {
    faults(&mut json!({"spec": spec})).first().map_or(Ok(()), |fault| Err(fault.message()))
}

impl Fault {
    fn message(&self) -> String {
        format!("{} {}", show(&self.path), self.words)
    }

    pub(super) fn explain(self, document: &Document) -> Problem {
        let fix = match &self.fix {
            Fix::None => None,
            Fix::Write(fix) => Some(fix.clone()),
            Fix::Quote => document.written(&self.path).map(|written| format!("quote it: {}", json!(written))),
            Fix::ListOfFlags(flags) => {
                let entry = |(name, value): &(String, Value)| {
                    let written = document.written(&[&self.path[..], &[name.as_str().into()]].concat());
                    format!("{{name: {name}, value: {}}}", json!(written.unwrap_or(text(value))))
                };
                Some(format!("write [{}]", list(flags.iter().map(entry))))
            }
        };
        Problem::error(document.place(&self.path), self.message()).fixed_by(fix)
    }
}

#[derive(Default)]
struct Walk {
    path: Vec<Step>,
    faults: Vec<Fault>,
    patterns: BTreeMap<&'static str, Option<Regex>>,
}

impl Walk {
    fn fault(&mut self, words: impl Into<String>, fix: Fix) {
        self.faults.push(Fault { path: self.path.clone(), words: words.into(), fix });
    }

    fn at(&mut self, step: Step, visit: impl FnOnce(&mut Self)) {
        if self.faults.len() > PROBLEM_LIMIT {
            return;
        }
        self.path.push(step);
        visit(self);
        self.path.pop();
    }

    fn value(&mut self, schema: &'static Value, value: &mut Value) {
        let is_either = schema["x-kubernetes-int-or-string"] == true;
        match (text(&schema["type"]), value) {
            ("", value) if !is_either || value.is_string() || value.is_i64() => {}
            ("boolean", Value::Bool(_)) => {}
            ("object", Value::Object(fields)) => self.object(schema, fields),
            ("array", Value::Array(list)) => {
                self.bounds(schema, "Items", list.len(), "entries");
                for (index, item) in list.iter_mut().enumerate() {
                    self.at(Step::Index(index), |walk| walk.value(&schema["items"], item));
                }
            }
            ("string", Value::String(string)) => self.string(schema, string),
            ("integer", Value::Number(number)) if !number.is_f64() => {
                let [least, most] = ["minimum", "maximum"].map(|key| schema[key].as_f64());
                if least.is_some_and(|least| number.as_f64() < Some(least))
                    || most.is_some_and(|most| number.as_f64() > Some(most))
                {
                    self.fault(
                        format!("must be from {} to {}", least.unwrap_or(0.0), most.unwrap_or(i32::MAX.into())),
                        Fix::None,
                    );
                }
            }
            (expected, value) => self.mismatch(schema, expected, value),
        }
    }

    fn mismatch(&mut self, schema: &Value, expected: &str, value: &Value) {
        let found = match value {
            Value::Null => "empty",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "a map",
        };
        let takes_pairs = items(&schema["items"]["required"]).contains(&json!("name"))
            && schema["items"]["properties"].get("value").is_some();
        let (expected, fix) = match (expected, value) {
            ("string", Value::Number(_)) if text(&schema["pattern"]).contains("h)?") => {
                ("a length of time", Fix::Write("add a unit, as in 90s, 5m or 1h30m".into()))
            }
            ("string", Value::Bool(_) | Value::Number(_)) => ("a string", Fix::Quote),
            ("string", _) => ("a string", Fix::Write("quote it, or write it as a block after |".into())),
            ("array", Value::Object(flags)) if takes_pairs && !flags.contains_key("name") => {
                ("a list of {name, value}", Fix::ListOfFlags(flags.clone().into_iter().collect()))
            }
            ("array", _) => ("a list", Fix::Write("put a dash and a space before each entry".into())),
            ("object", Value::String(flag)) if schema["properties"].get("value").is_some() => {
                let (name, value) =
                    flag.trim_start_matches('-').split_once('=').unwrap_or((flag.trim_start_matches('-'), "true"));
                ("a map", Fix::Write(format!("write {{name: {name}, value: {}}}", json!(value))))
            }
            ("object", _) => ("a map", Fix::None),
            ("boolean", _) => ("true or false", Fix::Write("write it without quotes".into())),
            ("integer", Value::String(_)) => ("a whole number", Fix::Write("write it without quotes".into())),
            ("integer", _) => ("a whole number", Fix::None),
            _ => ("a whole number or a string", Fix::None),
        };
        self.fault(format!("is {found} and must be {expected}"), fix);
    }

    fn object(&mut self, schema: &'static Value, fields: &mut Map<String, Value>) {
        if schema["x-kubernetes-preserve-unknown-fields"] == true {
            return;
        }
        let known = || schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let mut meant = Vec::new();
        fields.retain(|key, value| !value.is_null() || schema["properties"].get(key).is_none());
        for (key, value) in &mut *fields {
            self.at(key.as_str().into(), |walk| {
                if let Some(schema) = schema["properties"].get(key).or(schema.get("additionalProperties")) {
                    return walk.value(schema, value);
                }
                let kubeadms = locked::KUBEADM_FIELDS.iter().find(|(name, ..)| name == key);
                if let Some((_, why, instead)) = kubeadms.filter(|_| walk.path.len() == 2) {
                    return walk.fault(format!("is not a field: {why}"), Fix::Write((*instead).into()));
                }
                let nearest = diagnosis::nearest(key, known());
                meant.extend(nearest);
                let fix = nearest
                    .map_or_else(|| format!("the fields here are {}", list(known())), |name| format!("write {name}"));
                walk.fault("is not a field", Fix::Write(fix));
            });
        }
        for key in items(&schema["required"]).iter().map(text) {
            if !fields.contains_key(key) && !meant.contains(&key) {
                let fix =
                    if key == "value" { Fix::Write("for an empty one, write value: \"\"".into()) } else { Fix::None };
                self.at(key.into(), |walk| walk.fault("is missing", fix));
            }
        }
    }

    fn string(&mut self, schema: &'static Value, string: &str) {
        let choices = || items(&schema["enum"]).iter().filter_map(Value::as_str);
        if choices().next().is_some() && choices().all(|choice| choice != string) {
            let starts = choices().find(|choice| string.to_lowercase().starts_with(&choice.to_lowercase()));
            let nearest = starts.or_else(|| diagnosis::nearest(string, choices()));
            let fix = nearest.map_or(Fix::None, |choice| Fix::Write(format!("write {choice}")));
            self.fault(format!("must be one of {}", list(choices())), fix);
        } else if let Some(pattern) = schema["pattern"].as_str()
            && let Some(regex) = self.patterns.entry(pattern).or_insert_with(|| Regex::new(pattern).ok())
            && !regex.is_match(string)
        {
            let fix = match string.split_once('=') {
                _ if pattern.contains("h)?") => Fix::Write("write it like 90s, 5m or 1h30m; a day is 24h".into()),
                Some((name, value)) if self.path.last() == Some(&"name".into()) => {
                    Fix::Write(format!("write {{name: {name}, value: {}}}", json!(value)))
                }
                _ => Fix::None,
            };
            self.fault(format!("must match {pattern}"), fix);
        } else {
            self.bounds(schema, "Length", string.chars().count(), "characters");
        }
    }

    fn bounds(&mut self, schema: &Value, of: &str, size: usize, unit: &str) {
        match ["min", "max"].map(|end| schema[format!("{end}{of}")].as_u64()) {
            [Some(least), _] if (size as u64) < least => {
                self.fault(format!("has {size} {unit}; the least is {least}"), Fix::None);
            }
            [_, Some(most)] if size as u64 > most => {
                self.fault(format!("has {size} {unit}; the limit is {most}"), Fix::None);
            }
            _ => {}
        }
    }
}
