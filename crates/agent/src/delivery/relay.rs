//! The Job's half: checks that the order still stands, and relays reports to the node's `NodeState`.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::PostParams;
use kube::{Api, Client};
use kubeturn_api::{NodeState, NodeStateStatus, ORDER_FORMAT, Order, OrderLog, Report, names};
use kubeturn_core::rollout::{LEDGER_FORMAT, Ledger};
use kubeturn_core::{order_log, stored};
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
        return preview(&client, &order, files).await;
    }
    if !retry_forever(async || is_wanted(&client, &order).await).await {
        tracing::info!("attempt {} was withdrawn before this Job started", order.attempt);
        return Ok(());
    }

    let mut receiver = start_receiver(&order, files).await?;
    let mut lines = BufReader::new(receiver.stdout.take().context("no pipe")?).lines();

    // Only the latest report matters, and the receiver must never wait for the API.
    let (latest, mut news) = watch::channel(None);
    let listen = async {
        let mut log = order_log::begin(&order, Timestamp::now());
        while let Some(line) = lines.next_line().await? {
            let report: Report = serde_json::from_str(&line)?;
            tracing::info!("{:?} {}", report.outcome, report.message);
            order_log::add(&mut log, &report, Timestamp::now());
            latest.send_replace(Some((Report { output: Vec::new(), ..report }, log.clone())));
        }
        ensure!(
            latest.borrow().as_ref().is_some_and(|(report, _)| report.outcome.is_final()),
            "the receiver ended early"
        );
        std::future::pending().await
    };
    let forward = async {
        loop {
            news.changed().await?;
            let delivered = retry_forever(async || {
                let (report, log) = news.borrow_and_update().clone().context("no report")?;
                update(&client, &order.node, |status| deliver(status, &order, &report, &log)).await.map(|()| report)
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

/// No ledger knows such an order, and its report must not take the place of one that the controller waits for.
async fn preview(client: &Client, order: &Order, files: &Path) -> Result<()> {
    ensure!(matches!(Work::of(order), Work::ReadOnly(_)), "a preview cannot change a node");
    let output = start_receiver(order, files).await?.wait_with_output().await?;
    let report: Report = serde_json::from_slice(&output.stdout).context("the receiver gave no report")?;
    retry_forever(async || update(client, &order.node, |status| status.preview = Some(report.clone().into())).await)
        .await;
    Ok(())
}

/// Starts the receiver, which writes a line for each report.
async fn start_receiver(order: &Order, files: &Path) -> Result<Child> {
    let json = serde_json::to_vec(&OrderWithFiles::pack(order.clone(), files))?;
    let mut receiver = host::command("/proc/self/exe");
    let mut receiver = receiver.args(["node", "receive"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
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
fn deliver(status: &mut NodeStateStatus, order: &Order, report: &Report, log: &OrderLog) {
    if status.report.as_ref().is_none_or(|old| old.attempt <= report.attempt) {
        status.take_report(report.clone(), order.worker.is_some());
        order_log::store(&mut status.log, log);
    }
}

async fn update(client: &Client, node: &str, edit: impl FnOnce(&mut NodeStateStatus)) -> Result<()> {
    let api = Api::<NodeState>::all(client.clone());
    let mut record = api.get_status(node).await.context("cannot read the NodeState")?;
    let status = record.status.get_or_insert_default();
    edit(status);
    status.last_seen = Some(Time(Timestamp::now()));
    api.replace_status(node, &PostParams::default(), &record).await.context("cannot write the NodeState")?;
    Ok(())
}
