//! Verifies the processes behind a change: not the files, and not the mirror pods.
//!
//! Components are looked at in the order in which they depend on each other, and a look ends at the first that is
//! not healthy. So a crash is blamed on a component only if what it needs was healthy when it started.

mod access;
mod blame;
mod departure;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use kubeturn_api::{Component, Order, Outcome, Report, Task};
use kubeturn_core::redact::Redactor;
use tokio::time::Instant;

use crate::certificates::{self, served};
use crate::host::node::Node;
use crate::kubelet::Watch;
use crate::prepare::{Prepared, redactor};
use crate::proofs::live::Duties;
use crate::transaction::{Change, FileChange, FileKind, Machine, Setback};
use crate::{encryption, host, stand_in};
use access::Access;
pub use blame::blame;
use target::{Look, Pod, Target};

pub const POLL: Duration = Duration::from_millis(250);
/// Ordinary requests finish in this time. Watches would hold an API server that stops for its whole grace period.
pub const REQUESTS_FINISH: Duration = Duration::from_secs(2);
/// With nothing restarted, a process that is not there soon has another problem.
const UNCHANGED_PATIENCE: Duration = Duration::from_secs(20);
/// The API server notices a new certificate at once, and rereads it every minute in case it did not.
const CERTIFICATE_RELOAD: Duration = Duration::from_secs(90);

pub struct Verifier {
    node: Node,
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
    access: Access,
    redactor: Redactor,
    pub kubelet: Watch,
    pub duties: Duties,
}

impl Verifier {
    pub fn new(node: Node, order: &Order, files: &[FileChange]) -> Self {
        let redactor = redactor(&node, order, files);
        let (node_timeout, min_ready) = (order.node_timeout.unsigned_abs(), order.min_ready.unsigned_abs());
        Self {
            node,
            node_timeout,
            min_ready,
            deadline: None,
            restarted: Vec::new(),
            pods: BTreeMap::new(),
            exits: BTreeMap::new(),
            access: Access::default(),
            redactor,
            kubelet: Watch::default(),
            duties: Duties::default(),
        }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Notes what works before the change. Only that is required of it. An error means that some checks are missing.
    pub async fn take_baseline(&mut self, order: &Order, prepared: &Prepared) -> anyhow::Result<()> {
        if prepared.files.iter().any(|file| file.component <= Component::ApiServer) {
            self.access.take_baseline(&self.node, order, prepared).await?;
        }
        Ok(())
    }

    async fn stays_healthy_and_proves(&mut self, change: &Change, duties: &mut Duties) -> Result<(), Setback> {
        let redactor = self.redactor.clone();
        if !self.node.has_stand_in {
            return tokio::try_join!(self.stays_healthy(change), duties.prove(change, &redactor)).map(drop);
        }
        // The stand-in has the old flags, so nothing that it serves proves the new ones.
        self.stays_healthy(change).await?;
        self.lower_stand_in().await?;
        let proven = duties.prove(change, &redactor).await;
        if proven.is_err()
            && let Err(setback) = self.raise_stand_in().await
        {
            tracing::warn!("the undo will have an outage: {}", setback.message);
        }
        proven
    }

    async fn stays_healthy(&mut self, change: &Change) -> Result<(), Setback> {
        self.kubelet.confirm(change).await?;
        if change.has_effect() {
            if let Err(why) = self.await_certificates(change).await {
                return Err(blame(change, |changed| format!("{why}. {changed}")).await);
            }
            let hold = if self.restarted.is_empty() { Duration::ZERO } else { self.min_ready };
            self.await_node(change, Component::Scheduler, hold).await?;
        }
        // A manifest that was right already proves nothing about its process.
        let named = change.order.settings.control_plane.keys().filter(|_| change.order.task == Task::Apply);
        let unchanged = named.filter(|c| change.healthy_before.contains(c) && !change.components().contains(c));
        let mut targets =
            unchanged.map(|component| Target::live(*component, Pod::Any)).collect::<Result<Vec<_>, _>>()?;
        let running = self.watch(&mut targets, Instant::now() + UNCHANGED_PATIENCE, Duration::ZERO).await;
        running.map_err(|why| {
            Setback::new(if change.has_effect() { Outcome::Interrupted } else { Outcome::Deferred }, why)
        })
    }

    /// Waits until each server presents the certificate that its file holds now.
    async fn await_certificates(&self, change: &Change) -> Result<(), String> {
        let deadline = Instant::now() + CERTIFICATE_RELOAD;
        for file in &change.files {
            let FileKind::Certificate { served_at: Some(authority) } = &file.kind else { continue };
            let authority =
                &if *authority == self.node.endpoint.to_string() { self.node.api_server() } else { authority.clone() };
            let is_up = change.healthy_before.contains(&file.component);
            while let (true, Err(error)) =
                (is_up, served::check(authority, &std::fs::read(&file.path).unwrap_or_default()).await)
            {
                if Instant::now() >= deadline {
                    return Err(format!("{} does not serve {}: {error:#}", file.component, file.path.display()));
                }
                host::rest(POLL).await;
            }
        }
        Ok(())
    }

    /// Waits for the restarted components, and for those up to `last` that were healthy before.
    async fn await_node(&mut self, change: &Change, last: Component, hold: Duration) -> Result<(), Setback> {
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
            Err(why) => Err(blame(change, |changed| format!("{why}. {changed}")).await),
        }
    }

