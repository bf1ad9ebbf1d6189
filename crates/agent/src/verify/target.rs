//! One component under watch.

use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kubeturn_api::Component;
use kubeturn_core::manifest::Manifest;
use tokio::time::Instant;

use crate::host::control_plane::{ControlPlane, REQUESTS_FINISH, read_manifest};
use crate::host::cri::Container;
use crate::host::{self, http, probe};

/// An undo starts etcd and the API server together. Before it starts etcd, the kubelet asks its API server about
/// the mirror pod. That server hangs without etcd, which would keep the member down for two minutes, by when its own
/// probes have ended the server anyway.
const KUBELET_STUCK: Duration = Duration::from_secs(8);
const REVIVE_EVERY: Duration = Duration::from_secs(10);
/// The kubelet lists containers every second. If one comes and goes between two lists, it does nothing for up to 90 s.
const KUBELET_NOTICES: SignedDuration = SignedDuration::from_secs(5);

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
    /// Made since the manifest was last written.
    fn is_fresh(&self, container: &Container) -> bool {
        match self {
            Self::Any => false,
            Self::New { written: since, .. } | Self::Restored { restored: since, .. } => container.created() > *since,
        }
    }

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
        if !holds {
            self.0 = None;
            return false;
        }
        self.0.get_or_insert_with(Instant::now).elapsed() >= time
    }
}

#[derive(Clone)]
pub struct Target {
    manifest: Manifest,
    pod: Pod,
    /// A container from before this time started while something that it needs was down.
    excused_until: Timestamp,
    revived: Option<Instant>,
    /// How it last exited, which says more than whatever state a crash loop is caught in.
    last_words: Option<String>,
    /// What it wrote before it last exited. That container may be removed before anyone asks.
    last_output: Option<String>,
    denied: Streak,
    in_the_way: Streak,
}

impl Target {
    /// From the manifest that is on disk now.
    pub fn live(component: Component, pod: Pod) -> Result<Self> {
        Ok(Self {
            manifest: read_manifest(component)?.0,
            pod,
            excused_until: Timestamp::UNIX_EPOCH,
            revived: None,
            last_words: None,
            last_output: None,
            denied: Streak::default(),
            in_the_way: Streak::default(),
        })
    }

    pub fn component(&self) -> Component {
        self.manifest.component
    }

    pub fn excuse(&mut self) {
        self.excused_until = Timestamp::now();
    }

    /// Ends an API server that can serve nobody and only holds up this component's restart.
    pub async fn hasten(&mut self, node: &ControlPlane) {
        if matches!(self.pod, Pod::Any) || self.component() > Component::ApiServer {
            return;
        }
        let Ok(Some(server)) = node.running(Component::ApiServer).await else {
            self.in_the_way = Streak::default();
            return;
        };
        let (is_in_the_way, patience) = if self.component() == Component::ApiServer {
            (!self.pod.is_fresh(&server) && !http::accepts_connections(&node.api_server()).await, REQUESTS_FINISH)
        } else {
            let etcd = node.runtime.containers(Component::Etcd).await;
            (etcd.is_ok_and(|all| all.iter().all(|etcd| etcd.has_exited() && !self.pod.is_fresh(etcd))), KUBELET_STUCK)
        };
        if self.in_the_way.lasts(is_in_the_way, patience) {
            self.in_the_way = Streak::default();
            if let Err(error) = node.runtime.kill(&server.id).await {
                tracing::warn!("{error:#}");
            }
        }
    }

    fn waiting(&self, why: &str) -> Look {
        match &self.last_words {
            Some(words) => Look::Waiting(format!("{why}; it last {words}")),
            None => Look::Waiting(why.into()),
        }
    }

    pub async fn look(&mut self, node: &ControlPlane) -> Look {
        let all = match node.runtime.containers(self.component()).await {
            Ok(all) => all,
            Err(error) => return self.waiting(&format!("cannot be seen: {error:#}")),
        };
        let ours: Vec<_> = all.iter().filter(|container| self.pod.has(container)).collect();
        let crash = ours.iter().find(|container| container.has_exited() && container.created() > self.excused_until);
        if let (Pod::New { .. }, Some(crash)) = (&self.pod, crash) {
            self.last_output = node.runtime.output(&crash.id).await;
            return Look::Failed(node.runtime.last_words(&crash.id).await);
        }
        match ours.first() {
            Some(newest) if newest.is_running() => self.examine(node, newest).await,
            Some(newest) if newest.has_exited() => {
                let words = node.runtime.last_words(&newest.id).await;
                self.last_output = node.runtime.output(&newest.id).await;
                self.revive(node, &ours).await;
                Look::Waiting(self.last_words.insert(words).clone())
            }
            Some(_) => self.waiting("is starting"),
            None => self.waiting("has not been started by the kubelet; see journalctl -u kubelet"),
        }
    }

    /// What it wrote before it last exited, or else so far.
    pub async fn output(&self, node: &ControlPlane) -> String {
        match (&self.last_output, node.running(self.component()).await) {
            (Some(output), _) => output.clone(),
            (None, Ok(Some(container))) => node.runtime.output(&container.id).await.unwrap_or_default(),
            (None, _) => String::new(),
        }
    }

    async fn examine(&mut self, node: &ControlPlane, container: &Container) -> Look {
        let command_line = node.runtime.pid(&container.id).await.ok().and_then(host::command_line);
        if !command_line.is_some_and(|command_line| self.manifest.started(&command_line)) {
            return self.waiting("does not run with the arguments in its manifest");
        }
        let failed = node.probe(&self.manifest, container).await.err();
        let hopeless = self.denied.lasts(failed.as_ref().is_some_and(|failed| failed.is_refusal), probe::REFUSAL_LASTS);
        match failed {
            None => Look::Healthy(container.id.clone()),
            Some(failed) if hopeless && matches!(self.pod, Pod::New { .. }) => {
                Look::Failed(format!("is not healthy: {}", failed.why))
            }
            Some(failed) => self.waiting(&format!("is not healthy: {}", failed.why)),
        }
    }

    /// A component that crashed while its API server or etcd was away can sit out a back-off of five minutes.
    /// The kubelet counts that from the dead containers, so without them it starts one at once.
    async fn revive(&mut self, node: &ControlPlane, containers: &[&Container]) {
        let may_be_unseen = containers.iter().any(|container| container.created() + KUBELET_NOTICES > Timestamp::now());
        if may_be_unseen || self.revived.is_some_and(|revived| revived.elapsed() < REVIVE_EVERY) {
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
