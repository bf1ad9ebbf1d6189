//! The addons' new images. kubeadm replaces their pods without asking whether a node can pull them.

use anyhow::{Context, Result};
use kubeturn_api::Release;
use kubeturn_core::addons::Addon;
use kubeturn_core::{kubeadm, text, upgrade, yaml};
use serde_json::Value;

use crate::changes::Inputs;
use crate::host::control_plane::ControlPlane;
use crate::host::cri::Runtime;
use crate::host::kubelet::setup::Setup;
use crate::host::{self, release};
use crate::layout;

/// kube-proxy's on a node that runs it, and CoreDNS's on the control plane, which can always take its pods.
pub async fn fetch_addons(inputs: &Inputs<'_>, release: &Release) -> Result<()> {
    let runtime = Runtime::new(&inputs.order.node)?;
    let mut wanted = Vec::new();
    if !runtime.containers_named(Addon::KubeProxy.name()).await?.is_empty() {
        wanted.push(Addon::KubeProxy);
    }
    let config = if let Some(node) = inputs.control_plane {
        wanted.extend(live(node, Addon::CoreDns).await?.map(|_| Addon::CoreDns));
        inputs.order.kubeadm.stored.clone()
    } else {
        let stored = Setup::read().await?.ask_api("/api/v1/namespaces/kube-system/configmaps/kubeadm-config").await;
        let stored = stored.context("cannot read kubeadm-config")?;
        kubeadm::parse(text(&stored["data"]["ClusterConfiguration"])).map_err(anyhow::Error::msg)?
    };
    let all = list(&config, release).await?;
    for image in wanted.into_iter().filter_map(|addon| of(addon, &all)) {
        runtime.fetch_image(image).await?;
    }
    Ok(())
}

/// Those that the release's kubeadm would use, a line for each. It leaves out an addon that is turned off.
pub async fn list(config: &Value, release: &Release) -> Result<String> {
    let mut config = config.clone();
    config[upgrade::FIELD] = release.version.to_string().into();
    let file = tempfile::NamedTempFile::new_in(layout::RUN)?;
    std::fs::write(file.path(), yaml::emit(&config)?)?;
    let mut kubeadm = host::command(release::kubeadm(release).await?);
    host::output(kubeadm.args(["config", "images", "list", "--config"]).arg(file.path())).await
}

pub fn of(addon: Addon, list: &str) -> Option<&str> {
    list.lines().find(|image| image.contains(&format!("/{addon}:")))
}

/// The image in the addon's workload. `None` if the cluster lacks that.
pub async fn live(node: &ControlPlane, addon: Addon) -> Result<Option<String>> {
    let kind = if addon == Addon::KubeProxy { "daemonsets" } else { "deployments" };
    let answer = node.admin().await?.get(&format!("/apis/apps/v1/namespaces/kube-system/{kind}/{addon}"), &[]).await?;
    if answer.status == 404 {
        return Ok(None);
    }
    Ok(Some(text(&answer.granted()?["spec"]["template"]["spec"]["containers"][0]["image"]).into()))
}
