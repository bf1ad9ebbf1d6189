//! Restarts the kubelet, and containerd with it where a change needs that.

use anyhow::Result;

use super::containerd;
use super::kubelet::service::{self, Run, UNIT};
use crate::host;
use crate::transaction::KubeletRestart;

/// A running kubelet would write its checkpoints again, so it is stopped first.
pub async fn restart_kubelet(restart: &KubeletRestart) -> Result<Run> {
    host::systemctl(&["stop", UNIT]).await?;
    let reset = service::reset(restart).await;
    let runtime = if restart.restarts_runtime { containerd::restart().await } else { Ok(()) };
    // A crash loop may have used up the unit's start limit.
    let _ = host::systemctl(&["reset-failed", UNIT]).await;
    host::systemctl(&["start", UNIT]).await?;
    reset.and(runtime)?;
    service::current().await
}
