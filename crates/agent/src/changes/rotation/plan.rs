//! Turns a stance into files and restarts.
//!
//! They are not rehearsed: no user's text is in them, and each phase leaves what worked before working.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use kubeturn_api::{Component, Difference, Order, Outcome, Stance, Subject, Task};
use kubeturn_core::manifest::Manifest;
use kubeturn_core::rotation::endpoint::with_port;
use kubeturn_core::rotation::published::SIGNING_FLAG;
use kubeturn_core::rotation::readers;
use kubeturn_core::{list, text, yaml};

use super::edits::Edits;
use super::{control_plane, endpoint, kubelet, material, tokens};
use crate::changes::certificates::leaves::served_at;
use crate::changes::certificates::renewal::restart_kubelet;
use crate::changes::manifests::rewrite;
use crate::changes::{Inputs, Plan};
use crate::host::control_plane::{ControlPlane, names_file, read_manifest};
use crate::host::http;
use crate::host::kubelet::setup::Setup;
use crate::pki::catalog::LEAVES;
use crate::pki::draft::{Draft, Edit, is_same_file};
use crate::pki::kubelet::KubeletFiles;
use crate::transaction::{FailedAttempt, FileChange, FileKind};

/// Refuses a rotation that could not begin on this node, before the rest of the revision is rolled out.
pub async fn check_what_is_asked(node: &ControlPlane, order: &Order, plan: &mut Plan) -> Result<(), FailedAttempt> {
    let asked = &order.settings.rotation;
    let is_open = |subject| order.task != Task::Undo && order.rotation.as_ref().is_none_or(|it| it.subject != subject);
    let refuse = |subject: Subject, error: anyhow::Error| {
        FailedAttempt::new(Outcome::Refused, format!("{}: {error:#}", subject.field()))
    };
    for (&subject, &version) in asked.versions.iter().filter(|(subject, _)| is_open(**subject)) {
        let trusted = material::trusted(node, subject).unwrap_or_default();
        if trusted.iter().all(|key| key.version < version) {
            material::check(node, subject).map_err(|error| refuse(subject, error))?;
        }
    }
    let Some(wanted) = asked.endpoint.as_ref().filter(|_| is_open(Subject::Endpoint)) else { return Ok(()) };
    let [wanted, stored] =
        [wanted, text(&order.kubeadm.stored["controlPlaneEndpoint"])].map(|it| with_port(it, node.endpoint.port()));
    if wanted != stored {
        let trial = material::check_flags(node, Subject::Endpoint)
            .and_then(|()| endpoint::rename(&mut Draft::default(), node, order, &wanted, None));
        trial.map_err(|error| refuse(Subject::Endpoint, error))?;
        if order.task == Task::Rehearse && !http::accepts_connections(&wanted).await {
            plan.warnings.push(format!("nothing answers at {wanted}, and the move waits until every host reaches it"));
        }
    }
    Ok(())
}

/// Everything in which the node's files differ from the stance. Only an order to apply asks the API for certificates.
async fn compare(edits: &mut Edits<'_>, node: Option<&ControlPlane>, files: &KubeletFiles) -> Result<()> {
    let subject = edits.subject;
    if subject == Subject::Endpoint {
        return endpoint::edit(edits, node, files).await;
    }
    if let Some(node) = node {
        control_plane::edit(edits, node)?;
    }
    if subject == Subject::ClusterCa {
        kubelet::edit(edits, files).await?;
    }
    edits.restarts_kubelet |= !tokens::stale_pods(edits.order, subject, edits.stance).await?.is_empty();
    Ok(())
}

/// The file that the controller manager's flag has yet to name.
fn new_signing_file(edits: &Edits, node: &ControlPlane) -> Result<Option<PathBuf>> {
    let (manager, _) = read_manifest(Component::ControllerManager)?;
    Ok(control_plane::signing_file(edits, node).filter(|file| !names_file(&manager, SIGNING_FLAG, file)))
}

/// For the roll call. `None` if the node has all that the stance asks for.
pub async fn lacks(node: &ControlPlane, order: &Order, subject: Subject, stance: &Stance) -> Result<Option<String>> {
    let mut edits = Edits::new(order, subject, stance, Draft::default());
    compare(&mut edits, Some(node), &KubeletFiles::of(&Setup::read().await?)).await?;
    let mut behind: Vec<_> = edits.own().iter().map(|edit| edit.path.display().to_string()).collect();
    behind.extend(new_signing_file(&edits, node)?.map(|_| format!("controllerManager.{SIGNING_FLAG}")));
    behind.extend(edits.restarts_kubelet.then(|| "the kubelet".into()));
    Ok((!behind.is_empty()).then(|| format!("the change of the {} has not reached {}", subject.noun(), list(behind))))
}

