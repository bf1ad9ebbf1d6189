//! Writes a phase to the objects that kubeadm and its pods read.
//!
//! A control-plane node does this, so that the controller needs no right to change whom the cluster trusts.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use kubeturn_api::names::{CLUSTER_INFO, KUBE_PUBLIC, RETIRED};
use kubeturn_api::{RotationPhase, Stance, Subject};
use kubeturn_core::rotation::endpoint::move_servers;
use kubeturn_core::rotation::{bundle, published, survey};
use kubeturn_core::{kubeadm, list_first, text, yaml};
use serde_json::json;
use tokio::time::Instant;

use super::material;
use crate::host;
use crate::host::control_plane::ControlPlane;
use crate::host::http::Http;

/// For a controller manager that has just restarted to lead, and to reach every namespace.
const PATIENCE: Duration = Duration::from_mins(2);

pub async fn share(node: &ControlPlane, subject: Subject, stance: &Stance) -> Result<()> {
    use RotationPhase::{Drop, Prepare, Sign, Trust};
    let admin = node.admin().await?;
    if matches!(subject, Subject::ClusterCa | Subject::Endpoint) {
        let has_one_ca = material::trusted(node, Subject::ClusterCa)?.len() == 1;
        edit(&admin, "kube-system", "kubeadm-config", ["data", "ClusterConfiguration"], |stored| {
            let found = kubeadm::parse(stored).map_err(|why| anyhow!(why))?;
            let wanted = published::kubeadm_config(subject, stance, &found, has_one_ca);
            Ok(if wanted == found { stored.into() } else { yaml::rewrite(stored, &wanted)? })
        })
        .await?;
        let kubeconfig = |stored: &str| Ok(published::cluster_info(subject, stance, stored)?);
        edit(&admin, KUBE_PUBLIC, CLUSTER_INFO, ["data", "kubeconfig"], kubeconfig).await?;
        let retired = |stored: &str| Ok(published::retired(subject, stance, stored));
        edit(&admin, KUBE_PUBLIC, CLUSTER_INFO, ["metadata", "annotations", RETIRED], retired).await?;
    }
    if subject == Subject::Endpoint && stance.phase >= Sign {
        let moved = |stored: &str| Ok(move_servers(stored, &stance.other.id, &stance.goal.id)?);
        edit(&admin, "kube-system", "kube-proxy", ["data", "kubeconfig.conf"], moved).await?;
    }
    if let Some(key) = published::extension_key(subject).filter(|_| stance.phase >= Drop) {
        let prune = |stored: &str| Ok(bundle::for_verifier(subject, stored, stance));
        edit(&admin, "kube-system", "extension-apiserver-authentication", ["data", key], prune).await?;
    }
    if subject != Subject::Endpoint && [Prepare, Trust, Sign, Drop].contains(&stance.phase) {
        // `kubeadm join --control-plane` would install the keys as they were when someone uploaded them.
        let deleted = admin.delete("/api/v1/namespaces/kube-system/secrets/kubeadm-certs").await?;
        if deleted.status != 404 {
            deleted.granted().context("cannot delete kubeadm-certs")?;
        }
    }
    if subject == Subject::ClusterCa && [Trust, Drop].contains(&stance.phase) {
        await_root_ca(&admin, stance).await?;
    }
    Ok(())
}

/// A cluster may do without the ConfigMap. A write in between makes this one fail.
async fn edit<const N: usize>(
    admin: &Http,
    namespace: &str,
    name: &str,
    field: [&str; N],
    change: impl Fn(&str) -> Result<String>,
) -> Result<()> {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps/{name}");
    let write = async {
        let answer = admin.get(&path, &[]).await?;
        if answer.status == 404 {
            return Ok(());
        }
        let object = answer.granted()?;
        let old = text(field.iter().fold(&object, |value, key| &value[key]));
        let new = change(old)?;
        if new != old {
            let mut body = field.iter().rev().fold(json!(new), |inner, key| json!({*key: inner}));
            body["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
            admin.patch(&path, &body.to_string(), "application/json").await?.granted()?;
        }
        anyhow::Ok(())
    };
    write.await.with_context(|| format!("cannot update {namespace}/{name}"))
}

/// Until every pod that starts gets the CAs that the stance asks for.
async fn await_root_ca(admin: &Http, stance: &Stance) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let is_behind = |object: &serde_json::Value| {
            let file = text(&object["data"]["ca.crt"]);
            bundle::for_verifier(Subject::ClusterCa, file, stance) != file
        };
        let path = "/api/v1/configmaps?fieldSelector=metadata.name%3Dkube-root-ca.crt";
        let behind = admin.pick(path, &[], |object| is_behind(object).then(|| survey::name(object))).await?;
        if behind.is_empty() {
            return Ok(());
        }
        if Instant::now() >= deadline {
            bail!("the controller manager has not updated {}", list_first(5, behind));
        }
        host::rest(Duration::from_secs(2)).await;
    }
}
