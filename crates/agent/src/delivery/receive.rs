//! The host's half: installs the agent, starts a unit and follows it.

use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeturn_api::names::HOST_BINARY;
use kubeturn_api::{Order, Outcome, Report, one_line};
use kubeturn_core::stored;

use super::install;
use super::note::Note;
use super::parcel::Parcel;
use crate::layout::Desk;
use crate::transaction::{Disk, Journal, RealDisk, Setback};
use crate::{host, layout, preflight, tenure};

const POLL: Duration = Duration::from_millis(100);
/// How often the order is renewed and the unit started again, in case it was stopped.
const NUDGE: Duration = Duration::from_secs(5);
/// Far longer than preparing takes, an etcd snapshot included.
const START_TIMEOUT: Duration = Duration::from_mins(10);

pub async fn receive() -> Result<()> {
    let mut json = Vec::new();
    std::io::stdin().read_to_end(&mut json)?;
    let order = Parcel::open(&json)?.order;
    let program = std::fs::File::open("/proc/self/exe")?;
    // The pod shares the host's PID namespace, so process 1 is the host's.
    std::os::unix::fs::chroot("/proc/1/root").context("cannot enter the host; the pod must be privileged")?;
    std::env::set_current_dir("/")?;

    let began = Timestamp::now();
    let report =
        if order.task.writes() { change(&order, &json, program).await } else { errand(&order, &json, program).await };
    // A change restarts the kubelet itself, and verifies it. An errand may miss a restart while it runs.
    let time = Some(Time(if order.task.writes() { Timestamp::now() } else { began }));
    say(&Report { time, ..report.unwrap_or_else(|error| Setback::from(error).report(order.attempt)) })
}

/// Each report replaces the last, so each says what the node runs.
fn say(report: &Report) -> Result<()> {
    let confirmed = journal().ok().and_then(|journal| tenure::current(journal.committed).confirmed());
    let report = Report { confirmed, ..report.clone() };
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&report)?)?)
}

fn journal() -> Result<Journal> {
    Journal::load(&RealDisk, Path::new(layout::STATE))
}

/// Fails only while the order has not been taken and cannot be. After that, the journal alone says how it ends.
async fn change(order: &Order, json: &[u8], program: std::fs::File) -> Result<Report> {
    journal()?;
    let mut uninstalled = Some(program);
    let started = Instant::now();
    let (mut said, mut is_taken, mut nudged) = (None, false, None::<Instant>);
    loop {
        let journal = journal();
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
        let news = Note::read(order.attempt).or(recorded.cloned()).map(with_disk_trouble);
        if let Some(report) = news.filter(|report| said.as_ref() != Some(report)) {
            say(&report)?;
            said = Some(report);
        }
        if nudged.is_none_or(|nudged| nudged.elapsed() > NUDGE) {
            if !is_taken && !host::is_active(layout::CHANGE_UNIT).await {
                // Only now, if the unit was busy at first. An earlier version's could not read this order.
                if let Some(program) = uninstalled.take() {
                    let _turn = install::turn()?;
                    install::program(program)?;
                    install::units().await?;
                }
                if journal.is_ok_and(|journal| journal.open.is_none()) {
                    give_up_if_hopeless(order, started)?;
                }
            }
            if let Err(error) = nudge(json).await {
                tracing::warn!("{error:#}");
            }
            nudged = Some(Instant::now());
        }
        tokio::time::sleep(POLL).await;
    }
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
    if journal()?.attempt() == order.attempt { Ok(()) } else { hope }
}

async fn nudge(order: &[u8]) -> Result<()> {
    host::private_folder(layout::RUN)?;
    RealDisk.replace(&layout::inbox(), order, 0o600)?;
    host::systemctl(&["start", "--no-block", layout::CHANGE_UNIT]).await.map(drop)
}

async fn errand(order: &Order, json: &[u8], program: std::fs::File) -> Result<Report> {
    // An errand installs this program, and the host must keep the one that can undo what its journal holds.
    if let Err(error) = journal()
        && error.downcast_ref().is_some_and(stored::Error::is_from_another_version)
    {
        return Err(error);
    }
    let desk = Desk { is_preview: order.is_preview };
    let answer = || {
        let report = serde_json::from_slice::<Report>(&std::fs::read(desk.report()).ok()?).ok()?;
        (report.attempt == order.attempt).then_some(report)
    };
    // The attempts of two previews may be the same.
    if desk.is_preview {
        let _ = host::systemctl(&["stop", &desk.unit()]).await;
        [desk.report(), desk.attempt()].iter().try_for_each(|file| RealDisk.remove(file))?;
    }
    if let Some(report) = answer() {
        return Ok(report);
    }
    start_errand(desk, order, json, program).await?;

    let mut checked = Instant::now();
    loop {
        let ended = checked.elapsed() > NUDGE && {
            checked = Instant::now();
            !host::is_active(&desk.unit()).await
        };
        match answer() {
            Some(report) => return Ok(report),
            None if ended => {
                let why = format!("the host unit ended without a result; see journalctl -u {}", desk.unit());
                return Ok(Report::new(order.attempt, Outcome::Interrupted, &why));
            }
            None => tokio::time::sleep(POLL).await,
        }
    }
}

/// A withdrawn errand's courier may still be at work, and must not displace a later one.
async fn start_errand(desk: Desk, order: &Order, json: &[u8], program: std::fs::File) -> Result<()> {
    let _turn = install::turn()?;
    let latest = desk.attempt();
    let started = std::fs::read_to_string(&latest).ok().and_then(|attempt| attempt.parse::<u64>().ok());
    anyhow::ensure!(started <= Some(order.attempt), "the node has already taken a later order");
    std::fs::write(latest, order.attempt.to_string())?;
    install::program(program)?;
    let _ = host::systemctl(&["stop", &desk.unit()]).await;
    RealDisk.replace(&desk.order(), json, 0o600)?;
    let mut unit = host::command("systemd-run");
    unit.args(["--quiet", "--collect", "--unit", &desk.unit(), HOST_BINARY, "node", "errand"]);
    unit.args(desk.is_preview.then_some("--preview"));
    host::output(&mut unit).await.map(drop)
}
