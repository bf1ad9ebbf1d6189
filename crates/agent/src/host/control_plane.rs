//! A control-plane node as the agent finds it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kubeturn_api::{Component, Order};
use kubeturn_core::kubeadm;
use kubeturn_core::manifest::Manifest;
use kubeturn_core::stand_in::SIDE_DOOR;

use super::cri::{Container, Runtime};
use super::etcd::Etcd;
use super::http::{self, Http};
use super::probe;
use crate::layout;
use crate::work::Role;

/// Ordinary requests finish in this time. Watches would hold an API server that stops for its whole grace period.
pub const REQUESTS_FINISH: Duration = Duration::from_secs(2);
const ENDPOINT: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";

pub struct ControlPlane {
    pub runtime: Runtime,
    /// Its API server's.
    pub endpoint: SocketAddr,
    /// Without etcd where that is external.
    pub components: Vec<Component>,
    pub etcd: Option<Etcd>,
    /// kubeadm's `certificatesDir`.
    pub pki: PathBuf,
    /// The API server's port leads to a stand-in.
    pub has_stand_in: bool,
    /// For this host's own processes, it leads to another node.
    pub has_bypass: bool,
}

/// A manifest and the text that it was read from.
pub fn read_manifest(component: Component) -> Result<(Manifest, String)> {
    let path = layout::manifest(component);
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok((Manifest::parse(component, &text).map_err(|why| anyhow!("{}: {why}", path.display()))?, text))
}

pub fn etcd_data_folder() -> Result<PathBuf> {
    let (etcd, _) = read_manifest(Component::Etcd)?;
    let folder = etcd.value("data-dir").and_then(|folder| etcd.host_path(Path::new(&folder)));
    folder.context("etcd's data-dir is not on the host")
}

/// Whether one of the values of a flag is this file of the host's.
pub fn names_file(manifest: &Manifest, flag: &str, file: &Path) -> bool {
    let real = |path: &Path| path.canonicalize().ok();
    let mut paths = manifest.values(flag).into_iter().filter_map(|path| manifest.host_path(Path::new(&path)));
    paths.any(|path| real(&path).is_some_and(|path| Some(path) == real(file)))
}

/// The address and port of the API server that has this manifest.
pub fn advertised(server: &Manifest) -> Result<SocketAddr> {
    let endpoint = server.pod["metadata"]["annotations"][ENDPOINT].as_str().and_then(|text| text.parse().ok());
    endpoint.with_context(|| format!("the API server's manifest lacks kubeadm's annotation {ENDPOINT}"))
}

impl ControlPlane {
    /// `None` on a worker.
    pub fn find_for(role: Role, order: &Order) -> Result<Option<Self>> {
        match role {
            Role::ControlPlane => Self::find(order).map(Some),
            Role::Worker => Ok(None),
        }
    }

    pub fn find(order: &Order) -> Result<Self> {
        let endpoint = advertised(&read_manifest(Component::ApiServer)?.0)?;
        let stacked = kubeadm::has_stacked_etcd(&order.kubeadm.stored);
        let pki = kubeadm::pki(&order.kubeadm.stored);
        Ok(Self {
            runtime: Runtime::new(&order.node)?,
            endpoint,
            components: Component::ALL
                .into_iter()
                .filter(|component| stacked || *component != Component::Etcd)
                .collect(),
            etcd: if stacked { Etcd::new(&read_manifest(Component::Etcd)?.0, &pki) } else { None },
            pki,
            has_stand_in: false,
            has_bypass: false,
        })
    }

    pub async fn running(&self, component: Component) -> Result<Option<Container>> {
        Ok(self.runtime.containers(component).await?.into_iter().find(Container::is_running))
    }

    pub async fn probe(&self, manifest: &Manifest, container: &Container) -> Result<(), probe::Failed> {
        let detour = Some((self.endpoint.port(), self.real_port()));
        probe::run(manifest, &self.endpoint.ip().to_string(), Some((&self.runtime, &container.id)), detour).await
    }

    /// Where the real API server answers, as `host:port`.
    pub fn api_server(&self) -> String {
        SocketAddr::new(self.endpoint.ip(), self.real_port()).to_string()
    }

    fn real_port(&self) -> u16 {
        if self.has_stand_in || self.has_bypass { SIDE_DOOR } else { self.endpoint.port() }
    }

    /// The real API server, as the administrator.
    pub async fn admin(&self) -> Result<Http> {
        Http::direct(http::kubeconfig(layout::ADMIN_KUBECONFIG).await?, &self.api_server())
    }

    pub async fn healthy(&self) -> Result<BTreeSet<Component>> {
        let mut healthy = BTreeSet::new();
        for &component in &self.components {
            if let (Ok((manifest, _)), Some(container)) = (read_manifest(component), self.running(component).await?)
                && self.probe(&manifest, &container).await.is_ok()
            {
                healthy.insert(component);
            }
        }
        Ok(healthy)
    }

    pub async fn pod_uids(&self) -> Result<BTreeMap<Component, String>> {
        let mut uids = BTreeMap::new();
        for &component in &self.components {
            uids.extend(
                self.runtime.containers(component).await?.first().map(|newest| (component, newest.pod_uid().into())),
            );
        }
        Ok(uids)
    }

    pub async fn etcd_cluster(&self) -> Option<super::etcd::Cluster> {
        self.etcd.as_ref()?.cluster().await.inspect_err(|error| tracing::warn!("{error:#}")).ok()
    }
}
