//! Compares the node with its revision, and with what kubeadm would write. Writes nothing.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kubeturn_api::{Component, Difference, Findings, MOST_DIFFERENCES};
use kubeturn_core::document::tree::Tree;
use kubeturn_core::drift;
use kubeturn_core::files::{self, Fingerprint};
use kubeturn_core::manifest::Manifest;

use crate::delivery::parcel::Parcel;
use crate::host::node::Node;
use crate::prepare::manifests;
use crate::transaction::{Disk, RealDisk, Record, Setback};
use crate::{certificates, encryption, host, kubelet, layout, preflight};

/// `stored` is what `kubelet-config` holds.
pub async fn inspect(parcel: &Parcel, stored: &Tree, committed: &Record) -> Result<Findings, Setback> {
    let mut findings = Findings { is_new: committed.node_uid != parcel.order.node_uid, ..Findings::default() };
    if committed.is_taken_back {
        findings.is_taken_back = true;
        // The change may have only removed things, and then nothing that the spec names differs.
        findings.drift.push(Difference::new("the last change", "in effect", "taken back"));
    }
    let was_upgrading = is_upgrading();
    let compared = Box::pin(compare(parcel, stored, committed, &mut findings)).await;
    if was_upgrading || is_upgrading() {
        return Ok(Findings { is_upgrading: true, last_upgrade: last_upgrade(), ..Findings::default() });
    }
    compared?;
    findings.drift.truncate(MOST_DIFFERENCES);
    findings.lost_at_upgrade.truncate(MOST_DIFFERENCES);
    Ok(Findings { last_upgrade: last_upgrade(), ..findings })
}

async fn compare(parcel: &Parcel, stored: &Tree, committed: &Record, findings: &mut Findings) -> Result<(), Setback> {
    let order = &parcel.order;
    if order.worker.is_none() {
        let node = Node::find(order)?;
        for planned in manifests::plans(&node, parcel, committed, &BTreeSet::from(Component::ALL)).await? {
            let plan = &planned.plan;
            findings.drift.extend(drift::in_manifest(plan));
            if order.settings.control_plane.contains_key(&plan.before.component) {
                findings.drift.extend(rival(&node, &plan.before).await?);
            }
            findings.lost_at_upgrade.extend(drift::unowned_in_manifest(plan, &planned.found));
        }
        findings.drift.extend(changed_files(&node, parcel)?);
        findings.drift.extend(encryption::drift(&node, order).await?);
        findings.drift.extend(certificates::drift(&node, order)?);
    }
    let (drift, unowned) = kubelet::inspect(order, stored).await?;
    findings.drift.extend(drift);
    findings.lost_at_upgrade.extend(unowned);
    Ok(())
}

/// A second manifest that the kubelet runs in place of this one.
async fn rival(node: &Node, manifest: &Manifest) -> Result<Option<Difference>> {
    let component = manifest.component;
    let Some(rival) = preflight::rival_manifest(Path::new(layout::MANIFESTS), component)? else { return Ok(None) };
    let Some(container) = node.running(component).await? else { return Ok(None) };
    let command_line = node.runtime.pid(&container.id).await.ok().and_then(host::command_line);
    let [own, rival] = [layout::manifest(component), rival].map(|path| format!("run from {}", path.display()));
    Ok(command_line
        .filter(|words| !manifest.started(words))
        .map(|_| Difference::new(component.section(), &own, &rival)))
}

fn changed_files(node: &Node, parcel: &Parcel) -> Result<Vec<Difference>> {
    let mut changed = Vec::new();
    for (&component, frozen) in &parcel.order.settings.files {
        for (name, file) in frozen {
            let content = RealDisk.read(&files::folder(component, &node.pki).join(name))?;
            let [expected, found] = match content {
                Some(content) if parcel.is_content(name, file, &content)? => continue,
                None => ["there".into(), "missing".into()],
                // A digest would let a reader test guesses.
                Some(_) if file.secret => ["as in its Secret".into(), "edited".into()],
                Some(content) => {
                    [&file.digest, &Fingerprint::of(&content).digest].map(|digest| format!("sha256:{digest:.12}"))
                }
            };
            changed.push(Difference::new(&format!("{}.files[{name}]", component.section()), &expected, &found));
        }
    }
    Ok(changed)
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
