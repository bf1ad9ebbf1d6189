//! Gets the kubelet's first serving certificate before it restarts. It would serve nothing while it waited for one.

use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kubeturn_api::{CertificateKind, Order, Outcome, Task};
use kubeturn_core::certificates::serving::FIELD;

use crate::host::http::{self, Http};
use crate::host::kubelet::requests::{Usage, ask, await_certificate};
use crate::host::kubelet::setup::Setup;
use crate::pki::issue;
use crate::pki::kubelet::KubeletFiles;
use crate::pki::store::StoredCertificate;
use crate::transaction::{Disk, FailedAttempt, RealDisk};

/// `after` is what the kubelet is about to start with. The file stays after an undo, where nothing reads it.
pub async fn obtain(order: &Order, after: &Setup) -> Result<(), FailedAttempt> {
    let (CertificateKind::Kubelet, link) = KubeletFiles::of(after).serving else { return Ok(()) };
    let end = StoredCertificate::read(&link).and_then(|stored| issue::validity(&stored.der)).map(|(_, end)| end);
    if !order.settings.kubelet_serving || order.task != Task::Apply || end.is_ok_and(|end| end > Timestamp::now()) {
        return Ok(());
    }
    let api = Http::new(http::kubeconfig(after.kubeconfig()).await?)?;
    let asked = ask(&api, &order.node, Usage::Serving).await.context("cannot ask for a serving certificate");
    let (name, key) = asked.map_err(|error| FailedAttempt::new(Outcome::Deferred, format!("{error:#}")))?;
    match await_certificate(&api, &name).await {
        Ok(certificate) => Ok(store(&link, &(certificate + &key.serialize_pem()))?),
        Err(why) => Err(FailedAttempt::new(Outcome::HostUnfit, format!("{FIELD}: its request {name} {why:#}"))),
    }
}

/// As the kubelet keeps them: a dated file, and a link to it.
fn store(link: &Path, pair: &str) -> Result<()> {
    let file = link.with_file_name(Timestamp::now().strftime("kubelet-server-%Y-%m-%d-%H-%M-%S.pem").to_string());
    let stored = RealDisk.replace(&file, pair.as_bytes(), 0o600).and_then(|()| RealDisk.remove(link));
    let linked = stored.and_then(|()| std::os::unix::fs::symlink(&file, link));
    linked.with_context(|| format!("cannot write {}", link.display()))
}
