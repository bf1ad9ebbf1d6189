//! Brings a node's serving certificate and kubeconfigs to a stance on the endpoint.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kubeturn_api::{Order, RotationPhase, ServingCertificate};
use kubeturn_core::certificates::names::{Names, canonical};
use kubeturn_core::rotation::endpoint::{host, move_servers};
use kubeturn_core::{items, text};

use super::edits::Edits;
use crate::changes::certificates::leaves::{reissue, required};
use crate::host::control_plane::ControlPlane;
use crate::host::http::{self, Http};
use crate::pki::catalog::{API_SERVER, LEAVES};
use crate::pki::draft::Draft;
use crate::pki::issue;
use crate::pki::kubelet::KubeletFiles;

pub async fn edit(edits: &mut Edits<'_>, node: Option<&ControlPlane>, kubelet: &KubeletFiles) -> Result<()> {
    let (order, stance) = (edits.order, edits.stance);
    if let Some(node) = node {
        let leaving = (stance.phase >= RotationPhase::Drop).then_some(stance.other.id.as_str());
        rename(&mut edits.draft, node, order, &stance.goal.id, leaving)?;
    }
    let mut has_moved = false;
    if stance.phase >= RotationPhase::Refresh {
        // A node's own components may call their own API server, also where that was the endpoint.
        let is_own = node.is_some_and(|node| node.endpoint.to_string() == stance.other.id);
        if let Some(node) = node {
            for leaf in LEAVES.iter().filter(|leaf| leaf.is_kubeconfig() && leaf.path(&node.pki).exists()) {
                if !is_own || leaf.name.ends_with("admin.conf") {
                    has_moved |= move_server(edits, &leaf.path(&node.pki))?;
                }
            }
        }
        edits.restarts_kubelet = !is_own && move_server(edits, &kubelet.kubeconfig)?;
    }
    if stance.phase == RotationPhase::Probe || has_moved || edits.restarts_kubelet {
        let reached = probe(order, &kubelet.kubeconfig, &stance.goal.id).await;
        reached.with_context(|| format!("this host cannot use the API at {}", stance.goal.id))?;
    }
    Ok(())
}

/// Returns whether the file changes.
fn move_server(edits: &mut Edits, path: &Path) -> Result<bool> {
    let old = edits.draft.text(path)?;
    // A parser's error could quote the key.
    let new = move_servers(&old, &edits.stance.other.id, &edits.stance.goal.id).ok();
    let new = new.with_context(|| format!("{} is not YAML", path.display()))?;
    let differs = new != old;
    edits.draft.set(path, new).map(|()| differs)
}

/// Adds the name of `goal`. That of `leaving` stays if kubeadm or someone's list of names has it.
pub fn rename(draft: &mut Draft, node: &ControlPlane, order: &Order, goal: &str, leaving: Option<&str>) -> Result<()> {
    let old = draft.certificate(&API_SERVER.path(&node.pki))?;
    let present = issue::names(&old.der)?;
    let listed = items(&order.kubeadm.stored["apiServer"]["certSANs"]).iter().map(|name| canonical(text(name)));
    let added = order.settings.certificate_names.get(&ServingCertificate::ApiServer).map(|names| names.add.clone());
    let kept: Names = listed.chain(added.unwrap_or_default()).chain(required(node, order, API_SERVER)).collect();

    let mut names = present.clone();
    names.retain(|name| kept.contains(name) || leaving.is_none_or(|leaving| host(leaving) != *name));
    if !names.iter().any(|name| covers(name, &host(goal))) {
        names.insert(host(goal));
    }
    if names == present {
        return Ok(());
    }
    let new = reissue(node, order, draft, API_SERVER, &old, &names);
    let new = new.with_context(|| format!("the API server's certificate cannot get the name {}", host(goal)))?;
    draft.replace_certificate(&old, &new)
}

fn covers(name: &str, host: &str) -> bool {
    name == host
        || name.strip_prefix("*.").is_some_and(|domain| host.split_once('.').is_some_and(|(_, rest)| rest == domain))
}

/// With the kubelet's own credentials. Its Node's UID shows that the address leads to this cluster.
async fn probe(order: &Order, kubeconfig: &Path, endpoint: &str) -> Result<()> {
    let mut config = http::kubeconfig(kubeconfig).await?;
    config.cluster_url = format!("https://{endpoint}").parse()?;
    config.tls_server_name = None;
    let node = Http::new(config)?.get(&format!("/api/v1/nodes/{}", order.node), &[]).await?.granted()?;
    ensure!(node["metadata"]["uid"] == order.node_uid.as_str(), "it leads to another cluster");
    Ok(())
}
