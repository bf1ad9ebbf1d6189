//! Runs one of the agent's own commands as process 1 of empty namespaces, under a memory cap.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};
use kubeturn_api::names::HOST_BINARY;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::host;

const SIGKILL: i32 = 9;

/// `subcommand` follows `kubeturn node`. It gets its input as one line of JSON, and answers in JSON.
pub async fn run<T: DeserializeOwned>(subcommand: &str, memory: u64, input: &impl Serialize) -> Result<T> {
    let scope = format!("kubeturn-rehearsal-{}.scope", jiff::Timestamp::now().as_nanosecond());
    let mut command = host::command("systemd-run");
    // The cap would otherwise only push the rehearsal into swap.
    command.args(["--quiet", "--scope", "--unit", &scope, "--property=MemorySwapMax=0"]);
    command.args([&format!("--property=MemoryMax={memory}"), "unshare"]);
    command.args(["--net", "--mount", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.args([HOST_BINARY, "node", subcommand]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // It ends when this pipe closes, so it cannot outlive its caller.
    let mut lifeline = child.stdin.take().context("no pipe")?;
    lifeline.write_all(format!("{}\n", serde_json::to_string(input)?).as_bytes()).await?;
    let output = child.wait_with_output().await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    stderr.lines().for_each(|line| tracing::info!("stage: {line}"));
    ensure!(!ran_out_of_memory(&scope).await, "the sandbox ran out of its {} MiB of memory", memory >> 20);
    let (last, status) = (stderr.lines().last().unwrap_or_default(), output.status);
    ensure!(status.success(), "the sandbox, capped at {} MiB, ended with {status}: {last}", memory >> 20);
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// systemd keeps a scope that has failed, until it is told that the result has been read.
async fn ran_out_of_memory(scope: &str) -> bool {
    let result = host::systemctl(&["show", "--property=Result", "--value", scope]).await.unwrap_or_default();
    if result.trim() != "success" {
        let _ = host::systemctl(&["stop", scope]).await;
        let _ = host::systemctl(&["reset-failed", scope]).await;
    }
    result.trim() == "oom-kill"
}

/// Whether a process in the sandbox was ended by something other than its own configuration.
pub fn was_killed(status: ExitStatus) -> bool {
    status.signal() == Some(SIGKILL)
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
    // After one process is killed for lack of memory, systemd stops the rest. Their exits must not be judged.
    let mut stop = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        stop.recv().await;
        eprintln!("it was stopped from outside, as when memory runs out");
        std::process::exit(1);
    });
    Ok(serde_json::from_str(&line)?)
}
