//! Finds out which certificate a server really presents.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use crate::host;
use crate::host::control_plane::ControlPlane;
use crate::transaction::{Change, FileKind};

const TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);
/// The API server notices a new certificate at once, and rereads it every minute in case it did not.
const CERTIFICATE_RELOAD: Duration = Duration::from_secs(90);

/// Waits until each server that was healthy presents the certificate that its file holds now.
pub async fn await_reload(node: &ControlPlane, change: &Change) -> Result<(), String> {
    let deadline = Instant::now() + CERTIFICATE_RELOAD;
    for file in &change.files {
        let FileKind::Certificate { served_at: Some(authority) } = &file.kind else { continue };
        if !change.healthy_before.contains(&file.component) {
            continue;
        }
        // The API server's own port may lead to a stand-in.
        let authority = if *authority == node.endpoint.to_string() { node.api_server() } else { authority.clone() };
        while let Err(error) = check(&authority, &std::fs::read(&file.path).unwrap_or_default()).await {
            if Instant::now() >= deadline {
                return Err(format!("{} does not serve {}: {error:#}", file.component, file.path.display()));
            }
            host::rest(POLL).await;
        }
    }
    Ok(())
}

/// Fails unless the server at `authority` presents the first certificate of `pem`.
async fn check(authority: &str, pem: &[u8]) -> Result<()> {
    let (expected, _) = super::store::first(&String::from_utf8_lossy(pem))?;
    ensure!(presented(authority, None).await? == expected, "{authority} still presents another certificate");
    Ok(())
}

/// The certificate that the server has for this name, or else its main one.
pub async fn presented(authority: &str, name: Option<&'static str>) -> Result<Vec<u8>> {
    let recorder = Arc::new(Recorder::default());
    let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?;
    let config = config.dangerous().with_custom_certificate_verifier(recorder.clone()).with_no_client_auth();
    let handshake = async {
        let stream = TcpStream::connect(authority).await?;
        let name = match name {
            Some(name) => ServerName::try_from(name)?,
            None => ServerName::from(stream.peer_addr()?.ip()),
        };
        anyhow::Ok(TlsConnector::from(Arc::new(config)).connect(name, stream).await?)
    };
    let ending = tokio::time::timeout(TIMEOUT, handshake).await;
    let seen = recorder.0.get().cloned();
    seen.with_context(|| format!("{authority} presents no certificate: {:?}", ending.map(Result::err)))
}

/// Notes the certificate and then ends the handshake, so nothing is ever trusted and no client certificate is needed.
#[derive(Debug, Default)]
struct Recorder(OnceLock<Vec<u8>>);

fn enough<T>() -> Result<T, Error> {
    Err(Error::General("only the certificate was wanted".into()))
}

impl ServerCertVerifier for Recorder {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.get_or_init(|| leaf.to_vec());
        enough()
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        enough()
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        enough()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}
