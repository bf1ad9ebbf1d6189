//! Keeps a lone API server's address in the `kubernetes` Service while its stand-in serves.

use std::time::Duration;

use anyhow::{Context, Result};
use kubeturn_api::Order;
use kubeturn_core::items;
use kubeturn_core::stand_in::{NAME, endpoint_slice};
use tokio::time::{Instant, sleep};

use crate::host::control_plane::ControlPlane;

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
/// A server enters itself as soon as it is ready, and again every 10 s.
const RETURNS_WITHIN: Duration = Duration::from_secs(15);

pub async fn hold(node: &ControlPlane, order: &Order) -> Result<()> {
    let slice = endpoint_slice(node.endpoint, &order.node, &order.node_uid);
    let answer = node.admin().await?.post(SLICES, &slice).await?;
    if answer.status != 409 {
        answer.granted().with_context(|| format!("cannot create the EndpointSlice default/{NAME}"))?;
    }
    Ok(())
}

/// Waits for the real server to be back in the Service. Does nothing if nothing is held.
pub async fn release(node: &ControlPlane) -> Result<()> {
    let (api, ours) = (node.admin().await?, format!("{SLICES}/{NAME}"));
    let deadline = Instant::now() + RETURNS_WITHIN;
    let attempt = async || {
        if api.get(&ours, &[]).await?.status == 404 {
            return Ok(true);
        }
        let real = api.get(&format!("{SLICES}/kubernetes"), &[]).await?.json();
        if items(&real["endpoints"]).is_empty() && Instant::now() < deadline {
            return Ok(false);
        }
        api.delete(&ours).await?.granted().map(|_| true)
    };
    loop {
        match attempt().await {
            Ok(true) => return Ok(()),
            Err(error) if Instant::now() >= deadline => {
                return Err(error).context(format!("cannot delete the EndpointSlice default/{NAME}"));
            }
            _ => sleep(Duration::from_millis(250)).await,
        }
    }
}

/// For after any change: a stand-in that was removed while the API was down has left it.
pub async fn release_if_left(order: &Order) -> Result<()> {
    let node = ControlPlane::find(order)?;
    let slice = node.admin().await?.get(&format!("{SLICES}/{NAME}"), &[]).await?;
    if slice.is_ok() { release(&node).await } else { Ok(()) }
}
