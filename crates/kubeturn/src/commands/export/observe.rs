//! Reads what an export needs from the API. It writes nothing and reads no Secret.

use std::time::Duration;

use crate::export::{Cluster, Kubelet, Node};
use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, stream};
use http::Request;
use kube::Client;
use kubeturn_api::names;
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::view::View;
use kubeturn_core::{items, kubeadm, text};
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(30);
/// The API server waits far longer for a node that is down.
const NODE_TIMEOUT: Duration = Duration::from_secs(10);
/// An API server that notices a renewed client certificate drops its calls to kubelets, and each does so once.
const NODE_TRIES: usize = 3;
const NODES_AT_ONCE: usize = 32;
const CORE: &str = "/api/v1/namespaces/kube-system";
const APPS: &str = "/apis/apps/v1/namespaces/kube-system";

pub async fn cluster(client: &Client) -> Result<Cluster> {
    let stored = object(client, &format!("{CORE}/configmaps/kubeadm-config")).await?;
    let stored = stored["data"]["ClusterConfiguration"].as_str();
    let stored = stored.context("kube-system has no ConfigMap kubeadm-config, so kubeadm did not make this cluster")?;
    let mut cluster = Cluster {
        kubeadm: kubeadm::parse(stored).map_err(|why| anyhow!("cannot use kubeadm-config: {why}"))?,
        resource: object(client, &format!("/apis/kubeturn.dev/v1alpha1/clusterconfigs/{}", names::CLUSTER)).await?,
        ..Cluster::default()
    };
    for addon in Addon::ALL {
        let kind = if addon == Addon::KubeProxy { "daemonsets" } else { "deployments" };
        let config_map = object(client, &format!("{CORE}/configmaps/{addon}")).await?;
        let workload = object(client, &format!("{APPS}/{kind}/{addon}")).await?;
        cluster.addons.insert(addon, View { config_map, workload, ..View::default() });
    }
    let mirrors = object(client, &format!("{CORE}/pods?labelSelector=tier%3Dcontrol-plane")).await?;
    let mut token = String::new();
    loop {
        let page = object(client, &format!("/api/v1/nodes?limit=250&continue={token}")).await?;
        let nodes = stream::iter(items(&page["items"])).map(|listed| node(client, listed, items(&mirrors["items"])));
        cluster.nodes.extend(nodes.buffered(NODES_AT_ONCE).collect::<Vec<_>>().await);
        token = text(&page["metadata"]["continue"]).into();
        if token.is_empty() {
            return Ok(cluster);
        }
    }
}

async fn node(client: &Client, listed: &Value, mirrors: &[Value]) -> Node {
    let name = text(&listed["metadata"]["name"]);
    let addresses = items(&listed["status"]["addresses"]).iter();
    let mut node = Node {
        name: name.into(),
        labels: serde_json::from_value(listed["metadata"]["labels"].clone()).unwrap_or_default(),
        addresses: addresses.filter_map(|entry| text(&entry["address"]).parse().ok()).collect(),
        pods: mirrors.iter().filter(|pod| pod["spec"]["nodeName"] == name).cloned().collect(),
        kubelet: Err("it is not a Linux node".into()),
    };
    if node.is_linux() {
        node.kubelet = kubelet(client, name).await;
    }
    // A mirror pod lags behind its manifest, and admission may have added to it.
    if node.is_control_plane()
        && node.kubelet.is_ok()
        && let Ok(Ok(pods)) = ask(client, name, "pods").await.map(|json| serde_json::from_str::<Value>(&json))
    {
        node.pods = items(&pods["items"]).to_vec();
        node.pods.retain(|pod| pod["metadata"]["namespace"] == names::KUBE_SYSTEM);
    }
    node
}

async fn kubelet(client: &Client, node: &str) -> Result<Kubelet, String> {
    let shown: Value = serde_json::from_str(&ask(client, node, "configz").await?).unwrap_or_default();
    let config = shown["kubeletconfig"].as_object().cloned().ok_or("/configz shows no configuration")?;
    let words = ask(client, node, "debug/pprof/cmdline").await;
    Ok(Kubelet { config, command_line: words.map(|words| words.split('\0').map(String::from).collect()) })
}

/// The error does not name the node, so that nodes with one fault share a note.
async fn ask(client: &Client, node: &str, path: &str) -> Result<String, String> {
    let url = format!("/api/v1/nodes/{node}/proxy/{path}");
    let mut answer = get(client, &url, NODE_TIMEOUT).await;
    for _ in 1..NODE_TRIES {
        if matches!(answer, Err(Fault::Refused(500.., _))) {
            answer = get(client, &url, NODE_TIMEOUT).await;
        }
    }
    answer.map_err(|fault| match fault {
        Fault::Refused(401 | 403, _) => "access to nodes/proxy is denied".into(),
        Fault::Refused(404 | 405, _) => format!("the kubelet does not serve /{path}"),
        _ => "the kubelet does not answer through the API server".into(),
    })
}

/// Null if there is none.
async fn object(client: &Client, path: &str) -> Result<Value> {
    let answer = match get(client, path, TIMEOUT).await {
        Ok(json) => serde_json::from_str(&json).context("the answer is not JSON"),
        Err(Fault::Refused(404, _)) => Ok(Value::Null),
        Err(Fault::Refused(_, why) | Fault::Silent(why)) => Err(anyhow!(why)),
    };
    answer.with_context(|| format!("cannot read {path}"))
}

enum Fault {
    /// With the HTTP status.
    Refused(u16, String),
    Silent(String),
}

async fn get(client: &Client, path: &str, timeout: Duration) -> Result<String, Fault> {
    let request = Request::get(path).body(Vec::new()).map_err(|error| Fault::Silent(error.to_string()))?;
    match tokio::time::timeout(timeout, client.request_text(request)).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(Fault::Refused(status.code, status.message)),
        Ok(Err(error)) => Err(Fault::Silent(format!("no API server answers: {}", anyhow!(error).root_cause()))),
        Err(_) => Err(Fault::Silent(format!("no API server answers within {timeout:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    async fn ask_after(statuses: Vec<u16>) -> Result<String, String> {
        let mut statuses = statuses.into_iter();
        let server = tower::service_fn(move |_| {
            let answer = http::Response::builder().status(statuses.next().unwrap_or(200));
            async { Ok::<_, Infallible>(answer.body(kube::client::Body::from(b"shown".to_vec())).unwrap()) }
        });
        ask(&Client::new(server, "default"), "cp1", "configz").await
    }

    #[tokio::test]
    async fn a_dropped_call_to_a_kubelet_is_made_again() {
        assert_eq!(ask_after(vec![503, 500]).await, Ok("shown".into()));
        assert_eq!(ask_after(vec![503; 3]).await, Err("the kubelet does not answer through the API server".into()));
        assert_eq!(ask_after(vec![403]).await, Err("access to nodes/proxy is denied".into()));
    }
}
