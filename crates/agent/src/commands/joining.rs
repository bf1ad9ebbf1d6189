//! Carries the spec's files and the encryption keys to a host that is about to join.
//!
//! `kubeadm join` brings the flags but not the files that they name, and then hangs with etcd already grown.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kubeturn_api::Component;
use kubeturn_core::{encryption, files, stored};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::host::control_plane::read_manifest;
use crate::host::read_folder;
use crate::transaction::{Disk, Journal, RealDisk};
use crate::{Content, layout};

pub const BUNDLE_FORMAT: u32 = 1;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Bundle {
    format: u32,
    pki: PathBuf,
    files: BTreeMap<Component, BTreeMap<String, Content>>,
    /// The API server's encryption configuration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    encryption: Option<Content>,
}

/// This node's files, as JSON.
pub fn bundle() -> Result<String> {
    let journal = Journal::of_node()?;
    ensure!(
        journal.report.is_some(),
        "kubeturn has never changed this node; run this on a control-plane node of the cluster"
    );
    ensure!(journal.open.is_none(), "this node is in mid-change; wait until the ClusterConfig is Ready");
    let mut bundle = Bundle { format: BUNDLE_FORMAT, pki: PathBuf::new(), files: BTreeMap::new(), encryption: None };
    if let Some(pki) = journal.committed.pki {
        for component in Component::ALL {
            bundle.files.insert(component, read_folder(&files::folder(component, &pki))?);
        }
        bundle.pki = pki;
    }
    let file = read_manifest(Component::ApiServer)?.0.value(encryption::FLAG).map(PathBuf::from).unwrap_or_default();
    if let Some(pki) = file.ancestors().nth(2).filter(|pki| encryption::path(pki) == file) {
        bundle.encryption = Some(Content(fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?));
        bundle.pki = pki.into();
    }
    Ok(serde_json::to_string(&bundle)?)
}

/// Writes a bundle's files on this host, and returns their paths.
pub fn prepare(json: &[u8]) -> Result<Vec<PathBuf>> {
    let bundle: Bundle =
        stored::decode(json, BUNDLE_FORMAT).context("cannot use the output of kubeturn node bundle")?;
    let manifest = layout::manifest(Component::ApiServer);
    ensure!(
        !manifest.exists(),
        "{} exists, so this host has joined already; change its files through the ClusterConfig",
        manifest.display()
    );
    let mut wanted = Vec::new();
    for (component, contents) in &bundle.files {
        for (name, content) in contents {
            ensure!(files::is_safe_name(name) && bundle.pki.is_absolute(), "the bundle has the unsafe path '{name}'");
            wanted.push((files::folder(*component, &bundle.pki).join(name), content));
        }
    }
    if let Some(content) = &bundle.encryption {
        ensure!(bundle.pki.is_absolute(), "the bundle has the unsafe path '{}'", bundle.pki.display());
        wanted.push((encryption::path(&bundle.pki), content));
    }
    for (path, content) in &wanted {
        let written =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| RealDisk.replace(path, &content.0, 0o600));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(wanted.into_iter().map(|(path, _)| path).collect())
}
