//! Asks the cluster for a certificate in the kubelet's name, as the kubelet itself would.

use std::time::Duration;

use anyhow::{Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kubeturn_core::{items, serving_requests, text};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;
use tokio::time::Instant;

use crate::host;
use crate::host::http::Http;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// A controller approves within seconds, or not at all.
const PATIENCE: Duration = Duration::from_mins(1);
const POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Usage {
    Client,
    Serving,
}

/// Returns the request's name, and its key.
pub async fn ask(api: &Http, node: &str, usage: Usage) -> Result<(String, KeyPair)> {
    let (signer, usage, names) = match usage {
        Usage::Client => ("kubernetes.io/kube-apiserver-client-kubelet", "client auth", Vec::new()),
        Usage::Serving => (serving_requests::SIGNER, "server auth", addresses(api, node).await?),
    };
    let (mut params, key) = (CertificateParams::new(names)?, KeyPair::generate()?);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    let request = BASE64_STANDARD.encode(params.serialize_request(&key)?.pem()?);
    let spec = json!({"request": request, "signerName": signer, "usages": ["digital signature", usage]});
    let created = api.post(REQUESTS, &json!({"metadata": {"generateName": "csr-"}, "spec": spec})).await?.granted()?;
    Ok((text(&created["metadata"]["name"]).into(), key))
}

async fn addresses(api: &Http, node: &str) -> Result<Vec<String>> {
    let found = api.get(&format!("/api/v1/nodes/{node}"), &[]).await?.granted()?;
    let mut names: Vec<_> =
        items(&found["status"]["addresses"]).iter().map(|it| text(&it["address"]).to_owned()).collect();
    names.sort();
    names.dedup();
    Ok(names)
}

/// The error completes a sentence about the request.
pub async fn await_certificate(api: &Http, name: &str) -> Result<String> {
    let began = Instant::now();
    loop {
        let found = api.get(&format!("{REQUESTS}/{name}"), &[]).await.map(|answer| answer.json()).unwrap_or_default();
        if let Some(certificate) = found["status"]["certificate"].as_str() {
            return Ok(String::from_utf8(BASE64_STANDARD.decode(certificate)?)?);
        }
        let is_late = began.elapsed() > PATIENCE.mul_f64(host::load_per_core().clamp(1.0, 3.0));
        match items(&found["status"]["conditions"]).last() {
            Some(last) if last["type"] != "Approved" => bail!("is {}: {}", text(&last["type"]), text(&last["message"])),
            Some(_) if is_late => bail!("is approved, but the controller manager has not signed it"),
            None if is_late => bail!("is not approved; status.remarks says why"),
            _ => host::rest(POLL).await,
        }
    }
}
