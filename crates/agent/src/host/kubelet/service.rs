//! Asks systemd about `kubelet.service` and reads its log.

use std::fs;

use anyhow::{Context, Result};
use kubeturn_core::diagnosis;

use crate::host;
use crate::transaction::{Disk, KubeletRestart, RealDisk};

pub const UNIT: &str = "kubelet.service";

/// One run of the unit.
pub struct Run {
    pub invocation: String,
    /// `None` once it has exited.
    pub pid: Option<u32>,
}

pub async fn current() -> Result<Run> {
    let shown = host::systemctl(&["show", "--property=InvocationID,MainPID", UNIT]).await?;
    let property = |name: &str| shown.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    Ok(Run { invocation: property("InvocationID=").into(), pid: property("MainPID=").parse().ok().filter(|p| *p > 0) })
}

/// The unit's files as path and text, in the order in which systemd reads them.
pub async fn files() -> Result<Vec<(String, String)>> {
    let all = host::systemctl(&["cat", UNIT]).await?;
    let headers = all.split("\n\n").filter_map(|part| part.trim_start().lines().next()?.strip_prefix("# "));
    let is_of_unit = |path: &&str| path.starts_with('/') && (path.ends_with(UNIT) || path.contains("service.d/"));
    Ok(headers.filter(is_of_unit).filter_map(|path| Some((path.into(), fs::read_to_string(path).ok()?))).collect())
}

/// Readies a kubelet that is not running for the files that are there now.
pub async fn reset(restart: &KubeletRestart) -> Result<()> {
    for path in &restart.stale_state {
        RealDisk.remove(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    if restart.skips_reload { Ok(()) } else { reload().await }
}

pub async fn reload() -> Result<()> {
    host::systemctl(&["daemon-reload"]).await.map(drop)
}

/// Whether the unit's files have changed since systemd read them.
pub async fn needs_reload() -> Result<bool> {
    Ok(host::systemctl(&["show", "--property=NeedDaemonReload", "--value", UNIT]).await?.trim() != "no")
}

pub async fn last_words(run: &Run) -> String {
    let _ = host::output(host::command("journalctl").arg("--sync")).await;
    log_of(run).await.and_then(|log| diagnosis::last_error(&log)).unwrap_or_else(|| "see journalctl -u kubelet".into())
}

pub async fn log_of(run: &Run) -> Option<String> {
    let of_run = format!("_SYSTEMD_INVOCATION_ID={}", run.invocation);
    host::output(host::command("journalctl").args(["--output=cat", "--lines=2000", &of_run])).await.ok()
}

/// From the lines of its present run that name this pod.
pub async fn last_error_about(pod: &str) -> Option<String> {
    let log = log_of(&current().await.ok()?).await?;
    diagnosis::last_complaint(&log.lines().filter(|line| line.contains(pod)).collect::<Vec<_>>().join("\n"))
}
