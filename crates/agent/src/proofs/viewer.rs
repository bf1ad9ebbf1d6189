//! The host's view of the pods that prove a change: through its own API server, or on a worker as the kubelet.

use anyhow::{Context, Result, ensure};
use kubeturn_api::{Order, names};
use kubeturn_core::{items, text};
use serde_json::Value;

use crate::host::http::{self, Http};
use crate::host::kubelet::setup::Setup;
use crate::layout;

pub struct Viewer {
    api: Http,
    namespace: String,
    /// A kubelet may list only its own node's pods.
    fields: String,
    attempt: u64,
}

impl Viewer {
    /// `server` is the node's own, if it has one.
    pub async fn new(order: &Order, server: Option<&str>) -> Result<Self> {
        let (api, fields) = match server {
            Some(server) => (Http::direct(http::kubeconfig(layout::ADMIN_KUBECONFIG).await?, server)?, String::new()),
            None => (
                Http::new(http::kubeconfig(Setup::read().await?.kubeconfig()).await?)?,
                format!("spec.nodeName%3D{}", order.node),
            ),
        };
        Ok(Self { api, namespace: order.namespace.clone(), fields, attempt: order.attempt })
    }

    fn pods(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }

    /// Null if there is none.
    async fn first_pod(&self, label: &str, value: &str, fields: &str) -> Result<Value> {
        let path = format!("{}?labelSelector={label}%3D{value}&fieldSelector={fields}", self.pods());
        let listed = async { self.api.get(&path, &[]).await?.granted() }.await;
        Ok(listed.context("the node cannot list its pods")?["items"][0].clone())
    }

    pub async fn witness(&self, name: &str) -> Result<Value> {
        self.first_pod(names::WITNESS, name, &self.fields).await
    }

    /// The name of the relay's pod, which runs on this node for as long as the change.
    pub async fn relay_pod(&self) -> Result<String> {
        let pod = self.first_pod(names::ATTEMPT, &self.attempt.to_string(), "status.phase%3DRunning").await?;
        ensure!(pod.is_object(), "no agent pod is running to try it on");
        Ok(text(&pod["metadata"]["name"]).into())
    }

    /// Other than kubeturn's own.
    pub async fn may_have_pending_pods(&self) -> bool {
        let fields = format!("status.phase%3DPending,metadata.namespace!%3D{}", self.namespace);
        let listed = self.api.get(&format!("/api/v1/pods?resourceVersion=0&fieldSelector={fields}"), &[]).await;
        !listed.and_then(|answer| answer.granted()).is_ok_and(|pods| items(&pods["items"]).is_empty())
    }

    pub async fn is_node_gone(&self, node: &str) -> bool {
        self.api.get(&format!("/api/v1/nodes/{node}"), &[]).await.is_ok_and(|answer| answer.status == 404)
    }

    /// It takes the way of a log or an exec: the same address, certificate and trust.
    async fn call_kubelet(&self, node: &str) -> Result<()> {
        let answer = async { self.api.get(&format!("/api/v1/nodes/{node}/proxy/healthz"), &[]).await?.granted() }.await;
        answer.map(drop).with_context(|| format!("the API server cannot call the kubelet of {node}"))
    }

    /// A few other nodes whose kubelets the API server can call: workers if there are any.
    pub async fn neighbours(&self, own: &str) -> Vec<String> {
        for labels in ["!node-role.kubernetes.io/control-plane", ""] {
            let path = format!("/api/v1/nodes?limit=3&labelSelector={labels}&fieldSelector=metadata.name!%3D{own}");
            let nodes = self.api.get(&path, &[]).await.map(|answer| answer.json()).unwrap_or_default();
            let reached = items(&nodes["items"]).iter().map(async |node| {
                let name = text(&node["metadata"]["name"]);
                self.call_kubelet(name).await.ok().map(|()| name.to_owned())
            });
            let reached: Vec<_> = futures::future::join_all(reached).await.into_iter().flatten().collect();
            if !reached.is_empty() {
                return reached;
            }
        }
        Vec::new()
    }

    /// A server may reach its own node by a name that resolves only there. One neighbour will do, since any may go down.
    pub async fn read_logs(&self, pod: &str, neighbours: &[String]) -> Result<()> {
        self.api.get(&format!("{}/{pod}/log?container=agent&tailLines=1", self.pods()), &[]).await?.granted()?;
        let calls = futures::future::join_all(neighbours.iter().map(|node| self.call_kubelet(node))).await;
        calls.into_iter().reduce(Result::or).unwrap_or(Ok(()))
    }

    /// The image has no shell, but the relay's pod sees the host's processes, and so this program.
    pub async fn exec(&self, pod: &str) -> Result<()> {
        let program = format!("/proc/{}/exe", std::process::id());
        self.api.exec(&self.namespace, pod, "agent", &[&program, "--help"]).await
    }
}
