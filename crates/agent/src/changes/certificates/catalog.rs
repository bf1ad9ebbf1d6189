//! The certificates that kubeadm makes, under the names that it gives them.

use std::path::{Path, PathBuf};

use kubeturn_api::Component::{self, ApiServer, ControllerManager, Etcd, Scheduler};
use kubeturn_api::{CertificateKind, ServingCertificate};

use crate::layout;

#[derive(PartialEq, Eq)]
pub struct Ca {
    pub name: &'static str,
    pub file: &'static str,
}

const CLUSTER: Ca = Ca { name: "ca", file: "ca.crt" };
const ETCD: Ca = Ca { name: "etcd-ca", file: "etcd/ca.crt" };
const FRONT_PROXY: Ca = Ca { name: "front-proxy-ca", file: "front-proxy-ca.crt" };
pub const AUTHORITIES: [Ca; 3] = [CLUSTER, ETCD, FRONT_PROXY];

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

impl Entry {
    pub fn path(&self, pki: &Path) -> PathBuf {
        self.file.map_or_else(|| Path::new(layout::KUBERNETES).join(self.name), |file| pki.join(file))
    }

    pub fn is_etcds(&self) -> bool {
        self.authority == ETCD
    }
}

pub fn kubelets() -> Vec<(&'static str, CertificateKind, PathBuf)> {
    let pki = Path::new(layout::KUBELET).join("pki");
    let rotated = pki.join("kubelet-server-current.pem");
    vec![
        ("kubelet.conf", CertificateKind::Kubelet, Path::new(layout::KUBERNETES).join("kubelet.conf")),
        if rotated.exists() {
            ("kubelet-server", CertificateKind::Kubelet, rotated)
        } else {
            ("kubelet-server", CertificateKind::SelfSigned, pki.join("kubelet.crt"))
        },
    ]
}
