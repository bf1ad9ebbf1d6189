//! Where a control-plane node has each key, and whether its components really use those files.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kubeturn_api::Component::{self, ApiServer, ControllerManager, Etcd};
use kubeturn_api::{Credential, Subject};
use kubeturn_core::rotation::bundle;
use kubeturn_core::rotation::published::SIGNING_FLAG;
use rcgen::{KeyPair, PublicKeyData};

use crate::host::control_plane::{ControlPlane, names_file, read_manifest};
use crate::pki::catalog::{self, Ca};
use crate::pki::issue;

/// `None` if the subject is no CA.
pub fn authority(subject: Subject) -> Option<Ca> {
    match subject {
        Subject::EtcdCa => Some(catalog::ETCD),
        Subject::FrontProxyCa => Some(catalog::FRONT_PROXY),
        Subject::ClusterCa => Some(catalog::CLUSTER),
        Subject::ServiceAccountKey | Subject::Endpoint => None,
    }
}

/// The file with the keys that are trusted.
pub fn public_file(node: &ControlPlane, subject: Subject) -> PathBuf {
    node.pki.join(authority(subject).map_or("sa.pub", |ca| ca.file))
}

pub fn private_file(node: &ControlPlane, subject: Subject) -> PathBuf {
    public_file(node, subject).with_extension("key")
}

/// The one that signs comes first.
pub fn trusted(node: &ControlPlane, subject: Subject) -> Result<Vec<Credential>> {
    let path = public_file(node, subject);
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bundle::read(subject, &text))
}

/// Its `SubjectPublicKeyInfo`.
pub fn public_key(subject: Subject, credential: &Credential) -> Result<Vec<u8>> {
    let der = bundle::der(subject, credential);
    if subject == Subject::ServiceAccountKey { Ok(der) } else { issue::public_key(&der) }
}

pub fn is_key_of(subject: Subject, credential: &Credential, private: &str) -> bool {
    let public = KeyPair::from_pem(private).map(|key| key.subject_public_key_info());
    public.is_ok_and(|public| public_key(subject, credential).is_ok_and(|wanted| wanted == public))
}

/// Without the certificate that `ca.key` holds for a time.
pub fn key_in(file: &str) -> &str {
    file.split("-----BEGIN CERTIFICATE-----").next().unwrap_or_default()
}

/// The flags that must name kubeadm's files. A component that reads a copy would never see the new key.
fn flags(subject: Subject) -> &'static [(Component, &'static str, &'static str)] {
    match subject {
        Subject::EtcdCa => &[
            (Etcd, "trusted-ca-file", "etcd/ca.crt"),
            (Etcd, "peer-trusted-ca-file", "etcd/ca.crt"),
            (Etcd, "cert-file", "etcd/server.crt"),
            (Etcd, "peer-cert-file", "etcd/peer.crt"),
            (ApiServer, "etcd-cafile", "etcd/ca.crt"),
            (ApiServer, "etcd-certfile", "apiserver-etcd-client.crt"),
        ],
        Subject::FrontProxyCa => &[
            (ApiServer, "requestheader-client-ca-file", "front-proxy-ca.crt"),
            (ApiServer, "proxy-client-cert-file", "front-proxy-client.crt"),
        ],
        Subject::ServiceAccountKey => &[
            (ApiServer, "service-account-key-file", "sa.pub"),
            (ApiServer, "service-account-signing-key-file", "sa.key"),
            (ControllerManager, "service-account-private-key-file", "sa.key"),
        ],
        Subject::ClusterCa => &[
            (ApiServer, "client-ca-file", "ca.crt"),
            (ApiServer, "tls-cert-file", "apiserver.crt"),
            (ApiServer, "kubelet-client-certificate", "apiserver-kubelet-client.crt"),
            (ControllerManager, "root-ca-file", "ca.crt"),
            (ControllerManager, "cluster-signing-key-file", "ca.key"),
        ],
        Subject::Endpoint => &[(ApiServer, "tls-cert-file", "apiserver.crt")],
    }
}

pub fn check_flags(node: &ControlPlane, subject: Subject) -> Result<()> {
    for &(component, flag, file) in flags(subject) {
        let file = node.pki.join(file);
        ensure!(
            names_file(&read_manifest(component)?.0, flag, &file),
            "{}.{flag} does not name {}, and kubeturn changes only kubeadm's own files",
            component.section(),
            file.display()
        );
    }
    if subject == Subject::ClusterCa {
        let (server, _) = read_manifest(ApiServer)?;
        for flag in ["etcd-cafile", "requestheader-client-ca-file"] {
            let is_shared = names_file(&server, flag, &public_file(node, subject));
            ensure!(
                !is_shared,
                "apiServer.{flag} names the cluster CA's file too, and what it verifies would be refused"
            );
        }
        let (manager, _) = read_manifest(ControllerManager)?;
        let is_own = ["ca.crt", "ca.key"].iter().any(|file| names_file(&manager, SIGNING_FLAG, &node.pki.join(file)));
        ensure!(is_own, "controllerManager.{SIGNING_FLAG} names a file that is not kubeadm's");
    }
    Ok(())
}

/// Fails with why the node's present key cannot be replaced.
pub fn check(node: &ControlPlane, subject: Subject) -> Result<()> {
    let (noun, file) = (subject.noun(), private_file(node, subject));
    ensure!(
        subject != Subject::EtcdCa || node.etcd.is_some(),
        "etcd is external, so its CA and members are out of reach"
    );
    ensure!(file.exists(), "the {noun} is external: {} is absent. Only its owner can replace it", file.display());
    let signer = trusted(node, subject)?.into_iter().next();
    let signer = signer.with_context(|| format!("{} has no key", public_file(node, subject).display()))?;
    ensure!(
        is_key_of(subject, &signer, key_in(&fs::read_to_string(&file)?)),
        "{} does not belong to the first entry of {}",
        file.display(),
        public_file(node, subject).display()
    );
    if authority(subject).is_some() {
        let der = bundle::der(subject, &signer);
        let (_, issuer) = issue::parties(&der)?;
        ensure!(issue::is_signed_by(&der, &der), "the {noun} is an intermediate CA, which only {issuer} can replace");
    }
    check_flags(node, subject)
}
