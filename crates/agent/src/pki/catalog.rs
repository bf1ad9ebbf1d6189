//! The certificates that kubeadm makes, under the names that it gives them.

use std::path::{Path, PathBuf};

use kubeturn_api::Component::{self, ApiServer, ControllerManager, Etcd, Scheduler};
use kubeturn_api::ServingCertificate;
use kubeturn_core::certificates::authorities;

use crate::layout;

#[derive(PartialEq, Eq)]
pub struct Ca {
    pub name: &'static str,
    pub file: &'static str,
}

pub const CLUSTER: Ca = Ca { name: authorities::CLUSTER, file: "ca.crt" };
pub const ETCD: Ca = Ca { name: authorities::ETCD, file: "etcd/ca.crt" };
pub const FRONT_PROXY: Ca = Ca { name: authorities::FRONT_PROXY, file: "front-proxy-ca.crt" };
pub const AUTHORITIES: [Ca; 3] = [CLUSTER, ETCD, FRONT_PROXY];

/// The API server makes it in memory, and serves it under this name.
pub const LOOPBACK: &str = "apiserver-loopback-client";

/// Why a node without etcd issues nothing for etcd's CA.
pub const NOT_OURS: &str = "it belongs to the external etcd";

pub struct Entry {
    pub name: &'static str,
    /// In the PKI folder. `None` for a kubeconfig, whose file has its name.
    file: Option<&'static str>,
    pub authority: Ca,
    /// It is written together with this component's files.
    pub reader: Component,
    pub serving: Option<ServingCertificate>,
}

const fn client(name: &'static str, file: &'static str, authority: Ca, reader: Component) -> Entry {
    Entry { name, file: Some(file), authority, reader, serving: None }
}

const fn server(
    name: &'static str,
    file: &'static str,
    authority: Ca,
    reader: Component,
    serving: ServingCertificate,
) -> Entry {
    Entry { name, file: Some(file), authority, reader, serving: Some(serving) }
}

const fn kubeconfig(name: &'static str, reader: Component) -> Entry {
    Entry { name, file: None, authority: CLUSTER, reader, serving: None }
}

pub static LEAVES: [Entry; 11] = [
    server("apiserver", "apiserver.crt", CLUSTER, ApiServer, ServingCertificate::ApiServer),
    server("etcd-server", "etcd/server.crt", ETCD, Etcd, ServingCertificate::EtcdServer),
    server("etcd-peer", "etcd/peer.crt", ETCD, Etcd, ServingCertificate::EtcdPeer),
    client("etcd-healthcheck-client", "etcd/healthcheck-client.crt", ETCD, Etcd),
    client("apiserver-etcd-client", "apiserver-etcd-client.crt", ETCD, ApiServer),
    client("apiserver-kubelet-client", "apiserver-kubelet-client.crt", CLUSTER, ApiServer),
    client("front-proxy-client", "front-proxy-client.crt", FRONT_PROXY, ApiServer),
    kubeconfig("admin.conf", ApiServer),
    kubeconfig("super-admin.conf", ApiServer),
    kubeconfig("controller-manager.conf", ControllerManager),
    kubeconfig("scheduler.conf", Scheduler),
];

pub static API_SERVER: &Entry = &LEAVES[0];

impl Entry {
    pub fn path(&self, pki: &Path) -> PathBuf {
        self.file.map_or_else(|| Path::new(layout::KUBERNETES).join(self.name), |file| pki.join(file))
    }

    pub fn is_kubeconfig(&self) -> bool {
        self.file.is_none()
    }

    pub fn is_etcds(&self) -> bool {
        self.authority == ETCD
    }
}

/// The files that kubeadm makes for this node alone: its certificates, their keys and its kubeconfigs.
pub fn leaf_files(pki: &Path) -> Vec<PathBuf> {
    LEAVES.iter().flat_map(|leaf| [leaf.path(pki), leaf.path(pki).with_extension("key")]).collect()
}

/// The files of the control plane that may hold a CA, each with the component that it is written with.
pub fn holders(pki: &Path) -> Vec<(PathBuf, Component)> {
    let files = AUTHORITIES.iter().map(|ca| (pki.join(ca.file), if *ca == ETCD { Etcd } else { ApiServer }));
    let kubeconfigs = LEAVES.iter().filter(|leaf| leaf.is_kubeconfig()).map(|leaf| (leaf.path(pki), leaf.reader));
    files.chain(kubeconfigs).filter(|(path, _)| path.exists()).collect()
}
