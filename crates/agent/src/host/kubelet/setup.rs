//! What the kubelet would start with now.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use kubeturn_api::KubeletFile;
use kubeturn_core::document::tree::Tree;
use kubeturn_core::kubelet::admission;
use kubeturn_core::kubelet::layers::Layers;
use kubeturn_core::kubelet::unit::{self, Unit};
use kubeturn_core::{items, yaml};
use serde_json::Value;

use super::service;
use crate::host::http::{self, Http};
use crate::layout;

#[derive(Clone)]
pub struct Setup {
    pub unit: Unit,
    /// The unit as it starts, if kubeturn's drop-in repeats a command that has been changed since.
    pub outdated: Option<Unit>,
    /// kubeturn's words on the command line.
    pub added: Vec<String>,
    pub main_path: PathBuf,
    pub layers: Layers,
    /// Where its next program is, while that has yet to be installed.
    pub staged: Option<PathBuf>,
    /// The spec's files, while the host may still have others.
    pub staged_files: Option<Vec<KubeletFile>>,
}

pub fn read_if_there(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

fn read_tree(path: &Path) -> Result<Tree> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    match yaml::parse(&text).with_context(|| path.display().to_string())? {
        Value::Object(tree) => Ok(tree),
        _ => bail!("{} is not a KubeletConfiguration, and would stop the kubelet at its next start", path.display()),
    }
}

/// As the kubelet does: every `*.conf`, hidden or in a subfolder.
fn read_drop_ins(folder: &Path, found: &mut BTreeMap<PathBuf, Tree>) -> Result<()> {
    for entry in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            read_drop_ins(&entry.path(), found)?;
        } else if entry.file_name().as_encoded_bytes().ends_with(b".conf") {
            found.insert(entry.path(), read_tree(&entry.path())?);
        }
    }
    Ok(())
}

/// How many pods the kubelet would admit.
pub async fn room_for_pods() -> Result<u64> {
    let cores = u64::try_from(std::thread::available_parallelism()?.get())?;
    Ok(admission::room_for_pods(&Setup::read().await?.layers.effective(), cores))
}

impl Setup {
    pub async fn read() -> Result<Self> {
        let unit = Unit::parse(&service::files().await?, |path| fs::read_to_string(path).ok());
        let drop_in = read_if_there(Path::new(unit::DROP_IN))?.unwrap_or_default();
        let (added, outdated) = (unit::added_by(&drop_in, &unit), unit.as_outdated_by(&drop_in));
        let main_path = PathBuf::from(unit.value("config").context("kubelet.service gives the kubelet no --config")?);
        let flags = outdated.as_ref().unwrap_or(&unit).flags(&added);
        let mut layers = Layers { main: read_tree(&main_path)?, flags, ..Layers::default() };
        if let Some(folder) = layers.flags.iter().rfind(|flag| flag.name == "config-dir" && !flag.value.is_empty()) {
            // kubeturn's own folder is made again with its file.
            if folder.value != layout::KUBELET_DROP_INS || Path::new(layout::KUBELET_DROP_INS).exists() {
                read_drop_ins(Path::new(&folder.value), &mut layers.drop_ins)?;
            }
        }
        Ok(Self { unit, outdated, added, main_path, layers, staged: None, staged_files: None })
    }

    pub fn program(&self) -> PathBuf {
        self.staged
            .clone()
            .unwrap_or_else(|| self.unit.command_line(&[]).first().map(PathBuf::from).unwrap_or_default())
    }

    pub fn root(&self) -> PathBuf {
        self.unit.value("root-dir").unwrap_or_else(|| layout::KUBELET.into()).into()
    }

    /// Asks the API with the node's own credentials.
    pub async fn ask_api(&self, path: &str) -> Result<Value> {
        Http::new(http::kubeconfig(self.kubeconfig()).await?)?.get(path, &[]).await?.granted()
    }

    /// The node's pods that have not finished.
    pub async fn pods(&self, node: &str) -> Result<Vec<Value>> {
        let unfinished = format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed");
        let pods = self.ask_api(&format!("/api/v1/pods?resourceVersion=0&fieldSelector={unfinished}")).await?;
        Ok(items(&pods["items"]).to_vec())
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.unit.value("kubeconfig").map_or_else(|| Path::new(layout::KUBERNETES).join("kubelet.conf"), Into::into)
    }
}
