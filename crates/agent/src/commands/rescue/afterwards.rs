//! Takes a revived CA to the API, once a majority of the control plane has been rescued.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kubeturn_api::names::{CLUSTER_INFO, KUBE_PUBLIC, KUBE_SYSTEM, ROOT_CA};
use kubeturn_core::certificates::copies;
use kubeturn_core::text;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::plan::Judge;
use super::writing::Unfinished;
use crate::host::http::{self, Http};
use crate::layout;
use crate::pki::catalog::CLUSTER;
use crate::pki::store::StoredCertificate;

/// For etcd and the API server to start.
const API_PATIENCE: Duration = Duration::from_secs(45);
/// For a controller manager to start, take the lead and publish the CA.
const PATIENCE: Duration = Duration::from_mins(2);
/// They run before anything else can, and read the CA only when they start.
const ADDONS: &str = "k8s-app%20in%20(kube-proxy,kube-dns)";

pub async fn publish_authority(pki: &Path, say: &dyn Fn(&str)) {
    if !Unfinished::read().publishes_ca {
        return;
    }
    say("Waiting for the API, to put the new CA into cluster-info.");
    let (began, mut has_answered) = (Instant::now(), false);
    loop {
        match publish(pki, &mut has_answered).await {
            Ok(()) => break,
            Err(error) if began.elapsed() > if has_answered { PATIENCE } else { API_PATIENCE } => {
                return say(&format!(
                    "That is left to the next control-plane node, or to another run here once the API answers: {error:#}"
                ));
            }
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    }
    say(
        "cluster-info has the new CA. Restart any pod but kube-proxy and CoreDNS that started before now and calls the API.",
    );
}

async fn publish(pki: &Path, has_answered: &mut bool) -> Result<()> {
    let api = Http::new(http::kubeconfig(layout::ADMIN_KUBECONFIG).await?)?;
    let path = format!("/api/v1/namespaces/{KUBE_PUBLIC}/configmaps/{CLUSTER_INFO}");
    let info = api.get(&path, &[]).await?.granted()?;
    *has_answered = true;
    let own = StoredCertificate::read(&pki.join(CLUSTER.file))?.der;
    let (stored, judge) = (text(&info["data"]["kubeconfig"]), Judge { now: Timestamp::now(), is_wary: true });
    let is_old =
        |bundle: &str| copies::blocks(bundle).iter().any(|(it, _)| copies::are_alike(it, &own) && judge.is_due(it));

    // It is written last, so a new copy there shows that another node has done all of this.
    if copies::embedded(stored).iter().any(|bundle| is_old(bundle)) {
        let for_pods =
            api.get(&format!("/api/v1/namespaces/{KUBE_SYSTEM}/configmaps/{ROOT_CA}"), &[]).await?.granted()?;
        ensure!(!is_old(text(&for_pods["data"]["ca.crt"])), "no controller manager has put it into {ROOT_CA} yet");
        api.delete(&format!("/api/v1/namespaces/{KUBE_SYSTEM}/pods?labelSelector={ADDONS}")).await?.granted()?;
        let edit = json!({
            "metadata": {"resourceVersion": info["metadata"]["resourceVersion"]},
            "data": {"kubeconfig": copies::replace_in_kubeconfig(stored, &own)},
        });
        api.patch(&path, &edit.to_string(), "application/json").await?.granted()?;
    }
    Unfinished { publishes_ca: false, ..Unfinished::read() }.save()
}
