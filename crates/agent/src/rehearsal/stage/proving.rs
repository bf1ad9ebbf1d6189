//! The last act: with the whole control plane up, each of its jobs is tried. One that fails is tried again on the
//! present configuration, since what is broken already blocks nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kubeturn_api::{Component, Guard, Outcome};
use kubeturn_core::fields;
use kubeturn_core::manifest::Manifest;
use kubeturn_core::proofs::Proof;

use super::Stage;
use crate::host::http;
use crate::proofs::rehearsed::{self, Server, Setting};
use crate::rehearsal::casting::cast;
use crate::rehearsal::process::{Overloaded, Process};
use crate::rehearsal::{Player, verdict};
use crate::transaction::Setback;

impl Stage<'_> {
    pub(super) async fn prove(&mut self) -> Result<(), Setback> {
        let script = self.script;
        let changed: Vec<_> = script.players.iter().filter(|player| player.changed.is_some()).collect();
        // That waiver is for a component that cannot work without the network.
        let is_waived = |player: &&Player| script.waives_failure_of(player.component);
        let is_up = |player: &&Player| self.process(player.component).is_some();
        if !script.has_etcd || self.lacking.is_some() || changed.iter().any(is_waived) || !changed.iter().all(is_up) {
            return Ok(());
        }
        match self.first_harm().await {
            Ok(None) => Ok(()),
            Ok(Some((proof, why))) => {
                let blame = fields::blame(&changed.iter().flat_map(|player| player.changes()).collect::<Vec<_>>());
                let complaint = proof.complaint(&script.redactor.redact(&why), &blame);
                Err(Setback::new(Outcome::RehearsalFailed, format!("in rehearsal, {complaint}")))
            }
            Err(error) => changed.iter().try_for_each(|player| {
                let why = script.redactor.redact(&format!("cannot be rehearsed: {error:#}"));
                verdict(player.component, Guard::RehearsalInconclusive, why, &script.accept_risks)
            }),
        }
    }

    fn process(&self, component: Component) -> Option<&Process> {
        self.running.iter().find(|process| process.component() == component)
    }

    /// The first job that gets done before the change and not after it.
    async fn first_harm(&mut self) -> Result<Option<(Proof, String)>> {
        let script = self.script;
        let manager = script.present(Component::ControllerManager).context("there is no controller manager")?;
        let can_be_tried = |proof: &Proof| match proof {
            // With an external CA, the cluster signs nothing.
            Proof::KubeletCertificates => manager.value("cluster-signing-key-file").is_none_or(|file| !file.is_empty()),
            // The node tries it on the real namespace before it commits.
            Proof::SystemPods => script.kube_system_labels.is_some(),
            _ => true,
        };
        let wanted = Proof::IN_REHEARSAL.into_iter().filter(|proof| !proof.is_waived(&script.accept_risks));
        let wanted = wanted.filter(can_be_tried).collect();
        let mut failed = self.attempt(wanted, &manager).await?;
        if failed.is_empty() {
            return Ok(None);
        }
        for (proof, why) in &mut failed {
            *why += &self.clue(*proof).unwrap_or_default();
        }

        while let Some(process) = self.running.pop() {
            process.stop().await?;
        }
        for player in script.players.iter().filter(|player| player.component <= Component::ApiServer) {
            match self.support(player).await {
                Ok(()) => {}
                Err(error) if error.is::<Overloaded>() => return Err(error),
                // The change is a repair, and nothing worked before it.
                Err(_) => return Ok(None),
            }
        }
        let broken = self.attempt(failed.keys().copied().collect(), &manager).await?;
        Ok(failed.into_iter().find(|(proof, _)| !broken.contains_key(proof)))
    }

    /// Starts what is not running yet, as it is now. The proofs do the waiting.
    async fn attempt(&mut self, proofs: Vec<Proof>, manager: &Manifest) -> Result<BTreeMap<Proof, String>> {
        let script = self.script;
        for player in &script.players {
            if self.process(player.component).is_none() {
                match self.start(player, cast(script, player, &player.present), &[]) {
                    Ok(process) => self.running.push(process),
                    Err(error) => tracing::warn!("{} cannot take part: {error:#}", player.component),
                }
            }
        }
        let server = self.process(Component::ApiServer).context("there is no API server")?;
        let proxy_client = server.file("proxy-client-cert-file").zip(server.file("proxy-client-key-file"));
        let server = Server {
            address: http::authority(&script.address, script.port),
            proxy_client: proxy_client.map(Into::into),
        };
        let setting = Setting {
            kube_system_labels: script.kube_system_labels.clone().unwrap_or_default(),
            allocates_pod_ranges: manager.value("allocate-node-cidrs").is_some()
                && !manager.is_off("allocate-node-cidrs"),
        };
        let manager = self.running.iter_mut().find(|process| process.component() == Component::ControllerManager);
        if let Some(manager) = manager {
            tokio::select! {
                failed = rehearsed::attempt(&server, &setting, proofs.clone()) => return failed,
                () = manager.exit() => {}
            }
        }

        // Its jobs would only wait for their deadline, as they do where the CA's key has been taken away.
        let (lost, rest): (Vec<_>, _) = proofs.into_iter().partition(|p| worker(*p) == Component::ControllerManager);
        let mut failed = rehearsed::attempt(&server, &setting, rest).await?;
        failed.extend(lost.into_iter().map(|proof| (proof, "the controller manager is not running".into())));
        Ok(failed)
    }

    /// What the component that has this job last complained of.
    fn clue(&self, proof: Proof) -> Option<String> {
        let component = worker(proof);
        // The API server has said why in its answer.
        if component == Component::ApiServer || matches!(proof, Proof::Joining | Proof::CaBundle) {
            return None;
        }
        Some(format!("; {component} says: {}", self.process(component)?.last_complaint()?))
    }
}

/// The last component that a rehearsed job needs.
fn worker(proof: Proof) -> Component {
    match proof {
        Proof::SystemPods | Proof::LargeObjects | Proof::Aggregation => Component::ApiServer,
        Proof::Scheduling => Component::Scheduler,
        _ => Component::ControllerManager,
    }
}
