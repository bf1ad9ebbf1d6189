//! One component running inside a rehearsal.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use kubeturn_api::Component;
use kubeturn_api::names::HOST_BINARY;
use kubeturn_core::diagnosis;
use kubeturn_core::manifest::{Manifest, Probe};
use tokio::process::{Child, Command};
use tokio::time::Instant;

use super::{root, sandbox};
use crate::host::http::{self, Http};
use crate::host::{self, probe};

const POLL: Duration = Duration::from_millis(100);
/// An empty API server takes 5 s on an idle node, and over a minute on a starved one.
pub const START_TIMEOUT: Duration = Duration::from_mins(2);
const CONTROLLERS_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
#[error("it did not start in time, but the node is too busy to tell why: {0}")]
pub struct Overloaded(String);

pub enum Ending {
    Ready,
    Exited { after: Duration, words: String },
    NotReady(String),
}

pub struct Process {
    child: Child,
    root: PathBuf,
    log: PathBuf,
    manifest: Manifest,
    started: Instant,
}

/// `field` is `runAsUser` or `runAsGroup`.
pub fn run_as(manifest: &Manifest, field: &str) -> u64 {
    let contexts = [&manifest.container()["securityContext"], &manifest.pod["spec"]["securityContext"]];
    contexts.into_iter().find_map(|context| context[field].as_u64()).unwrap_or(0)
}

/// The component's command line and environment, in `root` and as the pod's user.
pub fn command(root: &Path, manifest: &Manifest) -> Command {
    // The real control plane runs on the same cores.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let mut command = host::command(HOST_BINARY);
    command
        .env("GOMAXPROCS", threads.to_string())
        .envs(manifest.environment())
        .args(["node", "enter"])
        .arg(root)
        .args(["runAsUser", "runAsGroup"].map(|field| run_as(manifest, field).to_string()))
        .arg("--");
    command
}

pub fn words(manifest: &Manifest) -> Vec<String> {
    manifest.command_line().iter().map(|word| manifest.expand(word)).collect()
}

impl Process {
    pub fn start(root: &Path, manifest: Manifest) -> Result<Self> {
        let log = root.with_file_name("log");
        let file = File::create(&log)?;
        let child = command(root, &manifest).args(words(&manifest)).stdout(file.try_clone()?).stderr(file).spawn()?;
        Ok(Self { child, root: root.into(), log, manifest, started: Instant::now() })
    }

    pub fn component(&self) -> Component {
        self.manifest.component
    }

    /// Where the rehearsal finds the file that one of its flags names.
    pub fn file(&self, flag: &str) -> Option<PathBuf> {
        root::inside(&self.root, Path::new(&self.manifest.expand(&self.manifest.value(flag)?))).ok()
    }

    /// All that it has written.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn last_complaint(&self) -> Option<String> {
        diagnosis::last_complaint(&self.output())
    }

    pub async fn exit(&mut self) {
        let _ = self.child.wait().await;
    }

    pub async fn stop(mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }

    /// Waits until it is ready, has exited or has run for `limit`.
    pub async fn ending(&mut self, address: &str, limit: Duration) -> Result<Ending> {
        let (mut denied_since, mut ready_since) = (None, None);
        loop {
            let probed = probe::run(&self.manifest, address, None, None).await;
            if let Some(status) = self.child.try_wait()? {
                if sandbox::was_killed(status) {
                    bail!("{} was killed, probably by the rehearsal's memory cap", self.manifest.component);
                }
                let words = diagnosis::last_error(&self.output());
                return Ok(Ending::Exited {
                    after: self.started.elapsed(),
                    words: words.unwrap_or_else(|| status.to_string()),
                });
            }
            match probed {
                Ok(()) => {
                    let since: &mut Instant = ready_since.get_or_insert_with(Instant::now);
                    if self.has_settled(address, since.elapsed()).await {
                        return Ok(Ending::Ready);
                    }
                }
                Err(failed) => {
                    if failed.is_refusal {
                        denied_since.get_or_insert_with(Instant::now);
                    } else {
                        denied_since = None;
                    }
                    if denied_since.is_some_and(|since| since.elapsed() > probe::REFUSAL_LASTS) {
                        return Ok(Ending::NotReady(failed.why));
                    } else if self.started.elapsed() > limit {
                        if limit == START_TIMEOUT
                            && let Some(load) = describe_overload(host::load_per_core())
                        {
                            bail!(Overloaded(load));
                        }
                        return Ok(Ending::NotReady(failed.why));
                    }
                }
            }
            host::rest(POLL).await;
        }
    }

    /// The controller manager is "healthy" before it reads most of its files. It lists its controllers in
    /// `/healthz` once they have all started.
    async fn has_settled(&self, address: &str, ready_for: Duration) -> bool {
        match (self.manifest.component, self.manifest.probes().first()) {
            (Component::ControllerManager, Some(Probe::Http { scheme, host, port, .. })) => {
                let url =
                    format!("{scheme}://{}", http::authority(if host.is_empty() { address } else { host }, *port));
                let health = async { Http::unverified(&url)?.get("/healthz?verbose", &[]).await }.await;
                ready_for > CONTROLLERS_TIMEOUT || health.is_ok_and(|health| health.body.contains("job-controller"))
            }
            // With no probe that can run here, staying up is all there is to see.
            (_, None | Some(Probe::Exec(_))) => ready_for > Duration::from_secs(10),
            (Component::Scheduler, _) => ready_for > Duration::from_secs(1),
            _ => true,
        }
    }
}

/// A process that gets less than an eighth of a core can miss its limit through no fault of its configuration.
fn describe_overload(load_per_core: f64) -> Option<String> {
    (load_per_core > 8.0).then(|| format!("its load average is {load_per_core:.0} for each core"))
}

#[cfg(test)]
mod tests {
    use super::describe_overload;

    #[test]
    fn only_a_starved_node_excuses_a_slow_start() {
        assert_eq!(describe_overload(20.6).unwrap(), "its load average is 21 for each core");
        assert_eq!(describe_overload(2.6), None);
    }
}
