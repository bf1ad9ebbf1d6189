//! A seccomp profile is read when a container is made, so one that is bad or missing would show only then.

use std::io::Write;

use anyhow::{Context, Result};
use kubeturn_api::{Guard, Order, Outcome, Task};
use kubeturn_core::guards::Finding;
use kubeturn_core::kubelet::files;
use kubeturn_core::{list_first, text};
use tempfile::NamedTempFile;

use crate::host::cri::Runtime;
use crate::host::kubelet::setup::Setup;
use crate::layout;
use crate::rehearsal::verdict_on;
use crate::transaction::FailedAttempt;

pub async fn rehearse(order: &Order, name: &str, profile: &str) -> Result<(), FailedAttempt> {
    let (guard, problem) = match try_out(&order.node, profile).await {
        Ok(None) => return Ok(()),
        Ok(Some(words)) => (Guard::RehearsalFailed, format!("does not let a test pod start: {words}")),
        Err(error) => (Guard::RehearsalInconclusive, format!("cannot be rehearsed: {error:#}")),
    };
    verdict_on(&files::field(name), guard, problem, &order.accept_risks)
}

/// The runtime's own words, if a pod starts without the profile and not with it.
async fn try_out(node: &str, profile: &str) -> Result<Option<String>> {
    let mut file = NamedTempFile::new_in(layout::RUN)?;
    file.write_all(profile.as_bytes())?;
    let uses_systemd = Setup::read().await?.layers.effective().get("cgroupDriver") == Some(&"systemd".into());
    let (runtime, cgroup) = (Runtime::new(node)?, if uses_systemd { "system.slice" } else { "" });
    let Err(error) = runtime.try_profile(Some(file.path()), cgroup).await else { return Ok(None) };
    runtime.try_profile(None, cgroup).await.context("a test pod does not start without it either")?;
    // The cause comes after a long way through the runtime's layers.
    let words = error.root_cause().to_string();
    Ok(Some(words.split_once("OCI runtime ").map_or(words.as_str(), |(_, cause)| cause).into()))
}

/// Refuses to take a profile from a pod, whose containers could then not start again. An undo leaves it in place.
pub async fn may_go(order: &Order, name: &str) -> Result<bool, FailedAttempt> {
    let finding = Finding { guard: Some(Guard::EndsPods), field: files::field(name), problem: String::new() };
    if finding.is_waived(&order.accept_risks) {
        return Ok(true);
    }
    let users = users(&order.node, name).await;
    if order.task == Task::Undo {
        return Ok(users.is_ok_and(|users| users.is_empty()));
    }
    let unknown = |error| format!("cannot tell whether a pod needs {}: {error:#}", finding.field);
    let users = users.map_err(|error| FailedAttempt::new(Outcome::Deferred, unknown(error)))?;
    if users.is_empty() {
        return Ok(true);
    }
    let problem =
        format!("would go, and {} could not restart without it. Change those pods first", list_first(5, users));
    Err(FailedAttempt::new(Outcome::Refused, Finding { problem, ..finding }.to_string()))
}

async fn users(node: &str, name: &str) -> Result<Vec<String>> {
    let pods = Setup::read().await?.pods(node).await?;
    let users = pods.iter().filter(|pod| files::uses_profile(pod, name)).map(|pod| &pod["metadata"]);
    Ok(users.map(|pod| format!("{}/{}", text(&pod["namespace"]), text(&pod["name"]))).collect())
}
