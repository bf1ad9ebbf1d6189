//! Takes kubeturn's own units and files off a host.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kubeturn_api::Component;
use kubeturn_api::names::HOST_BINARY;
use kubeturn_core::kubelet::unit;
use kubeturn_core::manifest::carry;
use kubeturn_core::stand_in::CALLER_TABLE;
use kubeturn_core::{encryption, files, kubeadm, kubelet, list};

use crate::host::{self, membership, nft};
use crate::layout::{self, BOOT_UNIT, CHANGE_UNIT, ReadOnlyUnit};
use crate::transaction::{Journal, Record};

/// Returns what it removed. Whatever a component or the kubelet reads stays.
pub async fn remove(keep_configuration: bool) -> Result<Vec<PathBuf>> {
    let lock = host::lock_if_idle().await?;
    let journal = Journal::of_node()?;
    ensure!(
        lock.is_some() && journal.open.is_none(),
        "this node is in mid-change; let it finish, or run {HOST_BINARY} node restore"
    );
    let record = membership::current(journal.committed);
    let has_left = !Path::new(layout::KUBERNETES).join("kubelet.conf").exists();
    let held = held(&record);
    ensure!(
        keep_configuration || has_left || held.is_empty(),
        "kubeturn's settings for {} are in effect here, and without the journal they cannot be taken back. Apply an \
         empty spec first, or pass --keep-configuration",
        list(held)
    );

    for unit in [ReadOnlyUnit::Controller, ReadOnlyUnit::Preview] {
        let _ = host::systemctl(&["stop", &unit.service()]).await;
    }
    // A rehearsal that was stopped may have left it. A host whose `nft` does not work has none.
    let _ = nft::delete(CALLER_TABLE).await;
    let mut to_remove = Vec::new();
    for unit in [CHANGE_UNIT, BOOT_UNIT] {
        to_remove.extend([layout::boot_link(unit), Path::new(layout::UNITS).join(unit)]);
    }
    if has_left && !keep_configuration {
        // They would otherwise configure the kubelet of the next cluster that this host joins.
        to_remove.push(unit::DROP_IN.into());
        to_remove.extend(kubelet_files());
        to_remove.extend(record.kubelet.as_ref().and_then(|owned| owned.drop_in.clone()));
        to_remove.extend(Component::ALL.map(|component| files::folder(component, &kubeadm::pki(&().into()))));
    }
    if !keep_configuration {
        let patches = fs::read_dir(layout::PATCHES).into_iter().flatten().flatten();
        to_remove
            .extend(patches.filter(|entry| carry::is_own(&entry.file_name().display().to_string())).map(|e| e.path()));
    }
    // The program goes last, so that an interrupted removal can be run again.
    to_remove.extend([layout::MARKER, layout::STATE, layout::RUN, layout::RELEASES, HOST_BINARY].map(PathBuf::from));
    let mut removed = Vec::new();
    for path in to_remove {
        match if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) } {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            result => result.with_context(|| format!("cannot remove {}", path.display()))?,
        }
        removed.push(path);
    }
    // A reload can take devices from running containers, and only the kubelet's unit needs one.
    if removed.contains(&unit::DROP_IN.into()) {
        host::systemctl(&["daemon-reload"]).await?;
    }
    removed.extend(empty_folders(&record.pki.unwrap_or_else(|| kubeadm::pki(&().into()))));
    Ok(removed)
}

/// The components that have something of the spec's.
fn held(record: &Record) -> BTreeSet<Component> {
    let names = record.names.keys().map(|certificate| certificate.component());
    let has_edits = record.kubelet.as_ref().is_some_and(|owned| owned.drop_in.is_some() || !owned.taken.is_empty());
    let mut held: BTreeSet<_> = record.owned.keys().copied().chain(names).collect();
    let has_host_settings = record.runtime.is_some() || !record.access.is_empty() || !kubelet_files().is_empty();
    if has_edits || has_host_settings || Path::new(unit::DROP_IN).exists() {
        held.insert(Component::Kubelet);
    }
    held
}

/// The folders that are there for `kubelet.files`.
fn kubelet_files() -> Vec<PathBuf> {
    let folders = kubelet::files::TYPES.map(|kind| kubelet::files::folder(kind, Path::new(layout::KUBELET)));
    folders.into_iter().filter(|folder| folder.exists()).collect()
}

/// Removes those of kubeturn's folders that hold nothing.
fn empty_folders(pki: &Path) -> Vec<PathBuf> {
    let mut folders = Component::ALL.map(|component| files::folder(component, pki)).to_vec();
    folders.extend([layout::PATCHES, kubelet::files::FILES, HOST_BINARY].map(PathBuf::from));
    folders.push(encryption::path(pki));
    // The kubelet does not start if its unit names a folder that is missing.
    if !Path::new(unit::DROP_IN).exists() {
        folders.push(layout::KUBELET_DROP_INS.into());
    }
    let is_ours = |folder: &&Path| folder.iter().any(|part| part == "kubeturn");
    let all = folders.iter().flat_map(|folder| folder.ancestors().take_while(is_ours));
    // kubeturn makes this one for a unit that has no drop-ins of its own.
    let all = all.chain(Path::new(unit::DROP_IN).parent());
    all.filter(|folder| fs::remove_dir(folder).is_ok()).map(PathBuf::from).collect()
}
