//! The node as a rescue finds it, from its files alone.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kubeturn_api::Component;
use kubeturn_core::yaml;
use serde_json::Value;

use crate::host::control_plane::{advertised, read_manifest};
use crate::host::kubelet::setup::Setup;
use crate::layout;
use crate::pki::catalog::{self, CLUSTER};
use crate::pki::draft::Draft;
use crate::pki::kubelet::KubeletFiles;
use crate::pki::store;

pub struct Host {
    /// Its Node's.
    pub name: String,
    pub kubelet: KubeletFiles,
    /// kubeadm's `certificatesDir`. `None` on a worker.
    pub pki: Option<PathBuf>,
    /// Its own API server.
    pub server: Option<SocketAddr>,
}

impl Host {
    pub async fn find() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "run this as root");
        let setup = Setup::read().await.context("this host has no kubelet that can be read")?;
        let (kubelet, name) = (KubeletFiles::of(&setup), node_name(&setup)?);
        ensure!(
            kubelet.kubeconfig.exists(),
            "{} is missing, so this host has not joined a cluster",
            kubelet.kubeconfig.display()
        );
        if !layout::manifest(Component::ApiServer).exists() {
            let is_set_aside = Path::new(layout::KUBERNETES).join("controller-manager.conf").exists();
            ensure!(
                !is_set_aside,
                "{} is missing; put it back first",
                layout::manifest(Component::ApiServer).display()
            );
            return Ok(Self { name, kubelet, pki: None, server: None });
        }
        let (server, _) = read_manifest(Component::ApiServer)?;
        let folder = |flag: &str| Some(server.host_path(Path::new(&server.value(flag)?))?.parent()?.to_owned());
        let mut folders = ["tls-cert-file", "client-ca-file"].into_iter().filter_map(folder);
        let pki = folders.find(|folder| folder.join(CLUSTER.file).exists());
        let pki = pki.context("no ca.crt is beside the API server's --tls-cert-file or --client-ca-file")?;
        Ok(Self { name, kubelet, pki: Some(pki), server: advertised(&server).ok() })
    }

    /// Every file that may hold a CA.
    pub fn holders(&self) -> Vec<PathBuf> {
        let own = self.pki.iter().flat_map(|pki| catalog::holders(pki)).map(|(path, _)| path);
        own.chain(self.kubelet.holders()).collect()
    }

    /// Every copy of every CA.
    pub fn authorities(&self, draft: &Draft) -> Vec<Vec<u8>> {
        self.holders().iter().flat_map(|path| draft.authorities_in(path)).collect()
    }
}

/// As the kubelet works it out.
fn node_name(setup: &Setup) -> Result<String> {
    let name = match setup.unit.value("hostname-override").filter(|name| !name.is_empty()) {
        Some(name) => name,
        None => std::fs::read_to_string("/proc/sys/kernel/hostname")?,
    };
    Ok(name.trim().to_lowercase())
}

/// The cluster that a kubeconfig leads to, as the `draft` has it.
pub fn cluster_in(draft: &Draft, kubeconfig: &Path) -> Result<Value> {
    let config = yaml::parse(&draft.text(kubeconfig)?).with_context(|| kubeconfig.display().to_string())?;
    let cluster = store::current_cluster(&config);
    ensure!(cluster["server"].is_string(), "{} names no server", kubeconfig.display());
    Ok(cluster.clone())
}
