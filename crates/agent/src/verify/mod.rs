//! Verifies the control plane's processes after a change: not the files, and not the mirror pods.
//!
//! Components are looked at in the order in which they depend on each other, and a look ends at the first that is
//! not healthy. So a crash is blamed on a component only if what it needs was healthy when it started.

mod access;
mod clients;
mod departure;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use kubeturn_api::{Component, Order, Outcome, Task};
use kubeturn_core::manifest::Plan;
use kubeturn_core::order_log;
use kubeturn_core::redact::Redactor;
use tokio::time::{Instant, timeout_at};

use crate::host;
use crate::host::blame::blame;
use crate::host::bypass::Bypass;
use crate::host::control_plane::ControlPlane;
use crate::host::floating_address::FloatingAddress;
use crate::host::waiting::Waiting;
use crate::transaction::{Change, FailedAttempt, FileChange, FileKind};
use access::Access;
use target::{Look, Pod, Target};

const POLL: Duration = Duration::from_millis(250);
/// With nothing restarted, a process that is not there soon has another problem.
const UNCHANGED_PATIENCE: Duration = Duration::from_secs(20);
/// By then they have listed again whatever they watch.
const CLIENTS_RETURN: Duration = Duration::from_secs(10);

pub struct ControlPlaneVerifier {
    node: ControlPlane,
    order: Order,
    node_timeout: Duration,
    min_ready: Duration,
    /// Set by the first restart, and shared by all that follow.
    deadline: Option<Instant>,
    /// The components that have been restarted so far.
    restarted: Vec<Target>,
    /// The UID of each component's latest pod. The runtime forgets it soon after its manifest has gone.
    pods: BTreeMap<Component, String>,
    /// When each parked component was seen to have ended.
    exits: BTreeMap<Component, Instant>,
    /// The component at which the last look ended.
    suspect: Option<Component>,
    access: Access,
    floating_address: Option<FloatingAddress>,
    /// The plan has found that the node can have a bypass.
    pub wants_bypass: bool,
    /// The change may need CPU that the node has to spare now, so a stand-in must not take that.
    pub needs_spare_cpu: bool,
    bypass: Option<Bypass>,
    redactor: Redactor,
}

impl ControlPlaneVerifier {
    pub fn new(node: ControlPlane, order: &Order, redactor: Redactor) -> Self {
        Self {
            node,
            order: order.clone(),
            node_timeout: order.node_timeout.unsigned_abs(),
            min_ready: order.min_ready.unsigned_abs(),
            deadline: None,
            restarted: Vec::new(),
            pods: BTreeMap::new(),
            exits: BTreeMap::new(),
            suspect: None,
            access: Access::default(),
            floating_address: FloatingAddress::new(order),
            wants_bypass: false,
            needs_spare_cpu: false,
            bypass: None,
            redactor,
        }
    }

    pub fn node(&self) -> &ControlPlane {
        &self.node
    }

    /// Notes what works before the change. Only that is required of it. An error means that some checks are missing.
    pub async fn take_baseline(&mut self, order: &Order, pods: &[Plan], files: &[FileChange]) -> anyhow::Result<()> {
        if files.iter().any(|file| file.component <= Component::ApiServer) {
            self.access.take_baseline(&self.node, order, pods, files).await?;
        }
        Ok(())
    }

    /// Returns once the whole control plane has been healthy for `minReady`.
    pub async fn stays_healthy(&mut self, change: &Change) -> Result<(), FailedAttempt> {
        if change.has_effect() {
            let hold = if self.restarted.is_empty() { Duration::ZERO } else { self.min_ready };
            self.await_node(change, Component::Scheduler, hold).await?;
        }
        // A manifest that was right already proves nothing about its process.
        let mut targets = Vec::new();
        if change.order.task == Task::Apply {
            for component in change.order.settings.control_plane.keys() {
                if change.healthy_before.contains(component) && !change.components().contains(component) {
                    targets.push(Target::live(*component, Pod::Any)?);
                }
            }
        }
        let running = self.watch(&mut targets, Instant::now() + UNCHANGED_PATIENCE, Duration::ZERO).await;
        running.map_err(|why| {
            FailedAttempt::new(if change.has_effect() { Outcome::Interrupted } else { Outcome::Deferred }, why)
        })
    }

    /// For when a server that has stayed healthy beside its stand-in gets its clients back.
    pub async fn bears_clients(&mut self, change: &Change) -> Result<(), FailedAttempt> {
        // `minReady` may have used up the first deadline.
        self.deadline = None;
        self.await_node(change, Component::Scheduler, self.min_ready.min(CLIENTS_RETURN)).await
    }

