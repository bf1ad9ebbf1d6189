//! Asks the cluster for a client certificate for the same user and groups.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use kubeturn_api::{Credential, Subject};
use kubeturn_core::certificates::copies;
use kubeturn_core::rotation::bundle;
use serde_json::json;
use tokio::time::Instant;

use crate::commands::{ask, unless};

/// Time for an administrator to approve it.
const PATIENCE: Duration = Duration::from_mins(10);

/// Returns the certificate and its key, as PEM.
pub async fn renew(client: &Client, old: &[u8], signer: &Credential) -> Result<(String, String)> {
    let (request, key) = kubeturn_agent::request_like(old).context("cannot ask for a certificate like yours")?;
    let spec = CertificateSigningRequestSpec {
        request: ByteString(request.into_bytes()),
        signer_name: "kubernetes.io/kube-apiserver-client".into(),
        usages: Some(vec!["digital signature".into(), "client auth".into()]),
        // Whoever gave out a short-lived certificate did not mean it to last a year.
        expiration_seconds: Some(kubeturn_agent::lifetime_seconds(old)?),
        ..CertificateSigningRequestSpec::default()
    };
    let metadata = ObjectMeta { generate_name: Some("kubeturn-kubeconfig-".into()), ..ObjectMeta::default() };
    let api = Api::<CertificateSigningRequest>::all(client.clone());
    let object = CertificateSigningRequest { metadata, spec, status: None };
    let created = ask("ask for a certificate", api.create(&PostParams::default(), &object)).await;
    let name =
        created.context("copy a new kubeconfig from a control-plane node, or ask an administrator for one")?.name_any();

    let approval =
        json!({"status": {"conditions": [{"type": "Approved", "status": "True", "reason": "KubeturnKubeconfig"}]}});
    let approve =
        async { unless(403, api.patch_approval(&name, &PatchParams::default(), &Patch::Merge(approval)).await) };
    if ask("approve the request", approve).await?.is_none() {
        eprintln!("Waiting for an administrator to run: kubectl certificate approve {name}");
    }
    let certificate = await_certificate(&api, &name).await?;
    let authority = bundle::der(Subject::ClusterCa, signer);
    ensure!(
        copies::first(&certificate).is_some_and(|leaf| kubeturn_agent::is_signed_by(&leaf, &authority)),
        "the cluster is changing the CA that it signs with; try again once it waits for approval"
    );
    Ok((certificate, key))
}

async fn await_certificate(api: &Api<CertificateSigningRequest>, name: &str) -> Result<String> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let status = ask("read the request", api.get(name)).await?.status.unwrap_or_default();
        if let Some(certificate) = status.certificate {
            return Ok(String::from_utf8(certificate.0)?);
        }
        if let Some(end) = status.conditions.into_iter().flatten().find(|condition| condition.type_ != "Approved") {
            bail!("the request {name} is {}: {}", end.type_, end.message.unwrap_or_default());
        }
        ensure!(Instant::now() < deadline, "the request {name} was not approved and signed in time");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
