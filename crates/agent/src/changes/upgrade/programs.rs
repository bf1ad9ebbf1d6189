//! Plans the new kubelet, with kubeadm and kubectl beside it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use kubeturn_api::{Component, Difference, Guard, Outcome, Release, Task, Version};
use kubeturn_core::guards::Finding;
use kubeturn_core::upgrade::kubelet::expected_flags;
use kubeturn_core::yaml;

use super::kubeadm;
use crate::changes::{Inputs, NewKubelet, Plan, manifests};
use crate::host::kubelet::setup::{Setup, read_if_there};
use crate::host::kubelet::{running, service};
use crate::host::release::{self, Program};
use crate::host::{self, packages, preflight};
use crate::layout;
use crate::transaction::{Disk, FailedAttempt, FileChange, FileKind, ProgramChange, RealDisk};

/// Names the kubelet's version in a plan.
pub const KUBELET_FIELD: &str = "kubelet.version";

/// Of the process, whatever its file holds now.
pub async fn running_kubelet() -> Result<Version> {
    let pid = service::current().await?.pid.context("kubelet.service is not running")?;
    Program::Kubelet.version(Path::new(&format!("/proc/{pid}/exe"))).await
}

pub async fn plan(inputs: &Inputs<'_>, release: &Release, plan: &mut Plan) -> Result<(), FailedAttempt> {
    let present = running_kubelet().await?;
    if present >= release.version {
        return Ok(());
    }
    plan.differences.push(Difference::new(KUBELET_FIELD, &release.version.to_string(), &present.to_string()));
    let program = plan_kubelet(inputs, release, &Setup::read().await?.program(), plan).await?;
    for (tool, path) in [(Program::Kubeadm, running::kubeadm()), (Program::Kubectl, host::find_program("kubectl"))] {
        let Some(path) = path else { continue };
        if tool.version(&path).await.is_ok_and(|version| version >= release.version) {
            continue;
        }
        match obstacle(&path).await {
            Some(why) => plan.warnings.push(format!("{} is not upgraded, since {why}", path.display())),
            None => plan.programs.push(replacement(release, tool, path).await?),
        }
    }

    let flags_file =
        read_if_there(Path::new(layout::KUBELET_FLAGS))?.map(|text| expected_flags(&text, release.version));
    let mut new = NewKubelet { program, config: None, flags_file, goes_first: false };
    // A static pod's UID is a hash over the kubelet's own idea of a pod, which each minor version extends. So the new
    // kubelet would take etcd and the API server for strangers, and kill them with a second's notice.
    if let Some(node) = inputs.control_plane
        && present.series() != release.version.series()
        && !inputs.is_upgrade_check
    {
        new.goes_first = true;
        let restarts = plan.restarts();
        for component in node.components.iter().filter(|component| !restarts.contains(component)) {
            plan.files.push(manifests::pause(*component)?);
        }
    }
    // kubeadm also edits the Node, so it runs only once the order is sure to go ahead.
    if inputs.order.task == Task::Apply && !inputs.order.spare_pods {
        take_kubeadms_files(release, &mut new, plan).await?;
    }
    plan.new_kubelet = Some(new);
    Ok(())
}

/// Returns where the new program is now.
async fn plan_kubelet(
    inputs: &Inputs<'_>,
    release: &Release,
    path: &Path,
    plan: &mut Plan,
) -> Result<PathBuf, FailedAttempt> {
    let (installed, version) = (Program::Kubelet.version(path).await?, release.version);
    if installed == version {
        return Ok(path.into());
    }
    if installed > version {
        let why = format!("{} is {installed} already, which is past {version}", path.display());
        return Err(FailedAttempt::new(Outcome::HostUnfit, why));
    }
    let Some(why) = obstacle(path).await else {
        let change = replacement(release, Program::Kubelet, path.into()).await?;
        plan.programs.push(change.clone());
        return Ok(change.staged);
    };
    let problem = format!(
        "is not kubeturn's to replace: {why}. With the waiver, kubeturn upgrades the control plane and then waits until \
         you have installed {version} at {} on each node",
        path.display()
    );
    let finding = Finding { guard: Some(Guard::Packaged), field: "kubelet".into(), problem };
    if !finding.is_waived(&inputs.order.accept_risks) {
        return Err(FailedAttempt::new(Outcome::Refused, finding.to_string()));
    }
    if inputs.is_upgrade_check {
        return Ok(release::stage(release, Program::Kubelet).await?);
    }
    let why = format!(
        "install the kubelet and kubeadm {version} now, since {why}; kubeturn then drains the node and restarts it"
    );
    Err(FailedAttempt::new(Outcome::Deferred, why))
}

/// Why the file is someone else's to replace.
async fn obstacle(path: &Path) -> Option<String> {
    if let Some(manager) = packages::owner(path).await {
        return Some(format!("{manager} owns {}", path.display()));
    }
    let mut start = [0; 4];
    let is_binary = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"\x7fELF";
    (!is_binary).then(|| format!("{} is a script", path.display()))
}

async fn replacement(release: &Release, program: Program, path: PathBuf) -> Result<ProgramChange> {
    let staged = release::stage(release, program).await?;
    // For all three, each with its old copy.
    let room = 6 * staged.metadata()?.len();
    preflight::has_room(path.parent().context("a program has no folder")?, room)?;
    Ok(ProgramChange { digest: release::digest(&staged)?, staged, path, is_added: false, is_private: false })
}

async fn take_kubeadms_files(release: &Release, new: &mut NewKubelet, plan: &mut Plan) -> Result<()> {
    for (path, text) in kubeadm::node_files(release).await? {
        if path == Path::new(layout::KUBELET_CONFIG) {
            new.config = yaml::parse(&text)?.as_object().cloned();
        } else if path == Path::new(layout::KUBELET_FLAGS) {
            new.flags_file = Some(text);
        } else if let Some(old) = read_if_there(&path)? {
            ensure!(plan.files.iter().all(|file| file.path != path), "two changes would write {}", path.display());
            plan.files.push(FileChange::of(Component::Kubelet, FileKind::Kubelet, path, old, text)?);
        } else {
            // It takes the place of an annotation that kubeadm has just taken off the Node, so no undo may remove it.
            RealDisk
                .replace(&path, text.as_bytes(), 0o644)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}