    /// Waits for the restarted components, and for those up to `last` that were healthy before.
    async fn await_node(&mut self, change: &Change, last: Component, hold: Duration) -> Result<(), FailedAttempt> {
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + self.node_timeout);
        let mut targets = self.restarted.clone();
        for &component in change.healthy_before.iter().filter(|component| **component <= last) {
            if !change.components().contains(&component) {
                targets.push(Target::live(component, Pod::Any)?);
            }
        }
        targets.sort_by_key(Target::component);
        match self.watch(&mut targets, deadline, hold).await {
            Ok(()) => {
                targets.retain(|target| change.components().contains(&target.component()));
                self.restarted = targets;
                Ok(())
            }
            Err(why) => {
                let mut failure = blame(change, |changed| format!("{why}. {changed}")).await;
                if let Some(suspect) = targets.iter().find(|target| Some(target.component()) == self.suspect) {
                    failure.output = order_log::last_lines(&suspect.output(&self.node).await, &self.redactor);
                }
                Err(failure)
            }
        }
    }

    /// Returns once every target has been healthy, with the same process, for `hold`.
    async fn watch(&mut self, targets: &mut [Target], deadline: Instant, hold: Duration) -> Result<(), String> {
        let mut steady: Option<(Vec<String>, Instant)> = None;
        let mut waiting = Waiting::new(self.order.attempt);
        loop {
            match self.look(targets).await.map_err(|why| self.redactor.redact(&why))? {
                Ok(containers) => {
                    waiting.ends();
                    let since = match &steady {
                        Some((same, since)) if *same == containers => *since,
                        _ => Instant::now(),
                    };
                    steady = Some((containers, since));
                    if since.elapsed() >= hold {
                        return Ok(());
                    }
                    // The last look comes as the time is up, and no later.
                    let _ = timeout_at(since + hold, host::rest(POLL)).await;
                }
                Err(why) if Instant::now() >= deadline => {
                    return Err(format!("{}, and time ran out", self.redactor.redact(&why)));
                }
                Err(why) => {
                    steady = None;
                    waiting.goes_on(&self.redactor.redact(&why));
                    host::rest(POLL).await;
                }
            }
        }
    }

    /// The outer error is final. The inner one is what to wait for.
    async fn look(&mut self, targets: &mut [Target]) -> Result<Result<Vec<String>, String>, String> {
        for target in targets.iter_mut() {
            target.hasten(&self.node).await;
        }
        let mut containers = Vec::new();
        for index in 0..targets.len() {
            let component = targets[index].component();
            self.suspect = Some(component);
            let mut look = targets[index].look(&self.node).await;
            if component == Component::ApiServer && matches!(look, Look::Healthy(_)) {
                if let Some(address) = &mut self.floating_address
                    && let Err(error) = address.revive_keeper(&self.node).await
                {
                    tracing::warn!("{error:#}");
                }
                self.access.endpoint = self.node.api_server();
                match self.access.check().await {
                    Some(trouble) => look = trouble,
                    None => self.close_bypass().await,
                }
            }
            match look {
                Look::Healthy(container) => containers.push(container),
                Look::Failed(why) => return Err(format!("{component} {why}")),
                Look::Waiting(why) => {
                    if component <= Component::ApiServer {
                        targets[index + 1..].iter_mut().for_each(Target::excuse);
                    }
                    return Ok(Err(format!("{component} {why}")));
                }
            }
        }
        Ok(Ok(containers))
    }

    pub async fn note_pods(&mut self) {
        self.pods.extend(self.node.pod_uids().await.unwrap_or_default());
    }

    pub async fn await_exit(&mut self, component: Component) {
        departure::exit(&self.node, component).await;
        self.exits.insert(component, Instant::now());
    }

    pub async fn await_room(&mut self, component: Component) {
        departure::exit(&self.node, component).await;
        let exited = self.exits.remove(&component).unwrap_or_else(Instant::now);
        departure::room(self.pods.get(&component), exited).await;
    }

    pub async fn await_restart(
        &mut self,
        change: &Change,
        components: &BTreeSet<Component>,
        written: Timestamp,
    ) -> Result<(), FailedAttempt> {
        // A component that was down already must not take the other certificates back with it.
        let counts =
            |component: &&Component| change.order.task != Task::Renew || change.healthy_before.contains(component);
        for &component in components.iter().filter(counts) {
            // The same manifest makes a pod with the same UID.
            let differs = change
                .files
                .iter()
                .any(|file| file.component == component && file.kind == FileKind::Manifest && file.old != file.new);
            let old = if differs { change.old_pods.get(&component).cloned() } else { None };
            self.restarted.push(Target::live(component, Pod::New { old, written })?);
        }
        self.await_node(change, Component::ApiServer, Duration::ZERO).await
    }

    pub async fn confirm_restored(&mut self, change: &Change, restored: Timestamp) -> Result<(), String> {
        if !change.has_effect() {
            return Ok(());
        }
        self.access = Access::default();
        let mut targets = Vec::new();
        for &component in &change.healthy_before {
            let old = change.old_pods.get(&component).cloned();
            let is_restored =
                change.components().contains(&component) && !(change.etcd_is_one_way && component == Component::Etcd);
            let pod = if is_restored { Pod::Restored { old, restored } } else { Pod::Any };
            targets.push(Target::live(component, pod).map_err(|error| format!("{error:#}"))?);
        }
        self.watch(&mut targets, Instant::now() + self.node_timeout, self.min_ready).await
    }
}
