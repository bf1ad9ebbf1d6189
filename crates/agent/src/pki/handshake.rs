//! Finds out which certificate a server really presents, and whether a client would accept it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::catalog::LOOPBACK;
use super::issue;

const TIMEOUT: Duration = Duration::from_secs(5);

/// A client that trusts only some CAs.
pub struct Verifier(TlsConnector);

pub enum Verdict {
    Trusted,
    Unreachable,
    /// With why.
    Untrusted(String),
}

impl Verifier {
    pub fn new(authorities: Vec<Vec<u8>>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.into_iter().map(CertificateDer::from));
        let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?;
        Ok(Self(TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()))))
    }

    pub async fn call(&self, host: &str, port: u16) -> Verdict {
        let Ok(name) = ServerName::try_from(host.to_owned()) else { return Verdict::Unreachable };
        let Ok(Ok(stream)) = tokio::time::timeout(TIMEOUT, TcpStream::connect((host, port))).await else {
            return Verdict::Unreachable;
        };
        match tokio::time::timeout(TIMEOUT, self.0.connect(name, stream)).await {
            Ok(Ok(_)) => Verdict::Trusted,
            Ok(Err(error)) => Verdict::Untrusted(error.to_string()),
            Err(_) => Verdict::Untrusted("it does not finish the handshake".into()),
        }
    }
}

/// The certificate that the server has for this name, or else its main one.
pub async fn presented(authority: &str, name: Option<&str>) -> Result<Vec<u8>> {
    let recorder = Arc::new(Recorder::default());
    let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?;
    let config = config.dangerous().with_custom_certificate_verifier(recorder.clone()).with_no_client_auth();
    let handshake = async {
        let stream = TcpStream::connect(authority).await?;
        let name = match name {
            Some(name) => ServerName::try_from(name.to_owned())?,
            None => ServerName::from(stream.peer_addr()?.ip()),
        };
        anyhow::Ok(TlsConnector::from(Arc::new(config)).connect(name, stream).await?)
    };
    let ending = tokio::time::timeout(TIMEOUT, handshake).await;
    let seen = recorder.0.get().cloned();
    seen.with_context(|| format!("{authority} presents no certificate: {:?}", ending.map(Result::err)))
}

/// The one with which the API server calls itself. It is in no file, but is served under its name.
pub async fn loopback(server: &str) -> Option<Vec<u8>> {
    let der = presented(server, Some(LOOPBACK)).await.ok()?;
    issue::names(&der).ok()?.contains(LOOPBACK).then_some(der)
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
