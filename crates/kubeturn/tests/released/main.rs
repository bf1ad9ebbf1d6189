//! Today's code against what each release wrote and offered, as kept in `tests/released`.
#![allow(clippy::unwrap_used)]

mod api_server;
mod commands;
mod formats;
mod records;
mod schemas;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

const PROGRAM: &str = env!("CARGO_BIN_EXE_kubeturn");

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty(), "{} is empty", folder.display());
    paths
}

fn releases() -> Vec<PathBuf> {
    let releases: Vec<_> = entries(&root().join("tests/released")).into_iter().filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    releases
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Every file in this folder of every release, by its path.
fn captured(folder: &str) -> Vec<(String, Value)> {
    let paths = releases().into_iter().flat_map(|release| entries(&release.join(folder)));
    paths.map(|path| (path.display().to_string(), read_json(&path))).collect()
}

/// The value and everything in it, each with its JSON pointer.
fn parts(value: &Value) -> Vec<(String, &Value)> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, child)| (name.replace('~', "~0").replace('/', "~1"), child)).collect()
        }
        Value::Array(list) => list.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    let mut all = vec![(String::new(), value)];
    for (name, child) in children {
        all.extend(parts(child).into_iter().map(|(pointer, part)| (format!("/{name}{pointer}"), part)));
    }
    all
}
