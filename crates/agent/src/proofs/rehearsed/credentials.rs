//! The throw-away API server, as each kind of client meets it.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::Config;
use kubeturn_core::items;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};
use x509_parser::pem::Pem;

use crate::host::http::Http;
use crate::proofs::objects::NAME;

/// For its `token-auth-file`, since an empty etcd has none of kubeadm's roles. Nothing outside the rehearsal can connect.
pub const TOKENS: &str =
    "proof-admin,proof-admin,1,system:masters\nproof-kubelet,system:node:kubeturn-proof,2,system:nodes\n";
/// The shortest life that a certificate request may ask for is ten minutes.
const LEAST_LIFE_SECONDS: i64 = 9 * 60;

pub struct Server {
    /// As `host:port`.
    pub address: String,
    /// The certificate and key with which it calls extension servers.
    pub proxy_client: Option<[PathBuf; 2]>,
}

impl Server {
    fn config(&self) -> Result<Config> {
        let mut config = Config::new(format!("https://{}", self.address).parse()?);
        config.accept_invalid_certs = true;
        config.root_cert = Some(Vec::new());
        Ok(config)
    }

    pub(super) fn anonymous(&self) -> Result<Http> {
        Http::new(self.config()?)
    }

    pub(super) fn with_token(&self, token: &str) -> Result<Http> {
        let mut config = self.config()?;
        config.auth_info.token = Some(token.into());
        Http::new(config)
    }

    pub(super) fn admin(&self) -> Result<Http> {
        self.with_token("proof-admin")
    }

    pub(super) fn kubelet(&self) -> Result<Http> {
        self.with_token("proof-kubelet")
    }

    /// As a pod checks it.
    pub(super) async fn is_verified_by(&self, bundle: &str) -> Result<()> {
        let authorities = Pem::iter_from_buffer(bundle.as_bytes()).flatten().map(|pem| pem.contents).collect();
        let mut config = self.config()?;
        config.accept_invalid_certs = false;
        config.root_cert = Some(authorities);
        Http::direct(config, &self.address)?.get("/version", &[]).await.map(drop)
    }

    /// `certificate` is in base64, as the API gives it.
    pub(super) async fn accepts_kubelet(&self, certificate: &str, key: &KeyPair) -> Result<()> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(&BASE64_STANDARD.decode(certificate)?)?;
        let life = pem.parse_x509()?.validity().not_after.timestamp() - jiff::Timestamp::now().as_second();
        ensure!(life >= LEAST_LIFE_SECONDS, "the new one lasts less than ten minutes");
        let mut config = self.config()?;
        config.auth_info.client_certificate_data = Some(certificate.into());
        config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(key.serialize_pem()).into());
        let answer = Http::new(config)?.get(&format!("/api/v1/nodes/{NAME}"), &[]).await?;
        answer.granted().map(drop).context("the API server refuses the new one")
    }

    /// An extension server checks these calls by the API server's own `requestheader` flags.
    pub(super) async fn vouches_for_users(&self) -> Result<()> {
        let [certificate, key] = self.proxy_client.as_ref().context("it has no proxy-client-cert-file")?;
        let mut config = self.config()?;
        config.auth_info.client_certificate = Some(certificate.display().to_string());
        config.auth_info.client_key = Some(key.display().to_string());
        for header in ["x-remote-user", "x-remote-group"] {
            config.headers.push((header.parse()?, NAME.parse()?));
        }
        let review = Http::new(config)?.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &json!({})).await?;
        let user = review.granted().context("its front-proxy certificate is refused")?["status"]["userInfo"].take();
        ensure!(
            user["username"] == NAME && items(&user["groups"]).contains(&NAME.into()),
            "the user that it names is lost"
        );
        Ok(())
    }
}

/// A kubelet's request for its next client certificate.
pub(super) fn request(key: &KeyPair) -> Result<Value> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{NAME}"));
    let spec = json!({
        "request": BASE64_STANDARD.encode(params.serialize_request(key)?.pem()?),
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
    });
    Ok(json!({"metadata": {"name": NAME}, "spec": spec}))
}
