//! What a probe pod runs: shows that its node's kube-proxy is healthy and has programmed a Service.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::Instant;

use crate::host::http::{self, Http};

/// A first sync of tens of thousands of Services can take most of this.
const PATIENCE: Duration = Duration::from_secs(45);

pub async fn probe_service(service: IpAddr, health: Option<SocketAddr>) -> Result<()> {
    let look = async || {
        let address = SocketAddr::new(service, 443).to_string();
        ensure!(http::accepts_connections(&address).await, "a pod cannot reach the new Service at {address}");
        // A host's firewall may close the port, and then the Service is proof enough.
        if let Some(health) = health
            && let Ok(answer) = Http::unverified(&format!("http://{health}"))?.get("/livez", &[]).await
        {
            ensure!(answer.is_ok(), "its health check gets {}", answer.complaint());
        }
        Ok(())
    };
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(300)).await,
            result => return result,
        }
    }
}
