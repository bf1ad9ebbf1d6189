//! Asks each restarted process for its version. An image's tag or a file's name proves nothing.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kubeturn_api::{Component, Outcome, UpgradeOrder, UpgradePhase, Version};
use kubeturn_core::text;
use tokio::time::Instant;

use super::running_kubelet;
use crate::host::control_plane::{ControlPlane, read_manifest};
use crate::host::kubelet::setup::Setup;
use crate::transaction::{Change, FailedAttempt};

/// Each has been seen to run by now.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

pub async fn versions(
    control_plane: Option<&ControlPlane>,
    change: &Change,
    upgrade: &UpgradeOrder,
) -> Result<(), FailedAttempt> {
    let deadline = Instant::now() + PATIENCE;
    for component in change.components() {
        let check = async || match control_plane {
            _ if component == Component::Kubelet && upgrade.phase == UpgradePhase::Kubelets => {
                kubelet(&change.order.node, upgrade.to.version).await
            }
            Some(node) if component != Component::Kubelet && upgrade.changes_control_plane() => {
                pod(node, component).await
            }
            _ => Ok(()),
        };
        while let Err(error) = check().await {
            if Instant::now() >= deadline {
                return Err(FailedAttempt::new(Outcome::RolledBack, format!("{component} {error:#}")));
            }
            tokio::time::sleep(POLL).await;
        }
    }
    Ok(())
}

async fn kubelet(node: &str, wanted: Version) -> Result<()> {
    let running = running_kubelet().await.context("does not tell its version")?;
    ensure!(running >= wanted, "runs {running}, and not {wanted}");
    let seen =
        Setup::read().await?.ask_api(&format!("/api/v1/nodes/{node}")).await.context("cannot be seen in the API")?;
    let seen = text(&seen["status"]["nodeInfo"]["kubeletVersion"]);
    ensure!(Version::read(seen) == Some(running), "runs {running}, and its Node says {seen}");
    Ok(())
}

async fn pod(node: &ControlPlane, component: Component) -> Result<()> {
    let (manifest, _) = read_manifest(component)?;
    let Some(wanted) = manifest.version() else { return Ok(()) };
    let container = node.running(component).await?.context("is not running")?;
    let printed = node.runtime.exec(&container.id, [manifest.program(), vec!["--version".into()]].concat()).await;
    let running =
        Version::printed(&printed.context("does not tell its version")?).context("does not tell its version")?;
    ensure!(running == wanted, "runs {running}, although its image is {}", manifest.image());
    Ok(())
}