pub async fn take_stance(
    inputs: &Inputs<'_>,
    subject: Subject,
    stance: &Stance,
    plan: &mut Plan,
) -> Result<(), FailedAttempt> {
    let (order, node) = (inputs.order, inputs.control_plane);
    let kubelet = KubeletFiles::of(&Setup::read().await?);
    let mut edits = Edits::new(order, subject, stance, planned_so_far(plan, &kubelet)?);
    // The cause is mostly outside the node, and passes.
    let compared = compare(&mut edits, node, &kubelet).await;
    compared.map_err(|error| FailedAttempt::new(Outcome::Deferred, format!("{}: {error:#}", subject.field())))?;

    let own = edits.own();
    let signing_file = node.map(|node| new_signing_file(&edits, node)).transpose()?.flatten();
    let mut restarts = BTreeSet::new();
    for edit in &own {
        let mut file = describe(edit, node, subject, &kubelet)?;
        // Only the certificate beside the key comes or goes, which no process reads yet or any longer.
        let is_unread = material::key_in(&edit.old).trim_end() == material::key_in(&edit.new).trim_end();
        if edit.path.ends_with("ca.key") && is_unread && own.len() == 1 && signing_file.is_none() {
            file.kind = FileKind::Dormant;
        } else if file.component != Component::Kubelet {
            restarts.extend(readers(subject));
            restarts.extend((file.component > Component::ApiServer).then_some(file.component));
        }
        // Before the manifests, so that no component starts without it.
        plan.files.retain(|earlier| !is_same_file(&earlier.path, &file.path));
        plan.files.insert(0, file);
    }
    restarts.extend(signing_file.as_ref().map(|_| Component::ControllerManager));
    for component in restarts {
        let signing_file = signing_file.as_deref().filter(|_| component == Component::ControllerManager);
        restart(component, signing_file, order.attempt, plan)?;
    }
    if edits.restarts_kubelet {
        restart_kubelet(&kubelet.kubeconfig, subject.field(), plan).await?;
    }
    if !own.is_empty() || edits.restarts_kubelet {
        plan.differences.push(Difference::new(&format!("the {}'s phase {:?}", subject.noun(), stance.phase), "", ""));
    }
    Ok(())
}

/// The spec's names or an extended CA may change the same files.
fn planned_so_far(plan: &Plan, kubelet: &KubeletFiles) -> Result<Draft> {
    let (mut draft, holders) = (Draft::default(), kubelet.holders());
    for file in &plan.files {
        let is_shared = matches!(file.kind, FileKind::Certificate { .. }) || holders.contains(&file.path);
        if let Some(new) = file.new.as_ref().filter(|_| is_shared) {
            draft.set(&file.path, String::from_utf8_lossy(&new.0).into())?;
        }
    }
    Ok(draft)
}

fn describe(edit: &Edit, node: Option<&ControlPlane>, subject: Subject, kubelet: &KubeletFiles) -> Result<FileChange> {
    let unserved = FileKind::Certificate { served_at: None };
    let is_leaf = |path: PathBuf| path == edit.path || path.with_extension("key") == edit.path;
    let leaf = node.and_then(|node| Some((node, LEAVES.iter().find(|leaf| is_leaf(leaf.path(&node.pki)))?)));
    let is_kubelets = [&kubelet.rotated, &kubelet.serving.1].into_iter().any(|path| is_same_file(path, &edit.path));
    let (component, kind) = match (leaf, node) {
        (Some((node, leaf)), _) => {
            (leaf.reader, FileKind::Certificate { served_at: served_at(node, leaf, &edit.path)? })
        }
        _ if is_same_file(&kubelet.kubeconfig, &edit.path) => (Component::Kubelet, FileKind::Kubelet),
        (None, Some(_)) if !is_kubelets => {
            (readers(subject).first().copied().unwrap_or(Component::ApiServer), unserved)
        }
        _ => (Component::Kubelet, unserved),
    };
    // The kubelet cannot renew a certificate whose link has become a file.
    let path = if edit.path.is_symlink() { edit.path.canonicalize()? } else { edit.path.clone() };
    FileChange::of(component, kind, path, edit.old.clone(), edit.new.clone())
}

/// The revision may restart it anyway.
fn restart(component: Component, signing_file: Option<&Path>, attempt: u64, plan: &mut Plan) -> Result<()> {
    plan.reloads &= component != Component::ApiServer;
    let is_it = |file: &FileChange| file.kind == FileKind::Manifest && file.component == component;
    if !plan.files.iter().any(is_it) {
        plan.files.push(rewrite::restart(component, attempt)?);
    }
    let planned = plan.files.iter_mut().find(|file| is_it(file)).and_then(|file| file.new.as_mut());
    if let Some((content, file)) = planned.zip(signing_file) {
        let text = String::from_utf8_lossy(&content.0).into_owned();
        let mut manifest = Manifest::parse(component, &text).map_err(|why| anyhow!(why))?;
        manifest.set_flag(SIGNING_FLAG, &[format!("--{SIGNING_FLAG}={}", file.display())]);
        *content = yaml::rewrite(&text, &manifest.pod)?.into();
    }
    Ok(())
}
