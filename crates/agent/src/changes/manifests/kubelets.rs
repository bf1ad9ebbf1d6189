//! Before the API server begins to verify kubelets, calls every one of them as it would.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use kubeturn_api::{Component, Order, Outcome, names};
use kubeturn_core::certificates::serving::{FIELD, FLAG};
use kubeturn_core::manifest::{Manifest, Plan};
use kubeturn_core::proofs::Proof;
use kubeturn_core::{items, list_first, text};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::host::control_plane::ControlPlane;
use crate::host::http::{self, Http};
use crate::layout;
use crate::pki::draft::Draft;
use crate::pki::handshake::{Verdict, Verifier};
use crate::transaction::FailedAttempt;

/// The API server's default.
const ADDRESS_TYPES: [&str; 5] = ["Hostname", "InternalDNS", "InternalIP", "ExternalDNS", "ExternalIP"];
const AT_ONCE: usize = 200;
/// For a node that has just joined to get its certificate.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_NAMED: usize = 5;

struct Kubelet {
    node: String,
    host: String,
    port: u16,
}

/// Returns a warning for those that cannot be reached. Their logs fail already, so they block nothing.
pub async fn check(node: &ControlPlane, order: &Order, pods: &[Plan]) -> Result<Option<String>, FailedAttempt> {
    let Some(pod) = pods.iter().find(|pod| pod.after.component == Component::ApiServer) else { return Ok(None) };
    let is_waived = Proof::Logs.is_waived(&order.accept_risks);
    if !order.settings.kubelet_serving || is_waived || pod.before.value(FLAG) == pod.after.value(FLAG) {
        return Ok(None);
    }
    let Some(file) = pod.after.value(FLAG).and_then(|file| pod.after.host_path(Path::new(&file))) else {
        return Ok(None);
    };
    let verifier = Verifier::new(Draft::default().authorities_in(&file))?;
    let listed = kubelets(node, &pod.after).await;
    let mut open = listed.map_err(|error| FailedAttempt::new(Outcome::Deferred, format!("{error:#}")))?;

    let (mut unreachable, deadline) = (Vec::new(), Instant::now() + PATIENCE);
    loop {
        let call = async |kubelet: Kubelet| (verifier.call(&kubelet.host, kubelet.port).await, kubelet);
        let verdicts: Vec<_> = stream::iter(std::mem::take(&mut open)).map(call).buffered(AT_ONCE).collect().await;
        let mut first_cause = None;
        for (verdict, kubelet) in verdicts {
            match verdict {
                Verdict::Trusted => {}
                Verdict::Unreachable => unreachable.push(kubelet.node),
                Verdict::Untrusted(why) => {
                    first_cause.get_or_insert(why);
                    open.push(kubelet);
                }
            }
        }
        match first_cause {
            Some(why) if Instant::now() >= deadline => return Err(refusal(&open, &why)),
            Some(_) => sleep(Duration::from_secs(2)).await,
            None if unreachable.is_empty() => return Ok(None),
            None => {
                let nodes = list_first(MOST_NAMED, unreachable);
                return Ok(Some(format!(
                    "{} cannot reach these kubelets to check their certificates: {nodes}",
                    order.node
                )));
            }
        }
    }
}

fn refusal(untrusted: &[Kubelet], first_cause: &str) -> FailedAttempt {
    let nodes = list_first(MOST_NAMED, untrusted.iter().map(|kubelet| format!("{} at {}", kubelet.node, kubelet.host)));
    let message = format!(
        "{FIELD} would break kubectl logs and exec, since the cluster's CA does not verify the kubelet of {nodes}: \
         {first_cause}. See kubectl get csr and that kubelet's tlsCertFile, then set the annotation {}",
        names::RETRY
    );
    FailedAttempt::new(Outcome::RehearsalFailed, message)
}

async fn kubelets(node: &ControlPlane, server: &Manifest) -> Result<Vec<Kubelet>> {
    let admin = http::kubeconfig(layout::ADMIN_KUBECONFIG).await?;
    // A change may be the repair of the node's own server.
    let is_up = http::accepts_connections(&node.api_server()).await;
    let api = if is_up { node.admin().await? } else { Http::new(admin)? };
    let mut types = server.elements("kubelet-preferred-address-types");
    if types.is_empty() {
        types = ADDRESS_TYPES.map(String::from).into();
    }
    let (mut all, mut token) = (Vec::new(), String::new());
    loop {
        let page = async { api.get(&format!("/api/v1/nodes?limit=200&continue={token}"), &[]).await?.granted() };
        let page = page.await.context("cannot list the nodes to check their kubelets")?;
        all.extend(items(&page["items"]).iter().filter_map(|listed| dialled(listed, &types)));
        token = text(&page["metadata"]["continue"]).into();
        if token.is_empty() {
            return Ok(all);
        }
    }
}

/// Where an API server that prefers these types of address calls the Node's kubelet.
fn dialled(node: &Value, types: &[String]) -> Option<Kubelet> {
    let (status, addresses) = (&node["status"], items(&node["status"]["addresses"]));
    let address = types.iter().find_map(|wanted| addresses.iter().find(|address| address["type"] == **wanted))?;
    let port = status["daemonEndpoints"]["kubeletEndpoint"]["Port"].as_u64().and_then(|port| port.try_into().ok());
    Some(Kubelet {
        node: text(&node["metadata"]["name"]).into(),
        host: text(&address["address"]).into(),
        port: port.filter(|port| *port > 0).unwrap_or(10250),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_kubelet_is_called_at_the_first_preferred_address_that_its_node_has() {
        let addresses = json!([{"type": "Hostname", "address": "w1"}, {"type": "InternalIP", "address": "192.0.2.1"}]);
        let node = json!({"status": {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": 9}}}});
        let dialled = |types: [&str; 2]| super::dialled(&node, &types.map(String::from)).map(|it| (it.host, it.port));
        assert_eq!(dialled(["InternalIP", "Hostname"]), Some(("192.0.2.1".into(), 9)));
        assert_eq!(dialled(["ExternalIP", "Hostname"]), Some(("w1".into(), 9)));
        assert_eq!(dialled(["ExternalIP", "ExternalDNS"]), None);
    }
}
