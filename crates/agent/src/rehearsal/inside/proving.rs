//! The last step: with the whole control plane up, each of its jobs is tried. One that fails is tried again on the
//! present configuration, since what is broken already blocks nothing.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kubeturn_api::{Component, Guard, Outcome};
use kubeturn_core::fields;
use kubeturn_core::manifest::Manifest;
use kubeturn_core::proofs::Proof;

use super::Rehearsal;
use crate::host::http;
use crate::proofs::rehearsed::{self, Server, Setting};
use crate::rehearsal::adapt::for_sandbox;
use crate::rehearsal::process::{Overloaded, Process};
use crate::rehearsal::{Participant, verdict};
use crate::transaction::FailedAttempt;

impl Rehearsal<'_> {
    pub(super) async fn prove(&mut self) -> Result<(), FailedAttempt> {
        let scenario = self.scenario;
        let changed: Vec<_> =
            scenario.participants.iter().filter(|participant| participant.changed.is_some()).collect();
        // That waiver is for a component that cannot work without the network.
        let is_waived = |participant: &&Participant| scenario.waives_failure_of(participant.component);
        let is_up = |participant: &&Participant| self.process(participant.component).is_some();
        if !scenario.has_etcd || self.lacking.is_some() || changed.iter().any(is_waived) || !changed.iter().all(is_up) {
            return Ok(());
        }
        match self.first_harm().await {
            Ok(None) => Ok(()),
            Ok(Some((proof, why))) => {
                let blame =
                    fields::blame(&changed.iter().flat_map(|participant| participant.changes()).collect::<Vec<_>>());
                let complaint = proof.complaint(&scenario.redactor.redact(&why), &blame);
                Err(FailedAttempt::new(Outcome::RehearsalFailed, format!("in rehearsal, {complaint}")))
            }
            Err(error) => changed.iter().try_for_each(|participant| {
                let why = scenario.redactor.redact(&format!("cannot be rehearsed: {error:#}"));
                verdict(participant.component, Guard::RehearsalInconclusive, why, &scenario.accept_risks)
            }),
        }
    }

    pub(super) fn process(&self, component: Component) -> Option<&Process> {
        self.running.iter().find(|process| process.component() == component)
    }

    /// The first job that gets done before the change and not after it.
    async fn first_harm(&mut self) -> Result<Option<(Proof, String)>> {
        let scenario = self.scenario;
        let manager = scenario.present(Component::ControllerManager).context("there is no controller manager")?;
        let only_the_scheduler_changes =
            scenario.participants.iter().all(|it| it.changed.is_none() || it.component == Component::Scheduler);
        let can_be_tried = |proof: &Proof| match proof {
            // It takes no part in any other job.
            _ if only_the_scheduler_changes => *proof == Proof::Scheduling,
            // With an external CA, the cluster signs nothing.
            Proof::KubeletCertificates => manager.value("cluster-signing-key-file").is_none_or(|file| !file.is_empty()),
            // The node tries it on the real namespace before it commits.
            Proof::SystemPods => scenario.kube_system_labels.is_some(),
            _ => true,
        };
        let wanted = Proof::IN_REHEARSAL.into_iter().filter(|proof| !proof.is_waived(&scenario.accept_risks));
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
        for participant in
            scenario.participants.iter().filter(|participant| participant.component <= Component::ApiServer)
        {
            match self.support(participant).await {
                Ok(()) => {}
                Err(error) if error.is::<Overloaded>() => return Err(error),
                // The change is a repair, and nothing worked before it.
                Err(_) => return Ok(None),
            }
        }
        let broken = self.attempt(failed.keys().copied().collect(), &manager).await?;
        Ok(failed.into_iter().find(|(proof, _)| !broken.contains_key(proof)))
    }

    /// Starts what they need and is not running yet, as it is now. The proofs do the waiting.
    async fn attempt(&mut self, proofs: Vec<Proof>, manager: &Manifest) -> Result<BTreeMap<Proof, String>> {
        let scenario = self.scenario;
        for participant in &scenario.participants {
            let is_needed = proofs.iter().any(|proof| responsible_for(*proof) == participant.component);
            if is_needed && self.process(participant.component).is_none() {
                match self.start(participant, for_sandbox(scenario, participant, &participant.present), &[]) {
                    Ok(process) => self.running.push(process),
                    Err(error) => tracing::warn!("{} cannot take part: {error:#}", participant.component),
                }
            }
        }
        let server = self.process(Component::ApiServer).context("there is no API server")?;
        let proxy_client = server.file("proxy-client-cert-file").zip(server.file("proxy-client-key-file"));
        let server = Server {
            address: http::authority(&scenario.address, scenario.port),
            proxy_client: proxy_client.map(Into::into),
        };
        let setting = Setting {
            kube_system_labels: scenario.kube_system_labels.clone().unwrap_or_default(),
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
        let (lost, rest): (Vec<_>, _) =
            proofs.into_iter().partition(|p| responsible_for(*p) == Component::ControllerManager);
        let mut failed = rehearsed::attempt(&server, &setting, rest).await?;
        failed.extend(lost.into_iter().map(|proof| (proof, "the controller manager is not running".into())));
        Ok(failed)
    }

    /// What the component that has this job last complained of.
    fn clue(&self, proof: Proof) -> Option<String> {
        let component = responsible_for(proof);
        // The API server has said why in its answer.
        if component == Component::ApiServer || matches!(proof, Proof::Joining | Proof::CaBundle) {
            return None;
        }
        Some(format!("; {component} says: {}", self.process(component)?.last_complaint()?))
    }
}

/// The last component that a rehearsed job needs.
fn responsible_for(proof: Proof) -> Component {
    match proof {
        Proof::SystemPods | Proof::LargeObjects | Proof::Aggregation => Component::ApiServer,
        Proof::Scheduling => Component::Scheduler,
        _ => Component::ControllerManager,
    }
}
