//! Checks from another host that clients would reach the stand-in's port.
//!
//! The node listens there itself, and starts a pod on another node. That pod calls the API server's own port from ports
//! that no client uses, and only those calls are redirected.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kubeturn_api::Order;
use kubeturn_core::proofs::testimony::has_ended;
use kubeturn_core::stand_in::{CALLER_PORTS, CALLER_TABLE, PORT, caller, caller_rules};
use kubeturn_core::{items, text};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{Instant, sleep, timeout};

use crate::host::control_plane::ControlPlane;
use crate::host::http::Http;
use crate::host::nft;
use crate::layout;

/// For the other node to pull the image.
const STARTS_WITHIN: Duration = Duration::from_mins(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(500);

fn any_address(like: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }, port)
}

/// What the pod runs. Only the node knows whether a call has arrived, so this has no result.
pub async fn call(endpoint: SocketAddr) -> Result<()> {
    for port in CALLER_PORTS {
        let socket = if endpoint.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        if socket.bind(any_address(endpoint.ip(), port)).is_ok()
            && let Ok(Ok(stream)) = timeout(CALL_TIMEOUT, socket.connect(endpoint)).await
        {
            // The side that closes first cannot use its port again for a minute.
            let _ = timeout(CALL_TIMEOUT, stream.readable()).await;
            break;
        }
    }
    Ok(())
}

pub async fn check_port(node: &ControlPlane, order: &Order) -> Result<()> {
    // A plan may be checking too.
    let lock = File::create(Path::new(layout::RUN).join("caller-lock"))?;
    lock.lock()?;
    let listener = TcpListener::bind(any_address(node.endpoint.ip(), PORT)).await;
    let listener = listener.with_context(|| format!("port {PORT} is not free"))?;
    let api = node.admin().await?;
    let from = other_node(&api, &order.node).await?.unwrap_or(order.node.clone());

    nft::replace(CALLER_TABLE, &caller_rules(node.endpoint)).await?;
    let called = async {
        let pod = start(&api, order, &from, node.endpoint).await?;
        let called = tokio::select! {
            biased;
            accepted = listener.accept() => accepted.map(drop).context("cannot take the call"),
            ended = await_end(&api, &pod, &from) => ended,
        };
        // Otherwise it goes with the agent's Job.
        let _ = api.delete(&pod).await;
        called
    };
    let called = called.await;
    nft::delete(CALLER_TABLE).await.and(called)
}

/// Workers come first, since other control-plane nodes may have ways in that clients lack.
async fn other_node(api: &Http, own: &str) -> Result<Option<String>> {
    let is_ready = |node: &&Value| {
        let mut conditions = items(&node["status"]["conditions"]).iter();
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    };
    for role in [",!node-role.kubernetes.io/control-plane", ""] {
        let path = format!(
            "/api/v1/nodes?limit=20&labelSelector=kubernetes.io/os%3Dlinux{role}&fieldSelector=metadata.name!%3D{own}"
        );
        let nodes = api.get(&path, &[]).await?.granted().context("cannot list the nodes")?;
        if let Some(node) = items(&nodes["items"]).iter().find(is_ready) {
            return Ok(Some(text(&node["metadata"]["name"]).into()));
        }
    }
    Ok(None)
}

/// Returns the pod's path.
async fn start(api: &Http, order: &Order, from: &str, endpoint: SocketAddr) -> Result<String> {
    let (namespace, job) = (&order.namespace, text(&order.agent_job["metadata"]["name"]));
    let pods = format!("/api/v1/namespaces/{namespace}/pods");
    let created = async {
        let owner = api.get(&format!("/apis/batch/v1/namespaces/{namespace}/jobs/{job}"), &[]).await?.granted()?;
        let mut pod = caller(&order.agent_job, from, endpoint);
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": owner["metadata"]["uid"]}]);
        api.post(&pods, &pod).await?.granted()
    };
    let created = created.await.with_context(|| format!("no pod can be made on {from} to try port {PORT}"))?;
    Ok(format!("{pods}/{}", text(&created["metadata"]["name"])))
}

/// Always fails, with why no call has come.
async fn await_end(api: &Http, pod: &str, from: &str) -> Result<()> {
    let deadline = Instant::now() + STARTS_WITHIN;
    loop {
        sleep(POLL).await;
        let seen = api.get(pod, &[]).await.map(|answer| answer.json()).unwrap_or_default();
        if seen["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 0 {
            bail!("a pod on {from} cannot reach its port {PORT}; let that in through the host's firewall");
        }
        ensure!(
            !has_ended(&seen) && Instant::now() < deadline,
            "the pod that was to try port {PORT} from {from} did not run"
        );
    }
}
