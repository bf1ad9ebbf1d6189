//! What a witness's pod runs.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::PostParams;
use kube::{Api, Client};
use kubeturn_api::NodeState;
use kubeturn_core::list;
use kubeturn_core::proofs::Proof;
use kubeturn_core::proofs::testimony::Failures;
use tokio::time::{Instant, sleep, timeout_at};

/// Outlasts one lost DNS packet. The node asks for another witness if this one is not enough.
const PATIENCE: Duration = Duration::from_secs(7);
/// Found only through the pod's search path, so the cluster's domain must be right too.
const NAME: &str = "kubernetes.default.svc";
const VERDICT: &str = "/dev/termination-log";
/// The kubelet keeps 4,096 bytes of the verdict.
const QUOTE_LIMIT: usize = 400;

/// Leaves what failed as the pod's last message.
pub async fn run_witness(client: Client, node: &str, is_agent: bool) -> Result<()> {
    let reports = insist(async || could_report(&client, node).await);
    let results = if is_agent {
        vec![(Proof::Confirmation, reports.await)]
    } else {
        let (resolves, reports) = tokio::join!(insist(resolve), reports);
        vec![(Proof::Dns, resolves.with_context(question)), (Proof::ApiAccess, reports)]
    };
    let failed = |(proof, result): (Proof, Result<()>)| {
        Some((proof.name().into(), format!("{:#}", result.err()?).chars().take(QUOTE_LIMIT).collect()))
    };
    let failures: Failures = results.into_iter().filter_map(failed).collect();
    std::fs::write(VERDICT, serde_json::to_vec(&failures)?).with_context(|| format!("cannot write {VERDICT}"))?;
    // A lookup that hangs would keep the runtime from ending.
    std::process::exit(0)
}

async fn insist(attempt: impl AsyncFn() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let mut last = None;
    while let Ok(result) = timeout_at(deadline, attempt()).await {
        let Err(error) = result else { return Ok(()) };
        last = Some(error);
        if timeout_at(deadline, sleep(Duration::from_millis(500))).await.is_err() {
            break;
        }
    }
    Err(last.unwrap_or_else(|| anyhow::anyhow!("no answer")))
}

/// A dry run of what an agent does to report.
async fn could_report(client: &Client, node: &str) -> Result<()> {
    let states = Api::<NodeState>::all(client.clone());
    let state = states.get_status(node).await.context("cannot read the NodeState")?;
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    states.replace_status(node, &dry_run, &state).await.map(drop).context("cannot write the NodeState")
}

async fn resolve() -> Result<()> {
    tokio::net::lookup_host((NAME, 443)).await?.next().map(drop).context("it has no address")
}

fn question() -> String {
    let settings = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    format!("asking {} for {NAME}", list(settings.lines().filter_map(|line| line.strip_prefix("nameserver "))))
}
