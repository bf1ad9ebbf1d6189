//! Tries a change on a throw-away copy of the node's control plane, made of the real binaries.
//!
//! This half runs on the host: it finds the images and starts the other half, [`inside`], in
//! empty namespaces under a memory cap.

mod adapt;
pub mod daemon;
mod image;
pub mod inside;
mod process;
mod root;
pub mod sandbox;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kubeturn_api::{AcceptedRisk, Component, Guard, Order, Outcome};
use kubeturn_core::guards::Finding;
use kubeturn_core::manifest::{Manifest, Plan};
use kubeturn_core::redact::Redactor;
use kubeturn_core::{diagnosis, fields, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::control_plane::{ControlPlane, read_manifest};
use crate::host::http::{self, Http};
use crate::transaction::{FailedAttempt, FileChange, FileKind};
use crate::{host, layout};
use image::Image;
pub use process::run_as;

/// An empty control plane needs about 500 MiB.
const LEAST_MEMORY: u64 = 600 << 20;
const MOST_MEMORY: u64 = 2 << 30;

/// All that the inside of a rehearsal is told.
#[derive(Serialize, Deserialize)]
struct Scenario {
    node: String,
    /// The node's main address.
    address: String,
    /// Its API server's.
    port: u16,
    /// All of them, so that the components can bind what they really could, and nothing else.
    addresses: Vec<String>,
    /// False where etcd is external.
    has_etcd: bool,
    /// In the order in which they start.
    participants: Vec<Participant>,
    accept_risks: Vec<AcceptedRisk>,
    redactor: Redactor,
    /// `None` if the API did not answer.
    kube_system_labels: Option<Value>,
}

impl Scenario {
    fn present(&self, component: Component) -> Option<Manifest> {
        let participant = self.participants.iter().find(|participant| participant.component == component)?;
        Some(Manifest { component, pod: participant.present.clone() })
    }

    fn waives_failure_of(&self, component: Component) -> bool {
        self.accept_risks.contains(&AcceptedRisk { guard: Guard::RehearsalFailed, field: component.section().into() })
    }
}

/// One component in a rehearsal.
#[derive(Serialize, Deserialize)]
struct Participant {
    component: Component,
    /// Its image's files, or why they cannot be had.
    image: Result<PathBuf, String>,
    /// The same for the changed pod, if that has another.
    new_image: Option<Result<PathBuf, String>>,
    present: Value,
    /// `None` for a component that is only there for the others.
    changed: Option<Value>,
    /// What the change does to the spec's files.
    files: Vec<FileChange>,
}

impl Participant {
    /// The files of the manifest's image.
    fn image_of(&self, manifest: &Manifest) -> &Result<PathBuf, String> {
        let present = Manifest { component: self.component, pod: self.present.clone() };
        self.new_image.as_ref().filter(|_| manifest.image() != present.image()).unwrap_or(&self.image)
    }

    /// The flags that get a new value.
    fn new_flags(&self) -> Vec<String> {
        let Some(changed) = &self.changed else { return Vec::new() };
        let [before, after] =
            [&self.present, changed].map(|pod| Manifest { component: self.component, pod: pod.clone() });
        after.flag_names().into_iter().filter(|name| before.values(name) != after.values(name)).collect()
    }

    /// The fields and files that change, for a message.
    fn changes(&self) -> Vec<String> {
        let Some(changed) = &self.changed else { return Vec::new() };
        let [before, after] =
            [&self.present, changed].map(|pod| Manifest { component: self.component, pod: pod.clone() });
        let files = self.files.iter().map(|file| file.path.display().to_string());
        fields::changed(&before, &after).into_iter().chain(files).collect()
    }
}

/// Has the real API server validate each pod.
pub async fn check_pods(node: &ControlPlane, order: &Order, plans: &[Plan]) -> Result<(), FailedAttempt> {
    let judge = |component, guard, problem| verdict(component, guard, problem, &order.accept_risks);
    for plan in plans {
        match pod_objection(node, plan).await {
            Ok(None) => {}
            Ok(Some(why)) => judge(plan.after.component, Guard::RehearsalFailed, format!("is not a valid pod: {why}"))?,
            Err(error) => {
                judge(plan.after.component, Guard::RehearsalInconclusive, format!("cannot be validated: {error:#}"))?;
            }
        }
    }
    Ok(())
}

/// Returns its warnings.
pub async fn rehearse(
    node: &ControlPlane,
    order: &Order,
    plans: &[Plan],
    files: &[FileChange],
    redactor: &Redactor,
) -> Result<Vec<String>, FailedAttempt> {
    let judge = |component, guard, problem| verdict(component, guard, problem, &order.accept_risks);
    if plans.is_empty() {
        return Ok(Vec::new());
    }
    Box::pin(perform(node, order, plans, files, redactor)).await.unwrap_or_else(|error| {
        let why = format!("cannot be rehearsed: {error:#}");
        plans.iter().try_for_each(|plan| judge(plan.after.component, Guard::RehearsalInconclusive, why.clone()))?;
        Ok(Vec::new())
    })
}

/// `problem` completes a sentence about the component. `Ok` if the user has waived it.
pub fn verdict(
    component: Component,
    guard: Guard,
    problem: String,
    risks: &[AcceptedRisk],
) -> Result<(), FailedAttempt> {
    verdict_on(component.section(), guard, problem, risks)
}

/// The same for any field.
pub fn verdict_on(field: &str, guard: Guard, problem: String, risks: &[AcceptedRisk]) -> Result<(), FailedAttempt> {
    let finding = Finding { guard: Some(guard), field: field.into(), problem };
    if finding.is_waived(risks) {
        tracing::warn!("waived: {} {}", finding.field, finding.problem);
        return Ok(());
    }
    if guard != Guard::RehearsalFailed {
        return Err(FailedAttempt::new(Outcome::RehearsalInconclusive, finding.to_string()));
    }
    // The real component would fail in the same way, so a waiver is no advice to give.
    let message = if diagnosis::unknown_flag(&finding.problem).is_some() {
        format!("{} {}.", finding.field, finding.problem)
    } else if diagnosis::lacks_a_file(&finding.problem) {
        format!("{} {}. Put what is missing on the node, or correct the path.", finding.field, finding.problem)
    } else {
        finding.to_string()
    };
    Err(FailedAttempt::new(Outcome::RehearsalFailed, message))
}

/// The kubelet stops a pod whose manifest is invalid and ignores a misspelt field. A dry run shows both.
async fn pod_objection(node: &ControlPlane, plan: &Plan) -> Result<Option<String>> {
    let admin = http::kubeconfig(layout::ADMIN_KUBECONFIG).await?;
    let servers = [Http::direct(admin.clone(), &node.endpoint.to_string())?, Http::new(admin)?];
    let objection = async |manifest: &Manifest| {
        let path = "/api/v1/namespaces/kube-system/pods?dryRun=All&fieldValidation=Strict";
        let answer = match servers[0].post(path, &manifest.pod).await {
            Ok(answer) if answer.status < 500 => answer,
            _ => servers[1].post(path, &manifest.pod).await?,
        };
        let message = text(&answer.json()["message"]).to_owned();
        if is_invalid(&message) {
            return Ok(Some(message));
        }
        ensure!(answer.is_ok() || comes_from_admission(answer.status, &message), "{}", answer.complaint());
        Ok(None)
    };
    match objection(&plan.after).await? {
        Some(why) if objection(&plan.before).await?.as_ref() != Some(&why) => Ok(Some(why)),
        _ => Ok(None),
    }
}

fn is_invalid(message: &str) -> bool {
    message.contains("cannot be handled as a Pod") || message.contains("\" is invalid: ")
}

/// Admission never sees a static pod, so neither its opinion nor a webhook that is down counts.
fn comes_from_admission(status: u16, message: &str) -> bool {
    matches!(status, 400 | 403 | 409 | 422) || message.contains("failed calling webhook")
}

async fn perform(
    node: &ControlPlane,
    order: &Order,
    plans: &[Plan],
    files: &[FileChange],
    redactor: &Redactor,
) -> Result<Result<Vec<String>, FailedAttempt>> {
    let cap = memory_cap()?;
    let (mut participants, mut images) = (Vec::new(), Vec::new());
    let has_etcd = node.components.contains(&Component::Etcd);
    for &component in &node.components {
        let plan = plans.iter().find(|plan| plan.after.component == component);
        // The proofs need every component, and without etcd there are none.
        if plan.is_some() || has_etcd {
            let (present, _) = read_manifest(component)?;
            let image = image::open(node, &present).await;
            let new_image = match plan.filter(|plan| plan.after.image() != present.image()) {
                Some(plan) => Some(image::open_new(node, &plan.after).await),
                None => None,
            };
            let path = |image: &Result<Image>| match image {
                Ok(image) => Ok(image.path.clone()),
                Err(error) => Err(format!("{error:#}")),
            };
            participants.push(Participant {
                component,
                image: path(&image),
                new_image: new_image.as_ref().map(path),
                present: present.pod,
                changed: plan.map(|plan| plan.after.pod.clone()),
                files: files
                    .iter()
                    .filter(|file| file.component == component && file.kind == FileKind::Delivered)
                    .cloned()
                    .collect(),
            });
            images.push((image, new_image));
        }
    }
    let scenario = Scenario {
        node: order.node.clone(),
        address: node.endpoint.ip().to_string(),
        port: node.endpoint.port(),
        addresses: host::addresses::own().await?,
        has_etcd,
        participants,
        accept_risks: order.accept_risks.clone(),
        redactor: redactor.clone(),
        kube_system_labels: kube_system_labels().await?,
    };

    sandbox::run("stage", cap, &scenario).await
}

async fn kube_system_labels() -> Result<Option<Value>> {
    let api = Http::new(http::kubeconfig(layout::ADMIN_KUBECONFIG).await?)?;
    let namespace = async { api.get("/api/v1/namespaces/kube-system", &[]).await?.granted() }.await;
    Ok(namespace.ok().map(|mut namespace| namespace["metadata"]["labels"].take()))
}

/// Half of what is free, so that a rehearsal cannot starve the node.
fn memory_cap() -> Result<u64> {
    let available = host::memory("MemAvailable")?;
    ensure!(available >= LEAST_MEMORY + (200 << 20), "only {} MiB of memory are free", available >> 20);
    Ok((available / 2).clamp(LEAST_MEMORY, MOST_MEMORY))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_webhook_that_is_down_does_not_make_a_rehearsal_inconclusive() {
        let down = r#"Internal error occurred: failed calling webhook "policy.example.com": failed to call webhook"#;
        assert!(super::comes_from_admission(500, down) && !super::is_invalid(down));
        assert!(!super::comes_from_admission(500, "etcdserver: request timed out"));
    }
}
