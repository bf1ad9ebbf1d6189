//! The programs of a release of Kubernetes, staged on the host. One that is there has been verified.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kubeturn_api::{Release, Version};
use kubeturn_core::upgrade::{self, URL_FIELD};
use sha2::{Digest, Sha256};

use super::download::download;
use super::kubelet::running;
use super::preflight;
use crate::{host, layout};

/// Kubernetes' largest program has about 100 MB.
const PROGRAM_LIMIT: usize = 512 << 20;
const CHECKSUM_LIMIT: usize = 1024;
const ROOM_FOR_ONE: u64 = 200 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Kubeadm,
    Kubelet,
    Kubectl,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kubeadm => "kubeadm",
            Self::Kubelet => "kubelet",
            Self::Kubectl => "kubectl",
        }
    }

    /// What the file says that it is.
    pub async fn version(self, path: &Path) -> Result<Version> {
        let args: &[&str] = match self {
            Self::Kubeadm => &["version", "--output=short"],
            Self::Kubelet => &["--version"],
            Self::Kubectl => &["version", "--client"],
        };
        let printed = host::output(host::command(path).args(args)).await?;
        Version::printed(&printed).with_context(|| format!("{} does not tell its version", path.display()))
    }
}

fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        same => same,
    }
}

/// The node's own if that has the version, and otherwise a staged one.
pub async fn kubeadm(release: &Release) -> Result<PathBuf> {
    if let Some(own) = running::kubeadm()
        && Program::Kubeadm.version(&own).await.is_ok_and(|version| version == release.version)
    {
        return Ok(own);
    }
    stage(release, Program::Kubeadm).await
}

pub async fn stage(release: &Release, program: Program) -> Result<PathBuf> {
    let folder = Path::new(layout::RELEASES).join(release.version.to_string());
    let path = folder.join(program.name());
    if !path.exists() {
        fetch(release, program, &folder).await.context(URL_FIELD)?;
    }
    Ok(path)
}

async fn fetch(release: &Release, program: Program, folder: &Path) -> Result<()> {
    host::lasting_folder(folder)?;
    preflight::has_room(folder, ROOM_FOR_ONE)?;
    let url = upgrade::download_url(release, architecture(), program.name());
    let mut checksum = Vec::new();
    download(&format!("{url}.sha256"), CHECKSUM_LIMIT, &mut checksum).await?;
    let expected = String::from_utf8_lossy(&checksum).split_whitespace().next().unwrap_or_default().to_lowercase();

    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    download(&url, PROGRAM_LIMIT, &mut file).await?;
    let found = digest(file.path())?;
    ensure!(
        found == expected,
        "{url} does not match its checksum: its SHA-256 is {found}, and {url}.sha256 says {expected}"
    );
    file.as_file().set_permissions(Permissions::from_mode(0o755))?;
    file.as_file().sync_all()?;
    // A file that is open for writing cannot be run.
    let draft = file.into_temp_path();
    let version = program.version(&draft).await.with_context(|| format!("{url} does not run here"))?;
    ensure!(version == release.version, "{url} says that it is {version}");
    Ok(draft.persist(folder.join(program.name()))?)
}

pub fn digest(path: &Path) -> Result<String> {
    let mut hash = Sha256::new();
    let hashed = fs::File::open(path).and_then(|mut file| std::io::copy(&mut file, &mut hash));
    hashed.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(format!("{:x}", hash.finalize()))
}

/// Deletes what is staged, apart from one version.
pub fn clear(keep: Option<Version>) {
    let keep = keep.map(|version| version.to_string()).unwrap_or_default();
    for entry in fs::read_dir(layout::RELEASES).into_iter().flatten().flatten() {
        if entry.file_name() != *keep
            && let Err(error) = fs::remove_dir_all(entry.path())
        {
            tracing::warn!("cannot delete {}: {error}", entry.path().display());
        }
    }
}
