//! Where the kubelet has its certificates.

use std::path::{Path, PathBuf};

use kubeturn_api::CertificateKind;
use kubeturn_core::text;
use serde_json::Value;

use crate::host::kubelet::setup::Setup;
use crate::layout;

pub struct KubeletFiles {
    pub kubeconfig: PathBuf,
    /// What it falls back on when its client certificate has expired.
    pub bootstrap_kubeconfig: Option<PathBuf>,
    /// The CA with which it checks its callers.
    pub authority: Option<PathBuf>,
    /// The link to the client certificate that it has rotated to last.
    pub rotated: PathBuf,
    pub serving: (CertificateKind, PathBuf),
}

impl KubeletFiles {
    pub fn of(setup: &Setup) -> Self {
        let config = Value::Object(setup.layers.effective());
        let folder = setup.unit.value("cert-dir").map_or_else(|| Path::new(layout::KUBELET).join("pki"), PathBuf::from);
        // A relative path starts at the configuration's folder.
        let path =
            |value: &Value| (!text(value).is_empty()).then(|| setup.main_path.with_file_name("").join(text(value)));
        let self_signed = folder.join("kubelet.crt");
        let serving = match path(&config["tlsCertFile"]) {
            Some(provided) if provided != self_signed => (CertificateKind::Provided, provided),
            None if config["serverTLSBootstrap"] == true => {
                (CertificateKind::Kubelet, folder.join("kubelet-server-current.pem"))
            }
            _ => (CertificateKind::SelfSigned, self_signed),
        };
        Self {
            kubeconfig: setup.kubeconfig(),
            bootstrap_kubeconfig: setup.unit.value("bootstrap-kubeconfig").map(PathBuf::from),
            authority: path(&config["authentication"]["x509"]["clientCAFile"]),
            rotated: folder.join("kubelet-client-current.pem"),
            serving,
        }
    }

    /// Those that may hold the cluster's CA.
    pub fn holders(&self) -> Vec<PathBuf> {
        self.authority.iter().chain([&self.kubeconfig]).filter(|path| path.exists()).cloned().collect()
    }
}
