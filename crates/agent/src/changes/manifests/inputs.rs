//! A hash of all that a rehearsal of the static pods depends on. Nodes with the same hash need only one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kubeturn_api::{Component, Guard, Order};
use kubeturn_core::comparison::pod_without_node;
use kubeturn_core::manifest::Manifest;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::changes::Plan;
use crate::host::control_plane::{ControlPlane, read_manifest};
use crate::pki::catalog::leaf_files;
use crate::transaction::FileKind;
use crate::{host, rehearsal};

/// Beyond these, reading the volumes would take longer than it could save.
const MOST_FILES: usize = 10_000;
const MOST_BYTES: u64 = 32 << 20;

/// Fails if the node must rehearse by itself.
pub async fn hash(node: &ControlPlane, order: &Order, plan: &Plan) -> Result<String> {
    // A node that could not rehearse would count as having passed for all.
    let is_waived = order.accept_risks.iter().any(|risk| risk.guard == Guard::RehearsalInconclusive);
    ensure!(!is_waived, "RehearsalInconclusive is waived");
    // What is wrong with a component may be in a file that is left out below.
    ensure!(node.healthy().await?.len() == node.components.len(), "a component is not healthy");
    let mut inputs =
        Inputs { hash: Sha256::new(), leaves: leaf_files(&node.pki), minds_modes: false, files: 0, bytes: 0 };
    // Only control-plane nodes have this, so no reader of the hash can test guesses of a secret.
    inputs.add(fs::read(node.pki.join("sa.key")).context("cannot read sa.key")?);
    let (main, addresses) = (node.endpoint.ip().to_string(), host::addresses::own().await?);
    let mut volumes = Vec::new();
    for &component in &node.components {
        let (present, _) = read_manifest(component)?;
        let changed = plan.pods.iter().map(|pod| &pod.after).filter(|after| after.component == component);
        for manifest in changed.chain([&present]) {
            inputs.add(pod_without_node(manifest, &order.node, &main, &addresses));
            volumes.extend(host_paths(manifest));
            inputs.minds_modes |= rehearsal::run_as(manifest, "runAsUser") != 0;
        }
    }
    for file in plan.files.iter().filter(|file| file.kind == FileKind::Delivered) {
        inputs.add(format!("{} {}", file.path.display(), file.new.is_some()));
        inputs.add(file.new.as_ref().map_or(&[][..], |content| &content.0));
    }
    volumes.sort();
    volumes.dedup();
    for volume in volumes {
        inputs.add_volume(&volume)?;
    }
    Ok(format!("{:.32x}", inputs.hash.finalize()))
}

/// Without etcd's data, which no rehearsal sees.
fn host_paths(manifest: &Manifest) -> Vec<PathBuf> {
    let data = manifest.value("data-dir").filter(|_| manifest.component == Component::Etcd);
    let mut mounts = manifest.mounts();
    mounts.retain(|mount| !data.as_ref().is_some_and(|data| Path::new(data).starts_with(&mount.path)));
    mounts.into_iter().filter_map(|mount| mount.host_path).collect()
}

struct Inputs {
    hash: Sha256,
    leaves: Vec<PathBuf>,
    /// Root reads any file, and `kubeadm init` and `join` give some of theirs other modes.
    minds_modes: bool,
    files: usize,
    bytes: u64,
}

impl Inputs {
    fn add(&mut self, part: impl AsRef<[u8]>) {
        self.hash.update(part.as_ref().len().to_le_bytes());
        self.hash.update(part);
    }

    fn add_volume(&mut self, volume: &Path) -> Result<()> {
        if !volume.exists() {
            self.add(format!("{} is missing", volume.display()));
            return Ok(());
        }
        for entry in WalkDir::new(volume).same_file_system(true).sort_by_file_name() {
            let path = entry?.into_path();
            self.files += 1;
            ensure!(self.files <= MOST_FILES, "the volumes have too many files");
            // What a component has written does not change how it starts.
            if path.extension().is_none_or(|extension| extension != "log") || path == volume {
                self.add_file(&path)?;
            }
        }
        Ok(())
    }

    /// A link counts as what it leads to.
    fn add_file(&mut self, path: &Path) -> Result<()> {
        let Ok(file) = fs::metadata(path) else {
            self.add(format!("{} leads nowhere", path.display()));
            return Ok(());
        };
        self.add(format!("{} {:?}", path.display(), [file.is_file(), file.is_dir()]));
        if self.minds_modes {
            self.add(format!("{:o} {} {}", file.mode(), file.uid(), file.gid()));
        }
        if !file.is_file() {
            return Ok(());
        }
        self.bytes += file.len();
        ensure!(self.bytes <= MOST_BYTES, "the volumes are too large");
        let content = fs::read(path)?;
        if self.leaves.iter().any(|leaf| leaf == path) {
            // Each node has its own, for the same use. The first line has the kind of key.
            self.add(content.split(|byte| *byte == b'\n').next().unwrap_or_default());
        } else {
            self.add(content);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_counts_but_a_log_and_the_content_of_a_nodes_own_key() {
        let folder = tempfile::tempdir().unwrap();
        let hash_after = |name: &str, content: &str| {
            fs::write(folder.path().join(name), content).unwrap();
            let mut inputs = Inputs {
                hash: Sha256::new(),
                leaves: vec![folder.path().join("own.key")],
                minds_modes: false,
                files: 0,
                bytes: 0,
            };
            inputs.add_volume(folder.path()).unwrap();
            inputs.hash.finalize()
        };
        let first = hash_after("own.key", "RSA\none");
        assert_eq!(hash_after("own.key", "RSA\nanother"), first);
        assert_eq!(hash_after("audit.log", "events"), first);
        let hashes = [first, hash_after("own.key", "EC\none"), hash_after("policy", "a"), hash_after("policy", "b")];
        assert!(hashes.windows(2).all(|pair| pair[0] != pair[1]));
    }
}
