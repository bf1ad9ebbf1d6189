//! Restarts and verifies a real node for the transaction.
//!
//! Each kind of change checks its own effect. Then the control plane, if the node has one, must stay healthy, while the
//! proofs show that the cluster still does its jobs.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kubeturn_api::{Component, Order, Report};
use kubeturn_core::redact::Redactor;

use crate::changes::{self, Kinds};
use crate::host::control_plane::ControlPlane;
use crate::proofs::live::LiveProofs;
use crate::transaction::{Change, FailedAttempt, FileChange, Machine};
use crate::verify::ControlPlaneVerifier;

pub struct NodeMachine {
    pub kinds: Kinds,
    /// `None` on a worker.
    pub verifier: Option<ControlPlaneVerifier>,
    pub proofs: LiveProofs,
    redactor: Redactor,
}

impl NodeMachine {
    pub fn new(kinds: Kinds, control_plane: Option<ControlPlane>, order: &Order, files: &[FileChange]) -> Self {
        let redactor = changes::redactor(&kinds, control_plane.as_ref(), order, files);
        let verifier = control_plane.map(|node| ControlPlaneVerifier::new(node, order, redactor.clone()));
        Self { kinds, verifier, proofs: LiveProofs::default(), redactor }
    }

    pub fn control_plane(&self) -> Option<&ControlPlane> {
        self.verifier.as_ref().map(ControlPlaneVerifier::node)
    }

    pub async fn take_baselines(&mut self, order: &Order, files: &[FileChange]) -> Result<(), FailedAttempt> {
        for kind in &mut self.kinds {
            kind.take_baseline(order, files).await?;
        }
        Ok(())
    }

    /// The stand-in has the old flags, so nothing that it serves proves the new ones. Nor has the real server shown yet
    /// that it can bear its clients.
    async fn confirm_with_stand_in(&mut self, change: &Change) -> Result<(), FailedAttempt> {
        stays_healthy(&self.kinds, self.verifier.as_mut(), change).await?;
        self.lower_stand_in().await?;
        let Some(verifier) = &mut self.verifier else { return Ok(()) };
        let mut serves = true;
        let bears_clients = async { verifier.bears_clients(change).await.inspect_err(|_| serves = false) };
        let confirmed = tokio::try_join!(bears_clients, self.proofs.prove(change, &self.redactor)).map(drop);
        // A copy of a server that crashes would only hold up the undo.
        if confirmed.is_err()
            && serves
            && let Err(failure) = self.raise_stand_in().await
        {
            tracing::warn!("the undo will have an outage: {}", failure.message);
        }
        confirmed
    }
}

async fn stays_healthy(
    kinds: &Kinds,
    verifier: Option<&mut ControlPlaneVerifier>,
    change: &Change,
) -> Result<(), FailedAttempt> {
    for kind in kinds.iter().rev() {
        kind.verify(verifier.as_deref().map(ControlPlaneVerifier::node), change).await?;
    }
    if let Some(verifier) = verifier {
        verifier.stays_healthy(change).await?;
    }
    Ok(())
}

impl Machine for NodeMachine {
    async fn raise_stand_in(&mut self) -> Result<(), FailedAttempt> {
        if let Some(verifier) = &mut self.verifier {
            verifier.raise_stand_in().await?;
        }
        Ok(())
    }

    async fn lower_stand_in(&mut self) -> anyhow::Result<()> {
        if let Some(verifier) = &mut self.verifier {
            verifier.lower_stand_in().await?;
        }
        Ok(())
    }

    async fn note_pods(&mut self) {
        if let Some(verifier) = &mut self.verifier {
            verifier.note_pods().await;
        }
    }

    async fn divert_clients(&mut self) {
        if let Some(verifier) = &mut self.verifier {
            verifier.divert_clients().await;
        }
    }

    async fn await_exit(&mut self, component: Component) {
        if let Some(verifier) = &mut self.verifier {
            verifier.await_exit(component).await;
        }
    }

    async fn await_room(&mut self, component: Component) {
        if let Some(verifier) = &mut self.verifier {
            verifier.await_room(component).await;
        }
    }

    async fn await_restart(
        &mut self,
        change: &Change,
        components: &BTreeSet<Component>,
        written: Timestamp,
    ) -> Result<(), FailedAttempt> {
        for kind in &mut self.kinds {
            kind.restart(change, components).await?;
        }
        // The kubelet restarts in a wave of its own.
        if !components.contains(&Component::Kubelet)
            && let Some(verifier) = &mut self.verifier
        {
            verifier.await_restart(change, components, written).await?;
        }
        Ok(())
    }

    async fn confirm(&mut self, change: &Change) -> Result<(), FailedAttempt> {
        if self.control_plane().is_some_and(|node| node.has_stand_in) {
            return self.confirm_with_stand_in(change).await;
        }
        let healthy = stays_healthy(&self.kinds, self.verifier.as_mut(), change);
        // Until it has reloaded, the server has its old file.
        if change.reloads_since.is_some() {
            healthy.await?;
            return self.proofs.prove(change, &self.redactor).await;
        }
        tokio::try_join!(healthy, self.proofs.prove(change, &self.redactor)).map(drop)
    }

    async fn confirm_restored(&mut self, change: &Change, restored: Timestamp) -> Result<(), String> {
        for kind in self.kinds.iter().rev() {
            kind.restart_restored(change).await?;
        }
        if let Some(verifier) = &mut self.verifier {
            verifier.confirm_restored(change, restored).await?;
        }
        for kind in self.kinds.iter().rev() {
            kind.verify_restored(self.control_plane(), change).await?;
        }
        Ok(())
    }

    async fn describe(&mut self, change: &Change, report: &mut Report) {
        if let Some(node) = self.control_plane() {
            report.etcd = node.etcd_cluster().await.map(|cluster| cluster.view);
        }
        for kind in &self.kinds {
            kind.report(self.control_plane(), &change.order, report).await;
        }
        self.proofs.describe(report);
    }
}
