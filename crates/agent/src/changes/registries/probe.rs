//! Asks each mirror itself. A pull would prove nothing, since it goes on to the next server in silence.

use anyhow::{Context, Result, ensure};
use http::Uri;
use kubeturn_api::{Guard, Order, Registry};
use kubeturn_core::certificates::copies;
use kubeturn_core::guards::Finding;
use kubeturn_core::registries::hosts::{self, Probe};
use kubeturn_core::{registries, url};
use x509_parser::parse_x509_certificate;

use crate::host::http::Http;
use crate::pki::{handshake, issue};

/// The error is a whole message.
pub async fn ask_all(registries: &[Registry], order: &Order) -> Result<(), String> {
    let asked = registries.iter().map(|registry| ask_those_of(registry, order));
    futures::future::try_join_all(asked).await.map(drop)
}

async fn ask_those_of(registry: &Registry, order: &Order) -> Result<(), String> {
    let field = registries::field(&registry.host);
    let finding = Finding { guard: Some(Guard::Unreachable), field, problem: String::new() };
    if finding.is_waived(&order.accept_risks) {
        return Ok(());
    }
    for probe in hosts::probes(registry) {
        if let Err(error) = ask(&probe).await {
            let problem = format!("has a server that does not answer as a registry at {}: {error:#}", probe.url);
            return Err(Finding { problem, ..finding }.to_string());
        }
    }
    Ok(())
}

async fn ask(probe: &Probe) -> Result<()> {
    let (origin, path) = url::split(&probe.url);
    let authorities: Vec<_> = probe.ca.iter().flat_map(|pem| copies::blocks(pem)).map(|(der, _)| der).collect();
    let client = if authorities.is_empty() {
        Http::outside(origin)?
    } else if vouches_for_itself(origin, &authorities).await.unwrap_or(false) {
        Http::unverified(origin)?
    } else {
        Http::trusting(origin, authorities)?
    };
    let status = client.get(path, &[]).await?.status;
    // A registry that wants a login answers 401.
    ensure!(status < 400 || status == 401, "it answers {status}");
    Ok(())
}

/// Whether the server presents one of these, in date and for its name. containerd takes that, and rustls does not.
async fn vouches_for_itself(origin: &str, authorities: &[Vec<u8>]) -> Result<bool> {
    let origin: Uri = origin.parse()?;
    let host = origin.host().context("no host")?;
    let name = host.trim_matches(['[', ']']).to_ascii_lowercase();
    let der = handshake::presented(&format!("{host}:{}", origin.port_u16().unwrap_or(443)), Some(&name)).await?;
    let wildcard = name.split_once('.').map(|(_, domain)| format!("*.{domain}")).unwrap_or_default();
    let names = issue::names(&der)?;
    Ok(authorities.contains(&der)
        && (names.contains(&name) || names.contains(&wildcard))
        && parse_x509_certificate(&der)?.1.validity().is_valid())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;
    use tokio_rustls::rustls::ServerConfig;
    use tokio_rustls::rustls::crypto::aws_lc_rs;
    use tokio_rustls::rustls::pki_types::PrivateKeyDer;

    use super::*;

    /// A server whose certificate is its own CA, as `openssl req -x509` makes it.
    async fn serve(name: &str, status: u16) -> Probe {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let certificate = params.self_signed(&key).unwrap();
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let acceptor =
            TlsAcceptor::from(Arc::new(config.with_single_cert(vec![certificate.der().clone()], key).unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/v2/", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(mut stream) = acceptor.accept(stream).await else { continue };
                if stream.read(&mut [0; 4096]).await.is_ok() {
                    let _ =
                        stream.write_all(format!("HTTP/1.1 {status} x\r\ncontent-length: 0\r\n\r\n").as_bytes()).await;
                    let _ = stream.shutdown().await;
                }
            }
        });
        Probe { url, ca: Some(certificate.pem()) }
    }

    #[tokio::test]
    async fn a_mirror_passes_if_containerd_would_trust_it_and_it_speaks_the_registry_api() {
        ask(&serve("127.0.0.1", 200).await).await.unwrap();
        ask(&serve("127.0.0.1", 401).await).await.unwrap();
        assert_eq!(ask(&serve("127.0.0.1", 404).await).await.unwrap_err().to_string(), "it answers 404");

        let for_another_name = serve("mirror.example", 200).await;
        let with_another_ca = Probe { ca: for_another_name.ca.clone(), ..serve("127.0.0.1", 200).await };
        for probe in [for_another_name, with_another_ca] {
            let error = ask(&probe).await.unwrap_err().to_string();
            assert!(error.contains("certificate"), "{error}");
        }
    }
}
