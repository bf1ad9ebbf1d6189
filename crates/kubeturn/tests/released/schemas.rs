//! The CRDs and the chart's values take all that those of a release took.

use std::fs;
use std::process::Command;

use kubeturn_core::{items, text, yaml};
use serde_json::{Value, json};

use crate::{PROGRAM, parts, read_json, releases, root};

/// Without one of these, a schema only takes more.
const LIMITS: [&str; 4] = ["enum", "pattern", "required", "x-kubernetes-validations"];

fn has_all(list: &Value, wanted: &Value) -> bool {
    items(wanted).iter().all(|item| items(list).contains(item))
}

/// Where the schema `new` may refuse, drop or default otherwise something that `old` took.
fn narrowings(old: &Value, new: &Value, path: &str) -> Vec<String> {
    let (Some(old_words), Some(new_words)) = (old.as_object(), new.as_object()) else {
        return if old == new { Vec::new() } else { vec![path.into()] };
    };
    let mut found = Vec::new();
    for word in old_words.keys().chain(new_words.keys().filter(|word| !old_words.contains_key(*word))) {
        let (old, new) = (&old[word], &new[word]);
        let is_limit = LIMITS.contains(&word.as_str()) || word.starts_with("max") || word.starts_with("min");
        let is_as_wide = match word.as_str() {
            "properties" | "definitions" | "$defs" => {
                for (name, field) in old.as_object().into_iter().flatten() {
                    found.extend(narrowings(field, &new[name], &format!("{path}.{name}")));
                }
                true
            }
            "items" | "additionalProperties" => {
                found.extend(narrowings(old, new, &format!("{path}[]")));
                true
            }
            "description" | "title" => true,
            _ if is_limit && new.is_null() => true,
            "nullable" => *new == true,
            "required" => has_all(old, new),
            "enum" => !old.is_null() && has_all(new, old),
            "x-kubernetes-validations" => {
                items(new).iter().all(|new| items(old).iter().any(|old| old["rule"] == new["rule"]))
            }
            _ if word.starts_with("max") => old.is_number() && new.as_f64() >= old.as_f64(),
            _ if word.starts_with("min") => old.is_number() && new.as_f64() <= old.as_f64(),
            _ => old == new,
        };
        if !is_as_wide {
            found.push(format!("{path}: {word}"));
        }
    }
    found
}

#[test]
fn a_stricter_schema_is_told_from_a_wider_one() {
    let old = json!({"properties": {"a": {"type": "string", "enum": ["x", "y"], "maxLength": 5, "default": "x"}}});
    let changed = |patch: Value| {
        let mut new = old.clone();
        for (word, value) in patch.as_object().unwrap() {
            new["properties"]["a"][word] = value.clone();
        }
        narrowings(&old, &new, "")
    };
    assert_eq!(changed(json!({"enum": ["x", "y", "z"], "maxLength": 6, "description": "new"})), [""; 0]);
    for (word, value) in [
        ("type", json!("integer")),
        ("enum", json!(["x"])),
        ("maxLength", json!(4)),
        ("minLength", json!(1)),
        ("pattern", json!("x")),
        ("default", json!("y")),
        ("required", json!(["b"])),
        ("x-kubernetes-validations", json!([{"rule": "false"}])),
    ] {
        assert_eq!(changed(json!({word: value})), [format!(".a: {word}")]);
    }
    assert_eq!(narrowings(&old, &json!({"properties": {"b": {}}}), ""), [".a"]);
}

fn named<'a>(list: &'a Value, pointer: &str, like: &Value) -> &'a Value {
    let name = like.pointer(pointer).unwrap();
    items(list).iter().find(|item| item.pointer(pointer) == Some(name)).unwrap_or_else(|| panic!("{name} is gone"))
}

#[test]
fn the_crds_offer_all_that_released_ones_did() {
    let printed = Command::new(PROGRAM).args(["crds", "-o", "json"]).output().unwrap().stdout;
    let today: Value = serde_json::from_slice(&printed).unwrap();
    for release in releases() {
        let released = read_json(&release.join("crds.json"));
        assert_eq!((&today["apiVersion"], &today["kind"]), (&released["apiVersion"], &released["kind"]));
        assert!(!items(&released["items"]).is_empty());
        for old in items(&released["items"]) {
            let (old, new) = (&old["spec"], &named(&today["items"], "/metadata/name", old)["spec"]);
            let kind = text(&old["names"]["kind"]);
            assert_eq!(new["scope"], old["scope"], "{kind}");
            for (what, name) in old["names"].as_object().unwrap() {
                let today = &new["names"][what];
                assert!(if name.is_array() { has_all(today, name) } else { today == name }, "{kind}: {what}");
            }
            for old in items(&old["versions"]) {
                let new = named(&new["versions"], "/name", old);
                assert_eq!((&new["served"], &new["subresources"]), (&old["served"], &old["subresources"]), "{kind}");
                assert!(has_all(&new["additionalPrinterColumns"], &old["additionalPrinterColumns"]), "{kind}");
                let [old, new] = [old, new].map(|version| version.pointer("/schema/openAPIV3Schema").unwrap());
                assert_eq!(narrowings(old, new, kind), [""; 0], "{}", release.display());
            }
        }
    }
}

#[test]
fn the_chart_takes_every_released_value() {
    let chart = root().join("charts/kubeturn");
    let defaults = yaml::parse(&fs::read_to_string(chart.join("values.yaml")).unwrap()).unwrap();
    for release in releases() {
        let [old, new] = [&release, &chart].map(|folder| read_json(&folder.join("values.schema.json")));
        assert_eq!(narrowings(&old, &new, "values"), [""; 0], "{}", release.display());

        let values = release.join("values.yaml");
        for (pointer, default) in parts(&yaml::parse(&fs::read_to_string(&values).unwrap()).unwrap()) {
            assert!(defaults.pointer(&pointer).is_some(), "values.yaml has lost {pointer}");
            assert!(default.is_object() || defaults.pointer(&pointer) == Some(default), "{pointer} has a new default");
        }
        let mut helm = Command::new(root().join("tests/lab/lab"));
        helm.args(["tool", "helm", "template", "--set", "image.repository=r"]).arg(&chart).arg("-f").arg(&values);
        let output = helm.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
