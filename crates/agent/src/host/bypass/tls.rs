//! A component asks for its own node's address, which no other server's certificate has. So the bypass answers with this
//! node's certificate, and calls the other server with the very credentials that the component has shown.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use kube::client::ConfigExt;
use kube::config::AuthInfo;
use kubeturn_api::Component;
use kubeturn_core::manifest::Manifest;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::host::control_plane::read_manifest;
use crate::host::http;
use crate::host::kubelet::setup::Setup;

pub struct Identities {
    server: TlsAcceptor,
    /// Each with the certificate that it shows. The last shows none, for a client whose requests carry tokens.
    clients: Vec<(Option<CertificateDer<'static>>, ClientConfig)>,
}

/// The host's path of the file that a flag names.
fn file(manifest: &Manifest, flag: &str) -> Result<PathBuf> {
    let path = manifest.value(flag).and_then(|path| manifest.host_path(Path::new(&path)));
    path.with_context(|| format!("{} has no {flag} on the host", manifest.component))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.with_context(|| format!("cannot read {}", path.display()))
}

fn server_config(server: &Manifest) -> Result<ServerConfig> {
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(certificates(&file(server, "client-ca-file")?)?);
    let provider = Arc::new(aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(authorities), Arc::clone(&provider));
    let verifier = verifier.allow_unauthenticated().build()?;
    let chain = certificates(&file(server, "tls-cert-file")?)?;
    let key =
        PrivateKeyDer::from_pem_file(file(server, "tls-private-key-file")?).context("cannot read the server's key")?;
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut config = config.with_client_cert_verifier(verifier).with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

fn client(kubeconfig: &kube::Config) -> Result<(Option<CertificateDer<'static>>, ClientConfig)> {
    let config = kubeconfig.rustls_client_config()?;
    let schemes = config.crypto_provider().signature_verification_algorithms.supported_schemes();
    let shown = config.client_auth_cert_resolver.resolve(&[], &schemes).and_then(|key| key.cert.first().cloned());
    Ok((shown, config))
}

impl Identities {
    pub async fn read() -> Result<Self> {
        let kubelets = http::kubeconfig(Setup::read().await?.kubeconfig()).await?;
        let mut clients = vec![client(&kubelets)?];
        for component in [Component::ControllerManager, Component::Scheduler] {
            clients.push(client(&http::kubeconfig(file(&read_manifest(component)?.0, "kubeconfig")?).await?)?);
        }
        let mut anonymous = kubelets;
        anonymous.auth_info = AuthInfo::default();
        clients.push(client(&anonymous)?);
        let server = server_config(&read_manifest(Component::ApiServer)?.0)?;
        Ok(Self { server: Arc::new(server).into(), clients })
    }

    /// Copies bytes, and reads no request.
    pub async fn carry(&self, client: TcpStream, peer: TcpStream) -> Result<()> {
        let mut client = self.server.accept(client).await?;
        let session = client.get_ref().1;
        let shown = session.peer_certificates().and_then(<[_]>::first);
        let known = self.clients.iter().find(|(own, _)| own.as_ref() == shown);
        let mut config = known.context("the client's certificate is not a component's")?.1.clone();
        config.alpn_protocols = Vec::from_iter(session.alpn_protocol().map(Vec::from));
        // Every kubeadm API server has this name in its certificate.
        let name = ServerName::try_from("kubernetes.default.svc")?;
        let mut peer = TlsConnector::from(Arc::new(config)).connect(name, peer).await?;
        copy_bidirectional(&mut client, &mut peer).await?;
        Ok(())
    }
}
