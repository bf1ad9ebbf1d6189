//! Runs one of the agent's own commands as process 1 of empty namespaces, under a memory cap.

use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use kubeturn_api::names::HOST_BINARY;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;

use crate::host;

/// `subcommand` follows `kubeturn node`. It gets its input as one line of JSON, and answers in JSON.
pub async fn run<T: DeserializeOwned>(subcommand: &str, memory: u64, input: &impl Serialize) -> Result<T> {
    let mut command = host::command("systemd-run");
    command.args(["--quiet", "--collect", "--scope", &format!("--property=MemoryMax={memory}"), "unshare"]);
    command.args(["--net", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.args([HOST_BINARY, "node", subcommand]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // It ends when this pipe closes, so it cannot outlive its caller.
    let mut lifeline = child.stdin.take().context("no pipe")?;
    lifeline.write_all(format!("{}\n", serde_json::to_string(input)?).as_bytes()).await?;
    let output = child.wait_with_output().await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    stderr.lines().for_each(|line| tracing::info!("stage: {line}"));
    let (last, status) = (stderr.lines().last().unwrap_or_default(), output.status);
    ensure!(status.success(), "the sandbox, capped at {} MiB, ended with {status}: {last}", memory >> 20);
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// The other end of [`run`].
pub fn read_input<T: DeserializeOwned>() -> Result<T> {
    ensure!(std::process::id() == 1, "the stage runs only in namespaces of its own");
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    std::thread::spawn(|| {
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(1);
    });
    Ok(serde_json::from_str(&line)?)
}
