//! Runs a manifest's probes the way the kubelet does.

use kubeturn_core::manifest::{Manifest, Probe};

use super::cri::Runtime;
use super::http::{self, Http};

pub struct Failed {
    pub why: String,
    /// The HTTP status, if there was an answer.
    pub status: Option<u16>,
}

/// `address` is the node's. Exec probes need `container` and are skipped without one.
pub async fn run(manifest: &Manifest, address: &str, container: Option<(&Runtime, &str)>) -> Result<(), Failed> {
    let authority = |host: &str, port| http::authority(if host.is_empty() { address } else { host }, port);
    let failed = |why| Failed { why, status: None };
    for probe in manifest.probes() {
        match probe {
            Probe::Http { scheme, host, port, path, headers } => {
                let url = format!("{scheme}://{}", authority(&host, port));
                match async { Http::unverified(&url)?.get(&path, &headers).await }.await {
                    Ok(answer) if answer.is_ok() => {}
                    Ok(answer) => {
                        let why = format!("the probe {url}{path} gets {}", answer.complaint());
                        return Err(Failed { why, status: Some(answer.status) });
                    }
                    Err(error) => return Err(failed(format!("the probe {url}{path} fails: {error}"))),
                }
            }
            Probe::Tcp { host, port } => {
                if !http::accepts_connections(&authority(&host, port)).await {
                    return Err(failed(format!("nothing listens on {}, which is probed", authority(&host, port))));
                }
            }
            Probe::Exec(command) => {
                if let Some((runtime, id)) = container {
                    runtime
                        .exec(id, command)
                        .await
                        .map_err(|error| failed(format!("its exec probe fails: {error}")))?;
                }
            }
        }
    }
    Ok(())
}
