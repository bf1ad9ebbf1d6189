//! Compares the node with its revision, and with what kubeadm would write. Writes nothing.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeturn_api::{Difference, Findings, MOST_DIFFERENCES};
use kubeturn_core::comparison::{self, NodeSettings};
use kubeturn_core::document::tree::Tree;

use crate::changes::{self, Inputs};
use crate::host::control_plane::ControlPlane;
use crate::transaction::{FailedAttempt, Record};
use crate::work::{OrderWithFiles, Role};
use crate::{host, layout};

pub async fn inspect(
    role: Role,
    with_files: &OrderWithFiles,
    kubelet_config: &Tree,
    committed: &Record,
) -> Result<Findings, FailedAttempt> {
    let mut findings = Findings { is_new: committed.node_uid != with_files.order.node_uid, ..Findings::default() };
    if committed.is_taken_back {
        findings.is_taken_back = true;
        // The change may have only removed things, and then nothing that the spec names differs.
        findings.drift.push(Difference::new("the last change", "in effect", "taken back"));
    }
    let was_upgrading = is_upgrading();
    let compared = Box::pin(compare(role, with_files, kubelet_config, committed, &mut findings)).await;
    if was_upgrading || is_upgrading() {
        return Ok(Findings { is_upgrading: true, last_upgrade: last_upgrade(), ..Findings::default() });
    }
    compared?;
    findings.drift.truncate(MOST_DIFFERENCES);
    findings.lost_at_upgrade.truncate(MOST_DIFFERENCES);
    Ok(Findings { last_upgrade: last_upgrade(), ..findings })
}

async fn compare(
    role: Role,
    with_files: &OrderWithFiles,
    kubelet_config: &Tree,
    committed: &Record,
    findings: &mut Findings,
) -> Result<(), FailedAttempt> {
    let control_plane = ControlPlane::find_for(role, &with_files.order)?;
    let inputs = Inputs::new(with_files, committed, control_plane.as_ref());
    let mut kinds = changes::kinds();
    kinds.sort_by_key(|kind| kind.drift_rank());
    for kind in &kinds {
        kind.inspect(&inputs, kubelet_config, findings).await?;
    }
    Ok(())
}

/// What the node has, in a form that can be compared with another node's.
pub async fn settings(inputs: &Inputs<'_>) -> Result<NodeSettings, FailedAttempt> {
    let mut settings = NodeSettings::new();
    for kind in changes::kinds() {
        kind.list_settings(inputs, &mut settings).await?;
    }
    Ok(comparison::generalise(settings, &inputs.order.node, &host::addresses::own().await?))
}

fn is_upgrading() -> bool {
    host::processes("kubeadm").iter().any(|words| {
        let has = |wanted: &str| words.iter().any(|word| word == wanted);
        has("upgrade") && (has("apply") || has("node")) && !has("--dry-run")
    })
}

/// Every upgrade leaves backups, also one to the version that the node has already.
fn last_upgrade() -> Option<Time> {
    let entries = fs::read_dir(Path::new(layout::KUBERNETES).join("tmp")).ok()?.flatten();
    let backups = entries.filter(|entry| {
        ["kubeadm-backup-", "kubeadm-kubelet-config"]
            .iter()
            .any(|start| entry.file_name().display().to_string().starts_with(start))
    });
    let newest = backups.filter_map(|entry| entry.metadata().ok()?.modified().ok()).max()?;
    Timestamp::from_second(Timestamp::try_from(newest).ok()?.as_second()).ok().map(Time)
}
