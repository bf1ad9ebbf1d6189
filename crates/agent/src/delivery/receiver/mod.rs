//! The host's half: installs the agent, starts a unit and follows it.

mod change;
mod install;
mod read_only;

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeturn_api::{Order, Outcome, Report};

use crate::host::membership;
use crate::transaction::{FailedAttempt, Journal};
use crate::work::{OrderWithFiles, Work};

const POLL: Duration = Duration::from_millis(100);
/// How often it makes sure that the unit is still running.
const CHECK_UNIT: Duration = Duration::from_secs(5);

pub async fn receive() -> Result<()> {
    let mut json = Vec::new();
    std::io::stdin().read_to_end(&mut json)?;
    let order = OrderWithFiles::open(&json)?.order;
    let program = std::fs::File::open("/proc/self/exe")?;
    // The pod shares the host's PID namespace, so process 1 is the host's.
    std::os::unix::fs::chroot("/proc/1/root").context("cannot enter the host; the pod must be privileged")?;
    std::env::set_current_dir("/")?;

    if let Some(report) = refuse_if_ahead(&order) {
        return say(&report);
    }

    let began = Timestamp::now();
    let (result, speaks_until) = match Work::of(&order) {
        // A change restarts the kubelet itself, and verifies it.
        Work::Change => (change::follow(&order, &json, program).await, Timestamp::now()),
        // This may miss a restart of the kubelet while it runs.
        Work::ReadOnly(_) => (read_only::follow(&order, &json, program).await, began),
    };
    let report = result.unwrap_or_else(|error| FailedAttempt::from(error).report(order.attempt));
    say(&Report { time: Some(Time(speaks_until)), ..report })
}

fn refuse_if_ahead(order: &Order) -> Option<Report> {
    let journal = Journal::of_node().ok().filter(|journal| order.is_behind(journal.attempt()))?;
    let why = format!(
        "it has taken a change that the ledger does not know, and runs revision {}",
        journal.committed.revision
    );
    Some(Report { is_ahead: true, ..Report::new(order.attempt, Outcome::Deferred, &why) })
}

/// Each report replaces the last, so each says what the node runs.
fn say(report: &Report) -> Result<()> {
    let confirmed = Journal::of_node().ok().and_then(|journal| membership::current(journal.committed).confirmed());
    let report = Report { confirmed, ..report.clone() };
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&report)?)?)
}