    /// Returns once every target has been healthy, with the same process, for `hold`.
    async fn watch(&mut self, targets: &mut [Target], deadline: Instant, hold: Duration) -> Result<(), String> {
        let mut steady: Option<(Vec<String>, Instant)> = None;
        loop {
            match self.look(targets).await.map_err(|why| self.redactor.redact(&why))? {
                Ok(containers) => {
                    let (_, since) = steady.insert(
                        steady.clone().filter(|(old, _)| *old == containers).unwrap_or((containers, Instant::now())),
                    );
                    if since.elapsed() >= hold {
                        return Ok(());
                    }
                }
                Err(why) if Instant::now() >= deadline => {
                    return Err(format!("{}, and time ran out", self.redactor.redact(&why)));
                }
                Err(_) => steady = None,
            }
            host::rest(POLL).await;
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
            let mut look = targets[index].look(&self.node).await;
            if component == Component::ApiServer && matches!(look, Look::Healthy(_)) {
                look = self.access.check().await.unwrap_or(look);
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
}

impl Machine for Verifier {
    async fn raise_stand_in(&mut self) -> Result<(), Setback> {
        let raised = stand_in::raise(&self.node, self.node_timeout).await;
        raised.map_err(|error| {
            let why = self.redactor.redact(&format!("{error:#}"));
            Setback::new(
                Outcome::HostUnfit,
                format!("the stand-in for rollout.controlPlane.standIn does not serve: {why}"),
            )
        })?;
        self.node.has_stand_in = true;
        self.access.endpoint = self.node.api_server();
        Ok(())
    }

    async fn lower_stand_in(&mut self) -> anyhow::Result<()> {
        self.node.has_stand_in = false;
        stand_in::lower(&self.node).await
    }

    async fn note_pods(&mut self) {
        self.pods.extend(self.node.pod_uids().await.unwrap_or_default());
    }

    async fn await_exit(&mut self, component: Component) {
        departure::exit(&self.node, component).await;
        self.exits.insert(component, Instant::now());
    }

    async fn await_room(&mut self, component: Component) {
        departure::exit(&self.node, component).await;
        let exited = self.exits.remove(&component).unwrap_or_else(Instant::now);
        departure::room(self.pods.get(&component), exited).await;
    }

    async fn await_restart(
        &mut self,
        change: &Change,
        components: &BTreeSet<Component>,
        written: Timestamp,
    ) -> Result<(), Setback> {
        if components.contains(&Component::Kubelet) {
            return self.kubelet.await_restart(change, components, written).await;
        }
        // A component that was down already must not take the other certificates back with it.
        let counts =
            |component: &&Component| change.order.task != Task::Renew || change.healthy_before.contains(component);
        for &component in components.iter().filter(counts) {
            // The same manifest makes a pod with the same UID.
            let differs = change
                .files
                .iter()
                .any(|file| file.component == component && file.kind == FileKind::Manifest && file.old != file.new);
            let old = change.old_pods.get(&component).filter(|_| differs).cloned();
            self.restarted.push(Target::live(component, Pod::New { old, written })?);
        }
        self.await_node(change, Component::ApiServer, Duration::ZERO).await
    }

    async fn confirm(&mut self, change: &Change) -> Result<(), Setback> {
        let mut duties = std::mem::take(&mut self.duties);
        let confirmed = self.stays_healthy_and_proves(change, &mut duties).await;
        self.duties = duties;
        confirmed
    }

    async fn confirm_restored(&mut self, change: &Change, restored: Timestamp) -> Result<(), String> {
        self.kubelet.confirm_restored(change, restored).await?;
        if !change.has_effect() {
            return Ok(());
        }
        self.access = Access::default();
        let mut targets = Vec::new();
        for &component in &change.healthy_before {
            let old = change.old_pods.get(&component).cloned();
            let pod = if change.components().contains(&component) { Pod::Restored { old, restored } } else { Pod::Any };
            targets.push(Target::live(component, pod).map_err(|error| format!("{error:#}"))?);
        }
        self.watch(&mut targets, Instant::now() + self.node_timeout, self.min_ready).await?;
        self.await_certificates(change).await
    }

    async fn describe(&mut self, change: &Change, report: &mut Report) {
        self.kubelet.describe(change, report).await;
        self.duties.describe(report);
        report.etcd = self.node.etcd_cluster().await.map(|cluster| cluster.view);
        report.certificates = certificates::inventory(&self.node, &change.order);
        report.keys = encryption::report(&self.node, &change.order).await;
    }
}
