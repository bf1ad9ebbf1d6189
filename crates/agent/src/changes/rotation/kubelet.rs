//! Brings the kubelet's CAs and certificates to a stance. A kubelet renews its certificates only by age.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use kubeturn_api::{CertificateKind, RotationPhase, Task};
use kubeturn_core::certificates::copies;
use kubeturn_core::rotation::bundle;

use super::edits::Edits;
use crate::host::http::{self, Http};
use crate::host::kubelet::requests::{self, Usage};
use crate::pki::issue;
use crate::pki::kubelet::KubeletFiles;

pub async fn edit(edits: &mut Edits<'_>, files: &KubeletFiles) -> Result<()> {
    for holder in files.holders() {
        let holders = edits.trust(&holder)?;
        edits.restarts_kubelet |= holders.iter().any(|path| edits.trusts_others(path));
    }
    if edits.stance.phase < RotationPhase::Refresh {
        return Ok(());
    }
    let is_old =
        |edits: &Edits, path: &Path| edits.draft.certificate(path).is_ok_and(|it| edits.is_from_other(&it.der));
    let (kind, serving) = &files.serving;
    if *kind != CertificateKind::Kubelet && is_old(edits, serving) {
        bail!(
            "the kubelet's serving certificate, {}, is from the CA that goes, and only you can replace it",
            serving.display()
        );
    }
    // A kubeconfig mostly names the rotated file, which then needs no second request.
    let own = [(&files.kubeconfig, Usage::Client), (&files.rotated, Usage::Client), (serving, Usage::Serving)];
    for (path, usage) in own {
        if !is_old(edits, path) {
            continue;
        }
        edits.restarts_kubelet = true;
        if edits.order.task == Task::Apply {
            replace(edits, files, path, usage).await?;
        }
    }
    Ok(())
}

async fn replace(edits: &mut Edits<'_>, files: &KubeletFiles, path: &Path, usage: Usage) -> Result<()> {
    let api = Http::new(http::kubeconfig(&files.kubeconfig).await?)?;
    let (name, key) =
        requests::ask(&api, &edits.order.node, usage).await.context("the kubelet cannot ask for a certificate")?;
    let mut chain = requests::await_certificate(&api, &name).await.with_context(|| format!("the request {name}"))?;
    let goal = bundle::der(edits.subject, &edits.stance.goal);
    ensure!(
        copies::first(&chain).is_some_and(|leaf| issue::is_signed_by(&leaf, &goal)),
        "the controller manager has signed the request {name} with another CA"
    );
    if let (Usage::Serving, Some(cross)) = (usage, &edits.stance.cross) {
        chain += cross;
    }
    edits.draft.replace_pair(path, &chain, &key.serialize_pem())
}
