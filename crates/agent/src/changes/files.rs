//! The spec's files. Their folders are kubeturn's alone, so whatever else is in one has left the spec.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kubeturn_api::{Diff, Difference, Findings, FrozenFile, Order, Outcome, Task};
use kubeturn_core::document::tree::Tree;
use kubeturn_core::drift::UNSET;
use kubeturn_core::files::{self, Fingerprint};
use kubeturn_core::redact::Redactor;
use kubeturn_core::{diffs, file_checks};

use super::{HostChange, Inputs, Pending, Plan};
use crate::host::control_plane::ControlPlane;
use crate::transaction::{Disk, FailedAttempt, FileChange, FileKind, RealDisk, versions_of};
use crate::work::OrderWithFiles;
use crate::{Content, host};

pub struct Files;

impl HostChange for Files {
    fn plan<'a>(&'a mut self, inputs: &'a Inputs, plan: &'a mut Plan) -> Pending<'a> {
        Box::pin(async move {
            let Some(node) = inputs.control_plane else { return Ok(()) };
            let files = changes(node, inputs.with_files)?;
            if !inputs.order.settings.files.is_empty() {
                plan.record.pki = Some(node.pki.clone());
            }
            for file in &files {
                refuse_unknown_field(inputs.order, file)?;
                plan.differences.push(describe(inputs.order, file));
                plan.diffs.extend(diff(inputs.order, file));
            }
            plan.spec_files.clone_from(&files);
            plan.files.extend(files);
            Ok(())
        })
    }

    fn add_secrets(&self, node: &ControlPlane, order: &Order, changes: &[FileChange], redactor: &mut Redactor) {
        // Where a departing file came from is not recorded, so it counts as secret.
        for file in changes.iter().filter(|file| file.kind == FileKind::Delivered) {
            if let (Some(old), None) = (&file.old, &file.new) {
                redactor.add(&old.0);
            }
        }
        for (&component, frozen) in &order.settings.files {
            for (name, _) in frozen.iter().filter(|(_, file)| file.secret) {
                let path = files::folder(component, &node.pki).join(name);
                for content in versions_of(&path, changes) {
                    redactor.add(&content.0);
                }
                redactor.add(&std::fs::read(path).unwrap_or_default());
            }
        }
    }

    fn inspect<'a>(&'a self, inputs: &'a Inputs, _: &'a Tree, findings: &'a mut Findings) -> Pending<'a> {
        Box::pin(async move {
            if let Some(node) = inputs.control_plane {
                findings.drift.extend(drift(node, inputs.with_files)?);
            }
            Ok(())
        })
    }

    fn drift_rank(&self) -> u8 {
        1
    }
}

fn changes(node: &ControlPlane, with_files: &OrderWithFiles) -> Result<Vec<FileChange>> {
    let mut changes = Vec::new();
    for &component in &node.components {
        let folder = files::folder(component, &node.pki);
        let mut present = host::read_folder(&folder)?;
        let mut change = |name: &str, old, new| {
            changes.push(FileChange {
                component,
                kind: FileKind::Delivered,
                path: folder.join(name),
                mode: 0o600,
                old,
                new,
            });
        };
        for (name, file) in with_files.order.settings.files.get(&component).unwrap_or(&BTreeMap::new()) {
            ensure!(files::is_safe_name(name), "'{name}' is not a plain file name");
            let old = present.remove(name);
            let is_right = match &old {
                Some(old) => with_files.is_content(name, file, &old.0)?,
                None => false,
            };
            if !is_right {
                change(name, old, Some(with_files.content(name, file)?.clone()));
            }
        }
        for (name, old) in present {
            change(&name, Some(old), None);
        }
    }
    Ok(changes)
}

fn name(file: &FileChange) -> String {
    file.path.file_name().unwrap_or_default().display().to_string()
}

fn field(file: &FileChange) -> String {
    format!("{}.files[{}]", file.component.section(), name(file))
}

/// `None` for a file that leaves the spec.
fn frozen<'a>(order: &'a Order, file: &FileChange) -> Option<&'a FrozenFile> {
    order.settings.files.get(&file.component)?.get(&name(file))
}

fn refuse_unknown_field(order: &Order, file: &FileChange) -> Result<(), FailedAttempt> {
    // An undo returns to what ran before.
    let Some(new) = file.new.as_ref().filter(|_| order.task != Task::Undo) else { return Ok(()) };
    let finding = file_checks::unknown_field(file.component, &name(file), &String::from_utf8_lossy(&new.0));
    let Some(mut finding) = finding.filter(|finding| !finding.is_waived(&order.accept_risks)) else { return Ok(()) };
    // A slip in the layout can make a key of a password.
    if frozen(order, file).is_some_and(|frozen| frozen.secret) {
        let mut redactor = Redactor::default();
        redactor.add(&new.0);
        finding.problem = redactor.redact(&finding.problem);
    }
    Err(FailedAttempt::new(Outcome::Refused, finding.to_string()))
}

/// `None` unless it is known not to have come from a Secret. A hand edit may have added one.
fn public_old<'a>(order: &Order, file: &'a FileChange) -> Option<&'a Content> {
    file.old.as_ref().filter(|old| order.public_digests.contains(&Fingerprint::of(&old.0).digest))
}

fn describe(order: &Order, file: &FileChange) -> Difference {
    let size = |content: &Content| format!("{} bytes", content.0.len());
    let new = match &file.new {
        Some(_) if frozen(order, file).is_some_and(|frozen| frozen.secret) => "new content, from a Secret".into(),
        Some(new) => size(new),
        None => UNSET.into(),
    };
    let old = match (&file.old, public_old(order, file)) {
        (_, Some(old)) => size(old),
        (Some(_), None) => "content that may be secret".into(),
        (None, None) => UNSET.into(),
    };
    Difference::new(&field(file), &new, &old)
}

/// `None` for new content from a Secret, and for what is not text.
fn diff(order: &Order, file: &FileChange) -> Option<Diff> {
    if frozen(order, file).is_some_and(|frozen| frozen.secret) {
        return None;
    }
    let [old, new] = [public_old(order, file), file.new.as_ref()]
        .map(|content| str::from_utf8(content.map_or(&[], |content| &content.0)).ok());
    diffs::of_text(&field(file), old?, new?)
}

fn drift(node: &ControlPlane, with_files: &OrderWithFiles) -> Result<Vec<Difference>> {
    let mut changed = Vec::new();
    for (&component, frozen) in &with_files.order.settings.files {
        for (name, file) in frozen {
            let content = RealDisk.read(&files::folder(component, &node.pki).join(name))?;
            let [expected, found] = match content {
                Some(content) if with_files.is_content(name, file, &content)? => continue,
                None => ["there".into(), "missing".into()],
                // A digest would let a reader test guesses.
                Some(_) if file.secret => ["as in its Secret".into(), "edited".into()],
                Some(content) => {
                    [&file.digest, &Fingerprint::of(&content).digest].map(|digest| format!("sha256:{digest:.12}"))
                }
            };
            changed.push(Difference::new(&format!("{}.files[{name}]", component.section()), &expected, &found));
        }
    }
    Ok(changed)
}
