//! One component under watch.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kubeturn_api::Component;
use kubeturn_core::manifest::Manifest;
use tokio::time::Instant;

use crate::host::cri::Container;
use crate::host::node::{Node, read_manifest};
use crate::host::{self, http};

/// Twice the period at which the kubelet rereads its folder even without being told.
const KUBELET_NOTICES: Duration = Duration::from_secs(45);
/// Ordinary requests finish in this time. Watches would hold the old API server for its whole grace period.
const REQUESTS_FINISH: Duration = Duration::from_secs(2);
const REVIVE_EVERY: Duration = Duration::from_secs(10);

pub enum Look {
    /// With the container's ID.
    Healthy(String),
    Waiting(String),
    Failed(String),
}

/// Which containers count as the component.
#[derive(Clone)]
pub enum Pod {
    Any,
    New { old: Option<String>, written: Timestamp },
    Restored { old: Option<String>, restored: Timestamp },
}

impl Pod {
    fn has(&self, container: &Container) -> bool {
        match self {
            Self::Any => true,
            Self::New { old, written } => old.as_deref() != Some(container.pod_uid()) && container.created() > *written,
            Self::Restored { old, restored } => {
                old.as_deref() == Some(container.pod_uid()) || container.created() > *restored
            }
        }
    }
}

/// Measures how long something has been true without a break.
#[derive(Clone, Default)]
pub struct Streak(Option<Instant>);

impl Streak {
    pub fn lasts(&mut self, holds: bool, time: Duration) -> bool {
        self.0 = holds.then(|| self.0.unwrap_or_else(Instant::now));
        self.0.is_some_and(|since| since.elapsed() >= time)
    }
}

#[derive(Clone)]
pub struct Target {
    manifest: Manifest,
    pod: Pod,
    /// A container from before this time started while something that it needs was down.
    excused_until: Timestamp,
    revived: Option<Instant>,
    denied: Streak,
    not_listening: Streak,
    untouched: Streak,
}

impl Target {
    /// From the manifest that is on disk now.
    pub fn live(component: Component, pod: Pod) -> Result<Self> {
        Ok(Self {
            manifest: read_manifest(component)?.0,
            pod,
            excused_until: Timestamp::UNIX_EPOCH,
            revived: None,
            denied: Streak::default(),
            not_listening: Streak::default(),
            untouched: Streak::default(),
        })
    }

    pub fn component(&self) -> Component {
        self.manifest.component
    }

    pub fn excuse(&mut self) {
        self.excused_until = Timestamp::now();
    }

    /// Ends a replaced API server soon after it has closed its listener.
    pub async fn hasten(&mut self, node: &Node) {
        if self.component() != Component::ApiServer {
            return;
        }
        let replaced = node.running(Component::ApiServer).await.ok().flatten().filter(|running| !self.pod.has(running));
        let closed = replaced.is_some() && !http::accepts_connections(&node.endpoint.to_string()).await;
        if let (true, Some(replaced)) = (self.not_listening.lasts(closed, REQUESTS_FINISH), replaced)
            && let Err(error) = node.runtime.kill(&replaced.id).await
        {
            tracing::warn!("{error:#}");
        }
    }

    pub async fn look(&mut self, node: &Node) -> Look {
        let all = match node.runtime.containers(self.component()).await {
            Ok(all) => all,
            Err(error) => return Look::Waiting(format!("cannot be seen: {error:#}")),
        };
        let ours: Vec<_> = all.iter().filter(|container| self.pod.has(container)).collect();
        let crash = ours.iter().find(|container| container.has_exited() && container.created() > self.excused_until);
        if let (Pod::New { .. }, Some(crash)) = (&self.pod, crash) {
            return Look::Failed(node.runtime.last_words(&crash.id).await);
        }
        match ours.first() {
            Some(newest) if newest.is_running() => self.examine(node, newest).await,
            Some(newest) if newest.has_exited() => {
                let words = node.runtime.last_words(&newest.id).await;
                self.revive(node, &ours).await;
                Look::Waiting(words)
            }
            Some(_) => Look::Waiting("is starting".into()),
            None => self.await_kubelet(node, all.iter().find(|container| container.is_running())).await,
        }
    }

    async fn examine(&mut self, node: &Node, container: &Container) -> Look {
        let command_line = node.runtime.pid(&container.id).await.ok().and_then(host::command_line);
        if !command_line.is_some_and(|command_line| self.manifest.started(&command_line)) {
            return Look::Waiting("does not run with the arguments in its manifest".into());
        }
        let failed = node.probe(&self.manifest, container).await.err();
        // A 403 is normal until the server has loaded its RBAC rules. A 401 or 404 never clears.
        let patience = match failed.as_ref().and_then(|failed| failed.status) {
            Some(401 | 404) => Some(Duration::from_secs(10)),
            Some(403) => Some(Duration::from_mins(1)),
            _ => None,
        };
        let hopeless = self.denied.lasts(patience.is_some(), patience.unwrap_or_default());
        match failed {
            None => Look::Healthy(container.id.clone()),
            Some(failed) if hopeless && matches!(self.pod, Pod::New { .. }) => {
                Look::Failed(format!("is not healthy: {}", failed.why))
            }
            Some(failed) => Look::Waiting(format!("is not healthy: {}", failed.why)),
        }
    }

    /// The kubelet restarts nothing for an edit that means the same to it, such as a default spelt out.
    async fn await_kubelet(&mut self, node: &Node, old: Option<&Container>) -> Look {
        let is_fine = match old {
            Some(old) => {
                matches!(self.examine(node, old).await, Look::Healthy(_)) && host::is_active("kubelet.service").await
            }
            None => false,
        };
        if self.untouched.lasts(is_fine, KUBELET_NOTICES) {
            self.pod = Pod::Any;
        }
        Look::Waiting("has not been started by the kubelet; see journalctl -u kubelet".into())
    }

    /// A component that crashed while its API server or etcd was away can sit out a back-off of five minutes.
    /// The kubelet counts that from the dead containers, so without them it starts one at once.
    async fn revive(&mut self, node: &Node, containers: &[&Container]) {
        if self.revived.is_some_and(|revived| revived.elapsed() < REVIVE_EVERY) {
            return;
        }
        self.revived = Some(Instant::now());
        for dead in containers.iter().filter(|container| container.has_exited()) {
            if let Err(error) = node.runtime.remove(&dead.id).await {
                tracing::warn!("{error:#}");
            }
        }
    }
}
