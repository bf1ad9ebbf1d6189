//! containerd as the host runs it: its command, its configuration in effect, and its restart.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kubeturn_core::registries::containerd::{self, Registries};
use tokio::time::Instant;

use super::cri::Runtime;
use crate::{host, layout};

const UNIT: &str = "containerd.service";
const POLL: Duration = Duration::from_millis(250);
/// It reads the state of every container before it answers.
const START_TIMEOUT: Duration = Duration::from_mins(2);

pub struct Containerd {
    pub program: String,
    pub config: PathBuf,
    version: String,
    pid: u32,
}

async fn property(name: &str) -> Result<String> {
    Ok(host::systemctl(&["show", "--value", "--property", name, UNIT]).await?.trim().into())
}

impl Containerd {
    /// `version` is what its CRI says.
    pub async fn find(version: String) -> Result<Self> {
        let pid = property("MainPID").await?.parse().unwrap_or_default();
        let words = host::command_line(pid).with_context(|| format!("containerd does not run as {UNIT}"))?;
        // Go takes one dash or two, and the value after a space or an equals sign.
        let mut rest = words.iter().flat_map(|word| word.splitn(2, '='));
        let has_flag =
            rest.any(|word| word.starts_with('-') && ["c", "config"].contains(&word.trim_start_matches('-')));
        let config = rest.next().filter(|_| has_flag).unwrap_or(containerd::CONFIG).into();
        Ok(Self { program: words.first().cloned().unwrap_or_default(), config, version, pid })
    }

    /// The same configuration, for a file anywhere.
    pub fn relocated(&self, config: &str) -> Result<String> {
        let home = self.config.parent().unwrap_or(Path::new("/"));
        containerd::relocated(config, home).map_err(|why| anyhow!("{} {why}", self.config.display()))
    }

    /// What it would make of this text as its configuration, with its imports and defaults.
    pub async fn registries(&self, config: &str) -> Result<Registries> {
        let mut file = tempfile::NamedTempFile::new_in(layout::RUN)?;
        file.write_all(self.relocated(config)?.as_bytes())?;
        let mut dump = host::command(&self.program);
        let dump = host::output(dump.arg("--config").arg(file.path()).args(["config", "dump"])).await?;
        Registries::read(&dump, &self.version).map_err(|why| anyhow!("what containerd config dump prints {why}"))
    }

    /// Whether its file has been edited since it started.
    pub fn may_lag(&self) -> bool {
        let edited = self.config.metadata().ok().and_then(|file| file.modified().ok()?.elapsed().ok());
        host::age(self.pid).zip(edited).is_some_and(|(age, edited)| edited < age)
    }
}

/// What a restart would take along, as the end of a sentence.
pub async fn harm_of_restart() -> Result<Option<String>> {
    let mode = property("KillMode").await?;
    if mode != "process" {
        return Ok(Some(format!("{UNIT} has KillMode={mode}, which can end every container. Set KillMode=process")));
    }
    for relation in ["RequiredBy", "BoundBy", "ConsistsOf"] {
        for unit in property(relation).await?.split_whitespace().filter(|unit| *unit != "kubelet.service") {
            if unit.ends_with(".service") && host::is_active(unit).await {
                return Ok(Some(format!("systemd would restart {unit} with it")));
            }
        }
    }
    Ok(None)
}

/// Returns once its CRI answers.
pub async fn restart() -> Result<()> {
    let runtime = Runtime::new("")?;
    // A crash loop may have used up the unit's start limit.
    let _ = host::systemctl(&["reset-failed", UNIT]).await;
    host::systemctl(&["restart", UNIT]).await.context("containerd did not start")?;
    let deadline = Instant::now() + START_TIMEOUT;
    while let Err(error) = runtime.running().await {
        ensure!(Instant::now() < deadline, "{error:#}; see journalctl -u containerd");
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
