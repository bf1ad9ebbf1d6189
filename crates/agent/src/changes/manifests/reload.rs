//! Lets the API server [take up a file](kubeturn_core::reload) without a restart, and proves that it has.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kubeturn_api::Component;
use kubeturn_core::diagnosis;
use kubeturn_core::manifest::Manifest;
use kubeturn_core::reload::{FLAG, Reloads, is_reloadable};
use tokio::time::Instant;

use super::issuers;
use crate::host::control_plane::ControlPlane;
use crate::host::waiting::Waiting;
use crate::transaction::{Change, FileChange, FileKind};
use crate::{Content, host};

const POLL: Duration = Duration::from_millis(500);
/// The server looks at the file once a minute in case it missed an event, and gives the issuers another minute.
const PATIENCE: Duration = Duration::from_secs(135);

/// Whether the server needs no restart for these files. Its manifest stays as it is.
pub async fn is_enough(node: &ControlPlane, server: &Manifest, files: &[FileChange]) -> bool {
    let its_own: Vec<_> =
        files.iter().filter(|file| file.kind == FileKind::Delivered && file.component == server.component).collect();
    let [FileChange { path, old: Some(old), new: Some(new), .. }] = its_own[..] else { return false };
    let as_text = |content: &Content| String::from_utf8_lossy(&content.0).into_owned();
    server.component == Component::ApiServer
        && watched_file(server).as_ref() == Some(path)
        && is_reloadable(&as_text(old), &as_text(new))
        && read(node).await.is_ok_and(Reloads::is_in_step)
        // A server starts without its issuers, but does not reload without them.
        && issuers::all_answer(server, files).await
}

/// `None` if the file is mounted by itself, since such a mount keeps the old content.
fn watched_file(server: &Manifest) -> Option<PathBuf> {
    let path = PathBuf::from(server.value(FLAG)?);
    if server.mount_of(&path)?.path == path { None } else { server.host_path(&path) }
}

async fn read(node: &ControlPlane) -> Result<Reloads> {
    let answer = node.admin().await?.get("/metrics", &[]).await?;
    ensure!(answer.is_ok(), "its metrics cannot be read: {}", answer.complaint());
    Ok(Reloads::read(&answer.body))
}

fn seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

/// The error completes a sentence about the API server.
pub async fn await_new(node: &ControlPlane, change: &Change, since: Timestamp) -> Result<(), String> {
    let last = follow(node, change, |last| last.success.max(last.failure) >= seconds(since)).await?;
    if last.success >= seconds(since) {
        return Ok(());
    }
    Err(format!("refuses to reload its {FLAG}: {}", complaint(node).await.unwrap_or("see its log".into())))
}

/// Passes at once if the server never took up the new content. One that will not go back is restarted.
pub async fn await_old(node: &ControlPlane, change: &Change, since: Timestamp) -> Result<(), String> {
    let restored = change.undo.as_ref().map_or(since, |undo| undo.began);
    let has_old = |last: Reloads| !(seconds(since)..seconds(restored)).contains(&last.success);
    let last = follow(node, change, |last| has_old(last) || last.failure >= seconds(restored)).await;
    if last.is_ok_and(has_old) {
        return Ok(());
    }
    if let Ok(Some(server)) = node.running(Component::ApiServer).await {
        node.runtime.kill(&server.id).await.map_err(|error| format!("cannot be restarted: {error:#}"))?;
    }
    follow(node, change, has_old).await.map(drop)
}

async fn follow(node: &ControlPlane, change: &Change, is_over: impl Fn(Reloads) -> bool) -> Result<Reloads, String> {
    let (deadline, mut waiting) = (Instant::now() + PATIENCE, Waiting::new(change.order.attempt));
    loop {
        let why = match read(node).await {
            Ok(last) if is_over(last) => return Ok(last),
            Ok(_) => format!("has not reloaded its {FLAG}, for which it needs every issuer's keys"),
            Err(error) => format!("does not show a reload of its {FLAG}: {error:#}"),
        };
        if Instant::now() >= deadline {
            return Err(why);
        }
        waiting.goes_on(&format!("{} {why}", Component::ApiServer));
        host::rest(POLL).await;
    }
}

async fn complaint(node: &ControlPlane) -> Option<String> {
    let output = node.runtime.output(&node.running(Component::ApiServer).await.ok()??.id).await?;
    diagnosis::last_complaint(output.lines().rfind(|line| line.contains("authentication config"))?)
}
