//! Turns a planned pod into a file that the kubelet is sure to restart.

use anyhow::Result;
use kubeturn_api::{Component, names};
use kubeturn_core::manifest::{Manifest, Slot, Step};
use kubeturn_core::yaml;

use crate::host::control_plane::read_manifest;
use crate::layout;
use crate::transaction::{FileChange, FileKind};

fn restart_mark() -> Slot {
    Slot::Field(["metadata", "annotations", names::RESTARTED].map(|key| Step::Key(key.into())).into())
}

/// The kubelet ignores an edit that means the same to it, such as a default spelt out. Only a flag is sure to count, so
/// any other change sets the mark, or removes it if it is set.
pub fn change(before: &Manifest, after: &Manifest, old: String, attempt: u64) -> Result<FileChange> {
    let alters_flag = before.differences(after).iter().any(|slot| matches!(slot, Slot::Flag(_)));
    let needs_mark = !alters_flag && before.get(&restart_mark()).is_none();
    let mut manifest = after.clone();
    manifest.set(&restart_mark(), if needs_mark { Some(attempt.to_string().into()) } else { None });
    let new = yaml::rewrite(&old, &manifest.pod)?;
    FileChange::of(manifest.component, FileKind::Manifest, layout::manifest(manifest.component), old, new)
}

/// For a component that must read a file again.
pub fn restart(component: Component, attempt: u64) -> Result<FileChange> {
    let (manifest, text) = read_manifest(component)?;
    change(&manifest, &manifest, text, attempt)
}

/// For a component that must stop for a while, and then start as it is.
pub fn pause(component: Component) -> Result<FileChange> {
    let (_, text) = read_manifest(component)?;
    FileChange::of(component, FileKind::Manifest, layout::manifest(component), text.clone(), text)
}
