//! The Job's half: checks that the order still stands, and relays reports to the node's `NodeState`.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Client};
use kubeturn_api::{NodeState, ORDER_FORMAT, Order, Report, names};
use kubeturn_core::rollout::{LEDGER_FORMAT, Ledger};
use kubeturn_core::stored;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::sync::watch;

use crate::host;
use crate::work::{OrderWithFiles, Work};

const RETRY: Duration = Duration::from_millis(500);
const RECHECK: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn relay(client: Client, order_file: &Path, files: &Path) -> Result<()> {
    let json = std::fs::read(order_file).with_context(|| format!("cannot read {}", order_file.display()))?;
    let order: Order = stored::decode(&json, ORDER_FORMAT).context("cannot read the order")?;
    if order.is_preview {
        ensure!(matches!(Work::of(&order), Work::ReadOnly(_)), "a preview cannot change a node");
        ensure!(start_receiver(&order, files, Stdio::inherit()).await?.wait().await?.success(), "the receiver failed");
        return Ok(());
    }
    if !retry_forever(async || is_wanted(&client, &order).await).await {
        tracing::info!("attempt {} was withdrawn before this Job started", order.attempt);
        return Ok(());
    }

    let mut receiver = start_receiver(&order, files, Stdio::piped()).await?;
    let mut lines = BufReader::new(receiver.stdout.take().context("no pipe")?).lines();

    // Only the latest report matters, and the receiver must never wait for the API.
    let (latest, mut news) = watch::channel(None);
    let listen = async {
        while let Some(line) = lines.next_line().await? {
            let report: Report = serde_json::from_str(&line)?;
            tracing::info!("{:?} {}", report.outcome, report.message);
            latest.send_replace(Some(report));
        }
        ensure!(latest.borrow().as_ref().is_some_and(|report| report.outcome.is_final()), "the receiver ended early");
        std::future::pending().await
    };
    let forward = async {
        loop {
            news.changed().await?;
            let delivered = retry_forever(async || {
                let report = news.borrow_and_update().clone().context("no report")?;
                deliver(&client, &order.node, &report).await.map(|()| report)
            });
            if delivered.await.outcome.is_final() {
                return Ok(());
            }
        }
    };
    let withdrawn = async {
        while retry_forever(async || is_wanted(&client, &order).await).await {
            tokio::time::sleep(RECHECK).await;
        }
        Ok(())
    };
    tokio::select! {
        result = listen => result,
        result = forward => result,
        result = withdrawn => result,
    }
}

/// Starts the receiver, which writes a line to `reports` for each.
async fn start_receiver(order: &Order, files: &Path, reports: Stdio) -> Result<Child> {
    let json = serde_json::to_vec(&OrderWithFiles::pack(order.clone(), files))?;
    let mut receiver = host::command("/proc/self/exe");
    let mut receiver = receiver.args(["node", "receive"]).stdin(Stdio::piped()).stdout(reports).spawn()?;
    receiver.stdin.take().context("no pipe")?.write_all(&json).await?;
    Ok(receiver)
}

/// The API may be down for as long as the change takes. The controller has the deadline.
async fn retry_forever<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> T {
    let mut last = String::new();
    loop {
        match tokio::time::timeout(REQUEST_TIMEOUT, attempt()).await.context("the API does not answer").flatten() {
            Ok(value) => return value,
            Err(error) if error.to_string() == last => {}
            Err(error) => {
                tracing::warn!("{error:#}");
                last = error.to_string();
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn is_wanted(client: &Client, order: &Order) -> Result<bool> {
    let ledger = Api::<ConfigMap>::namespaced(client.clone(), names::KUBE_SYSTEM).get_opt(names::LEDGER).await;
    let Some(json) =
        ledger.context("cannot read the ledger")?.and_then(|ledger| ledger.data?.remove(names::LEDGER_KEY))
    else {
        return Ok(false);
    };
    Ok(stored::decode::<Ledger>(json.as_bytes(), LEDGER_FORMAT)?.wants(&order.node, order.attempt))
}

/// Never overwrites the report of a later attempt.
async fn deliver(client: &Client, node: &str, report: &Report) -> Result<()> {
    let states = Api::<NodeState>::all(client.clone());
    let mut state = states.get_status(node).await.context("cannot read the NodeState")?;
    if state.status.as_ref().and_then(|status| status.report.as_ref()).is_some_and(|old| old.attempt > report.attempt) {
        return Ok(());
    }
    state.status.get_or_insert_default().report = Some(report.clone());
    states.replace_status(node, &PostParams::default(), &state).await.context("cannot write the NodeState")?;
    Ok(())
}
