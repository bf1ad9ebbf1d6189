//! Starts a transient unit for a read-only order, and waits for its report.

use std::fs::{self, File};
use std::time::Instant;

use anyhow::{Result, ensure};
use kubeturn_api::names::HOST_BINARY;
use kubeturn_api::{Order, Outcome, Report};
use kubeturn_core::stored;

use super::{CHECK_UNIT, POLL, install, say};
use crate::host;
use crate::host::progress::ProgressNote;
use crate::layout::ReadOnlyUnit;
use crate::transaction::{Disk, Journal, RealDisk};

pub async fn follow(order: &Order, json: &[u8], program: File) -> Result<Report> {
    // This installs the program, and the host must keep the one that can undo what its journal holds.
    if let Err(error) = Journal::of_node()
        && error.downcast_ref().is_some_and(stored::Error::is_from_another_version)
    {
        return Err(error);
    }
    let unit = ReadOnlyUnit::of(order.is_preview);
    // The attempts of two previews may be the same.
    if unit == ReadOnlyUnit::Preview {
        let _ = host::systemctl(&["stop", &unit.service()]).await;
        RealDisk.remove(&unit.report())?;
        RealDisk.remove(&unit.attempt())?;
    }
    if let Some(report) = answer(unit, order) {
        return Ok(report);
    }
    start(unit, order, json, program).await?;

    let (mut checked, mut said) = (Instant::now(), None);
    loop {
        // Before the report is read, since a unit writes it just before it ends.
        let mut has_ended = false;
        if checked.elapsed() > CHECK_UNIT {
            checked = Instant::now();
            has_ended = !host::is_active(&unit.service()).await;
        }
        if let Some(report) = answer(unit, order) {
            return Ok(report);
        }
        if has_ended {
            let why = format!("the host unit ended without a result; see journalctl -u {}", unit.service());
            return Ok(Report::new(order.attempt, Outcome::Interrupted, &why));
        }
        if unit == ReadOnlyUnit::Controller {
            let note = ProgressNote::read(order);
            // Without one, the controller deletes the witnesses.
            if note != said {
                say(note.as_ref().unwrap_or(&Report::new(order.attempt, Outcome::Working, "rehearsing")))?;
                said = note;
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

fn answer(unit: ReadOnlyUnit, order: &Order) -> Option<Report> {
    let report = serde_json::from_slice::<Report>(&fs::read(unit.report()).ok()?).ok();
    report.filter(|report| report.attempt == order.attempt)
}

/// The relay of a withdrawn order may still be at work, and must not displace a later one.
async fn start(unit: ReadOnlyUnit, order: &Order, json: &[u8], program: File) -> Result<()> {
    let _lock = install::lock()?;
    let started = fs::read_to_string(unit.attempt()).ok().and_then(|attempt| attempt.parse::<u64>().ok());
    ensure!(started <= Some(order.attempt), "the node has already taken a later order");
    fs::write(unit.attempt(), order.attempt.to_string())?;
    install::program(program)?;
    let _ = host::systemctl(&["stop", &unit.service()]).await;
    RealDisk.replace(&unit.order(), json, 0o600)?;
    let mut command = host::command("systemd-run");
    command.args(["--quiet", "--collect", "--unit", &unit.service(), HOST_BINARY, "node", "errand"]);
    if unit == ReadOnlyUnit::Preview {
        command.arg("--preview");
    }
    host::output(&mut command).await.map(drop)
}
