//! The spec's files. Their folders are kubeturn's alone, so whatever else is in one has left the spec.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use kubeturn_api::{Difference, Order};
use kubeturn_core::drift::UNSET;
use kubeturn_core::manifest::{Manifest, carry};
use kubeturn_core::redact::Redactor;
use kubeturn_core::{files, variables};

use crate::delivery::parcel::Parcel;
use crate::host::node::{Node, read_manifest};
use crate::transaction::{FileChange, FileKind};
use crate::{encryption, joining, layout};

pub fn changes(node: &Node, parcel: &Parcel) -> Result<Vec<FileChange>> {
    let mut changes = Vec::new();
    for &component in &node.components {
        let folder = files::folder(component, &node.pki);
        let mut present = joining::read_folder(&folder)?;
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
        for (name, file) in parcel.order.settings.files.get(&component).unwrap_or(&BTreeMap::new()) {
            ensure!(files::is_safe_name(name), "'{name}' is not a plain file name");
            let old = present.remove(name);
            if !old.as_ref().map_or(Ok(false), |old| parcel.is_content(name, file, &old.0))? {
                change(name, old, Some(parcel.content(name, file)?.clone()));
            }
        }
        for (name, old) in present {
            change(&name, Some(old), None);
        }
    }
    Ok(changes)
}

/// Where the old content came from is not recorded, so it counts as secret.
pub fn describe(order: &Order, file: &FileChange) -> Difference {
    let name = file.path.file_name().unwrap_or_default().display().to_string();
    let frozen = order.settings.files.get(&file.component).and_then(|files| files.get(&name));
    let new = match frozen {
        Some(frozen) if frozen.secret => "new content, from a Secret".into(),
        Some(frozen) => {
            format!("{} bytes, sha256:{:.12}", file.new.as_ref().map_or(0, |new| new.0.len()), frozen.digest)
        }
        None => UNSET.into(),
    };
    let old = if file.old.is_some() { "its present content" } else { UNSET };
    Difference::new(&format!("{}.files[{name}]", file.component.section()), &new, old)
}

/// Makes the folder for kubeadm's `--patches` hold these, beside any that people have put there.
pub fn patches(mut wanted: carry::Files) -> Result<Vec<FileChange>> {
    let folder = Path::new(layout::PATCHES);
    let present = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let present = present.map(|entry| entry.file_name().display().to_string()).filter(|name| carry::is_own(name));
    let names: BTreeSet<_> = present.chain(wanted.keys().cloned()).collect();
    let change = |name| FileChange::dormant(folder.join(name), wanted.remove(name)).transpose();
    names.iter().filter_map(change).collect()
}

/// Knows every secret that a component may read during this change. Where a departing file came from is not
/// recorded, so it counts as one.
pub fn redactor(node: &Node, order: &Order, changes: &[FileChange]) -> Redactor {
    let mut redactor = Redactor::default();
    for old in changes
        .iter()
        .filter(|file| file.kind == FileKind::Delivered && file.new.is_none())
        .filter_map(|file| file.old.as_ref())
    {
        redactor.add(&old.0);
    }
    let keys = kubeturn_core::encryption::path(&node.pki);
    let versions = changes.iter().filter(|file| file.path == keys).flat_map(|file| [&file.old, &file.new]);
    versions.flatten().flat_map(encryption::secrets_in).for_each(|secret| redactor.add(secret.as_bytes()));
    for (&component, frozen) in &order.settings.files {
        for (name, _) in frozen.iter().filter(|(_, file)| file.secret) {
            let path = files::folder(component, &node.pki).join(name);
            let versions = changes.iter().filter(|file| file.path == path).flat_map(|file| [&file.old, &file.new]);
            versions.flatten().for_each(|content| redactor.add(&content.0));
            redactor.add(&std::fs::read(path).unwrap_or_default());
        }
    }
    for (&component, section) in &order.settings.control_plane {
        let names = variables::secret_names(section).cloned().collect();
        let edits = changes.iter().filter(|file| file.path == layout::manifest(component));
        let versions = edits.flat_map(|file| [&file.old, &file.new]).flatten();
        let versions = versions.filter_map(|text| Manifest::parse(component, &String::from_utf8_lossy(&text.0)).ok());
        let manifests = versions.chain(read_manifest(component).ok().map(|(manifest, _)| manifest));
        manifests.flat_map(|manifest| manifest.values_of(&names)).for_each(|value| redactor.add(value.as_bytes()));
    }
    redactor
}
