//! Waits for servers to present their new certificates.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::Instant;

use crate::host;
use crate::host::control_plane::ControlPlane;
use crate::pki::handshake::presented;
use crate::pki::store;
use crate::transaction::{Change, FileKind};

const POLL: Duration = Duration::from_millis(250);
/// The API server notices a new certificate at once, and rereads it every minute in case it did not.
const CERTIFICATE_RELOAD: Duration = Duration::from_secs(90);

/// Waits until each server that was healthy presents the certificate that its file holds now.
pub async fn await_reload(node: &ControlPlane, change: &Change) -> Result<(), String> {
    let deadline = Instant::now() + CERTIFICATE_RELOAD;
    for file in &change.files {
        let FileKind::Certificate { served_at: Some(authority) } = &file.kind else { continue };
        if !change.healthy_before.contains(&file.component) {
            continue;
        }
        // The API server's own port may lead to a stand-in.
        let authority = if *authority == node.endpoint.to_string() { node.api_server() } else { authority.clone() };
        while let Err(error) = check(&authority, &std::fs::read(&file.path).unwrap_or_default()).await {
            if Instant::now() >= deadline {
                return Err(format!("{} does not serve {}: {error:#}", file.component, file.path.display()));
            }
            host::rest(POLL).await;
        }
    }
    Ok(())
}

/// Fails unless the server at `authority` presents the first certificate of `pem`.
async fn check(authority: &str, pem: &[u8]) -> Result<()> {
    let expected = store::first(&String::from_utf8_lossy(pem))?;
    ensure!(presented(authority, None).await? == expected, "{authority} still presents another certificate");
    Ok(())
}
