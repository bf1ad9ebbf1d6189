//! Starts a second containerd with the new configuration and no containers.

use anyhow::{Result, bail};
use kubeturn_api::{Guard, Order};
use kubeturn_core::registries::{FIELD, containerd};

use super::plan::Restart;
use crate::host::kubelet::setup::Setup;
use crate::rehearsal::daemon::{self, SCRATCH, Trial};
use crate::rehearsal::verdict_on;
use crate::transaction::FailedAttempt;

pub async fn rehearse(order: &Order, restart: &Restart) -> Result<(), FailedAttempt> {
    let (guard, problem) = match try_out(restart).await {
        Ok(None) => return Ok(()),
        Ok(Some(words)) => (Guard::RehearsalFailed, format!("fails in containerd's rehearsal: {words}")),
        Err(error) => (Guard::RehearsalInconclusive, format!("cannot be rehearsed on containerd: {error:#}")),
    };
    verdict_on(FIELD, guard, problem, &order.accept_risks)
}

/// containerd's own words, if it fails and does not with the file that it has now.
async fn try_out(restart: &Restart) -> Result<Option<String>> {
    let Some(words) = complaint(restart, &restart.new).await? else { return Ok(None) };
    if complaint(restart, &restart.old).await?.is_some() {
        bail!("a second one does not start with {} as it is now: {words}", restart.containerd.config.display());
    }
    Ok(Some(words))
}

async fn complaint(restart: &Restart, config: &str) -> Result<Option<String>> {
    let diverted = format!(
        "--config={SCRATCH}/config.toml --root={SCRATCH}/root --state={SCRATCH}/state \
         --address={SCRATCH}/containerd.sock --log-level=info"
    );
    let program = restart.containerd.program.as_str();
    let trial = Trial {
        command_line: [program].into_iter().chain(diverted.split(' ')).map(String::from).collect(),
        started: "containerd successfully booted".into(),
        files: [("config.toml".into(), restart.containerd.relocated(config)?)].into(),
        root: Setup::read().await?.root(),
    };
    let ending = daemon::run(&trial).await?;
    let last_line = || ending.log.lines().last().unwrap_or_default().to_owned();
    Ok(containerd::cri_failure(&ending.log).or((!ending.started).then(last_line)))
}
