//! Gets the kubelet's first serving certificate before it restarts. It would serve nothing while it waited for one.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kubeturn_api::{CertificateKind, Order, Outcome, Task};
use kubeturn_core::certificates::serving::FIELD;
use kubeturn_core::serving_requests::SIGNER;
use kubeturn_core::{items, text};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;
use tokio::time::Instant;

use crate::host;
use crate::host::http::{self, Http};
use crate::host::kubelet::setup::Setup;
use crate::pki::issue;
use crate::pki::kubelet::KubeletFiles;
use crate::pki::store::StoredCertificate;
use crate::transaction::{Disk, FailedAttempt, RealDisk};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
/// The controller approves within seconds, or not at all.
const PATIENCE: Duration = Duration::from_mins(1);
const POLL: Duration = Duration::from_millis(250);

/// `after` is what the kubelet is about to start with. The file stays after an undo, where nothing reads it.
pub async fn obtain(order: &Order, after: &Setup) -> Result<(), FailedAttempt> {
    let (CertificateKind::Kubelet, link) = KubeletFiles::of(after).serving else { return Ok(()) };
    let end = StoredCertificate::read(&link).and_then(|stored| issue::validity(&stored.der)).map(|(_, end)| end);
    if !order.settings.kubelet_serving || order.task != Task::Apply || end.is_ok_and(|end| end > Timestamp::now()) {
        return Ok(());
    }
    let api = Http::new(http::kubeconfig(after.kubeconfig()).await?)?;
    let asked = ask(&api, &order.node).await.context("cannot ask for a serving certificate");
    let (name, key) = asked.map_err(|error| FailedAttempt::new(Outcome::Deferred, format!("{error:#}")))?;
    match await_certificate(&api, &name).await {
        Ok(certificate) => Ok(store(&link, &(certificate + &key.serialize_pem()))?),
        Err(why) => Err(FailedAttempt::new(Outcome::HostUnfit, format!("{FIELD}: its request {name} {why:#}"))),
    }
}

/// For the same names as the kubelet would.
async fn ask(api: &Http, node: &str) -> Result<(String, KeyPair)> {
    let found = api.get(&format!("/api/v1/nodes/{node}"), &[]).await?.granted()?;
    let mut names: Vec<_> =
        items(&found["status"]["addresses"]).iter().map(|it| text(&it["address"]).to_owned()).collect();
    names.sort();
    names.dedup();
    let (mut params, key) = (CertificateParams::new(names)?, KeyPair::generate()?);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    let request = BASE64_STANDARD.encode(params.serialize_request(&key)?.pem()?);
    let spec = json!({"request": request, "signerName": SIGNER, "usages": ["digital signature", "server auth"]});
    let created = api.post(REQUESTS, &json!({"metadata": {"generateName": "csr-"}, "spec": spec})).await?.granted()?;
    Ok((text(&created["metadata"]["name"]).into(), key))
}

/// The error completes a sentence about the request.
async fn await_certificate(api: &Http, name: &str) -> Result<String> {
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

/// As the kubelet keeps them: a dated file, and a link to it.
fn store(link: &Path, pair: &str) -> Result<()> {
    let file = link.with_file_name(Timestamp::now().strftime("kubelet-server-%Y-%m-%d-%H-%M-%S.pem").to_string());
    let stored = RealDisk.replace(&file, pair.as_bytes(), 0o600).and_then(|()| RealDisk.remove(link));
    let linked = stored.and_then(|()| std::os::unix::fs::symlink(&file, link));
    linked.with_context(|| format!("cannot write {}", link.display()))
}
