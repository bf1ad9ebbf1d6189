//! What a release stored opens whole, and what cannot be kept whole is refused.

use std::collections::BTreeSet;

use kubeturn_agent::commands::joining::{BUNDLE_FORMAT, Bundle};
use kubeturn_agent::transaction::{FileKind, JOURNAL_FORMAT, Journal};
use kubeturn_api::{ClusterConfig, NodeState, ORDER_FORMAT, Order};
use kubeturn_core::rollout::{LEDGER_FORMAT, Ledger};
use kubeturn_core::{items, stored};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{captured, parts};

/// Reads a record, and returns what today's code would write back.
type Rewrite = fn(&Value, u32) -> Result<Value, stored::Error>;

const KINDS: [(&str, u32, Rewrite); 4] = [
    ("ledger", LEDGER_FORMAT, rewrite::<Ledger>),
    ("journal", JOURNAL_FORMAT, rewrite::<Journal>),
    ("order", ORDER_FORMAT, rewrite::<Order>),
    ("bundle", BUNDLE_FORMAT, rewrite::<Bundle>),
];

fn rewrite<T: Serialize + DeserializeOwned>(record: &Value, format: u32) -> Result<Value, stored::Error> {
    stored::decode::<T>(record.to_string().as_bytes(), format).map(|record| json!(record))
}

/// Where `after` lacks something of `before`. It may have more fields.
fn losses(before: &Value, after: &Value) -> Vec<String> {
    let is_kept = |pointer: &str, old: &Value| match (old, after.pointer(pointer)) {
        (Value::Object(_), Some(Value::Object(_))) => true,
        (Value::Array(old), Some(Value::Array(new))) => old.len() == new.len(),
        (old, new) => Some(old) == new,
    };
    parts(before).into_iter().filter(|(pointer, old)| !is_kept(pointer, old)).map(|(pointer, _)| pointer).collect()
}

#[test]
fn every_released_record_opens_whole() {
    for (kind, format, rewrite) in KINDS {
        for (file, mut record) in captured(kind) {
            let written = rewrite(&record, format).unwrap_or_else(|error| panic!("{file}: {error}"));
            // Under its old number, an earlier release would take it and drop what is new.
            record["format"] = format.into();
            assert_eq!(losses(&record, &written), [""; 0], "{file}");
        }
    }
}

#[test]
fn a_field_added_at_any_depth_is_kept_or_refused() {
    for (kind, format, rewrite) in KINDS {
        let mut tried = BTreeSet::new();
        for (file, record) in captured(kind) {
            for (pointer, part) in parts(&record) {
                if !part.is_object() || !tried.insert(pointer.clone()) {
                    continue;
                }
                let mut later = record.clone();
                later.pointer_mut(&pointer).unwrap()["addedLater"] = json!({});
                match rewrite(&later, format) {
                    // Free-form values, such as a patch, take any field.
                    Ok(written) => {
                        let is_kept = written.pointer(&format!("{pointer}/addedLater")).is_some();
                        assert!(is_kept, "{file}: a new field in '{pointer}' is dropped");
                    }
                    Err(error) => assert!(error.is_from_another_version(), "{file}: '{pointer}': {error}"),
                }
            }
        }
    }
}

#[test]
fn a_refusal_names_the_cause_and_the_fix() {
    for (kind, format, rewrite) in KINDS {
        let (_, record) = &captured(kind)[0];
        for (field, cause) in [("format", "it has format 99"), ("addedLater", "would lose (addedLater)")] {
            let mut later = record.clone();
            later[field] = 99.into();
            let error = rewrite(&later, format).unwrap_err();
            let message = error.to_string();
            assert!(error.is_from_another_version(), "{message}");
            assert!(message.contains(cause) && message.ends_with("install the version that wrote it"), "{message}");
        }
    }
}

#[test]
fn a_released_workers_journal_still_says_what_its_kubelet_runs() {
    let journals = captured("journal");
    for (file, stored) in journals.iter().filter(|(file, _)| file.contains("/worker-")) {
        let journal: Journal = stored::decode(stored.to_string().as_bytes(), JOURNAL_FORMAT).unwrap();
        match journal.open {
            Some(change) => assert!(change.files.iter().any(|file| file.kind == FileKind::Kubelet), "{file}"),
            None => assert_eq!(journal.committed.confirmed().unwrap().kubelet, stored["committed"]["kubelet"]["name"]),
        }
    }
    assert!(journals.iter().any(|(file, _)| file.contains("/worker-")));
}

/// An empty list means the same as none. The controller writes some, to clear what was there.
fn resource_losses(stored: &Value, written: &Value) -> Vec<String> {
    let mut lost = losses(stored, written);
    lost.retain(|pointer| stored.pointer(pointer) != Some(&json!([])));
    lost
}

#[test]
fn every_released_resource_opens_whole() {
    for (file, answers) in captured("api") {
        let stored = &answers["/apis/kubeturn.dev/v1alpha1/clusterconfigs/cluster"];
        let config: ClusterConfig = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(resource_losses(stored, &json!(config)), [""; 0], "{file}");

        let states = items(&answers["/apis/kubeturn.dev/v1alpha1/nodestates"]["items"]);
        assert!(!states.is_empty(), "{file}");
        for stored in states {
            let state: NodeState = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!(resource_losses(stored, &json!(state)), [""; 0], "{file}");
        }
    }
}

/// No captured file is binary, and this spelling is read apart from the rest.
#[test]
fn a_field_added_to_a_binary_file_is_refused() {
    let mut bundle = json!({"format": BUNDLE_FORMAT, "pki": "/p", "files": {}, "encryption": {"base64": "/wA="}});
    assert_eq!(rewrite::<Bundle>(&bundle, BUNDLE_FORMAT).unwrap(), bundle);
    bundle["encryption"]["addedLater"] = true.into();
    rewrite::<Bundle>(&bundle, BUNDLE_FORMAT).unwrap_err();
}
