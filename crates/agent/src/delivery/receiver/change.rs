//! Hands a change to the change unit, and follows it in the journal.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use kubeturn_api::{Order, Outcome, Report, one_line};

use super::{CHECK_UNIT, POLL, install, say};
use crate::host::progress::ProgressNote;
use crate::host::waiting::Waiting;
use crate::host::{self, preflight};
use crate::layout;
use crate::transaction::{Disk, Journal, RealDisk};

/// Far longer than preparing takes, an etcd snapshot included.
const START_TIMEOUT: Duration = Duration::from_mins(10);

/// Fails only while the order has not been taken and cannot be. After that, the journal alone says how it ends.
pub async fn follow(order: &Order, json: &[u8], program: std::fs::File) -> Result<Report> {
    Journal::of_node()?;
    let mut uninstalled = Some(program);
    let started = Instant::now();
    let mut said = None;
    let mut is_taken = false;
    let mut offered: Option<Instant> = None;
    loop {
        let journal = Journal::of_node();
        let recorded = journal.as_ref().ok().and_then(|journal| journal.report.as_ref());
        if let Some(later) = recorded.filter(|report| report.attempt > order.attempt) {
            let why = format!("the node has already taken the later attempt {}", later.attempt);
            return Ok(Report::new(order.attempt, Outcome::Interrupted, &why));
        }
        let recorded = recorded.filter(|report| report.attempt == order.attempt);
        if let Some(report) = recorded.filter(|report| report.outcome.is_final()) {
            return Ok(report.clone());
        }
        is_taken |= recorded.is_some();
        let news = ProgressNote::read(order).or(recorded.cloned()).map(with_wait).map(with_disk_trouble);
        if let Some(report) = news.filter(|report| said.as_ref() != Some(report)) {
            say(&report)?;
            said = Some(report);
        }
        if offered.is_none_or(|offered| offered.elapsed() > CHECK_UNIT) {
            if !is_taken && !host::is_active(layout::CHANGE_UNIT).await {
                // Only now, if the unit was busy at first. An earlier version's could not read this order.
                if let Some(program) = uninstalled.take() {
                    let _lock = install::lock()?;
                    install::program(program)?;
                    install::units().await?;
                }
                if journal.is_ok_and(|journal| journal.open.is_none()) {
                    give_up_if_hopeless(order, started)?;
                }
            }
            if let Err(error) = offer(json).await {
                tracing::warn!("{error:#}");
            }
            offered = Some(Instant::now());
        }
        tokio::time::sleep(POLL).await;
    }
}

fn with_wait(report: Report) -> Report {
    let Some(why) = Waiting::read(report.attempt).filter(|_| report.outcome == Outcome::Working) else { return report };
    Report { message: one_line(&format!("{}; waiting, as {why}", report.message.trim_end_matches('.'))), ..report }
}

/// A journal that cannot be written goes on naming the step at which that began.
fn with_disk_trouble(report: Report) -> Report {
    match preflight::has_room(Path::new(layout::STATE), 0) {
        Ok(()) => report,
        Err(error) => Report { message: one_line(&format!("{error:#}; last step: {}", report.message)), ..report },
    }
}

/// A unit that cannot write its journal cannot say so there.
fn give_up_if_hopeless(order: &Order, started: Instant) -> Result<()> {
    let hope = preflight::has_room(Path::new(layout::STATE), 0).and_then(|()| {
        anyhow::ensure!(
            started.elapsed() < START_TIMEOUT,
            "the host unit does not start; see journalctl -u {}",
            layout::CHANGE_UNIT
        );
        Ok(())
    });
    if hope.is_err() {
        RealDisk.remove(&layout::inbox())?;
    }
    if Journal::of_node()?.attempt() == order.attempt { Ok(()) } else { hope }
}

/// Renews the order in the inbox, and starts the unit in case it was stopped.
async fn offer(order: &[u8]) -> Result<()> {
    host::private_folder(layout::RUN)?;
    RealDisk.replace(&layout::inbox(), order, 0o600)?;
    host::systemctl(&["start", "--no-block", layout::CHANGE_UNIT]).await.map(drop)
}
