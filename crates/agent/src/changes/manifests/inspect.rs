//! Compares the static pods with the spec, and finds the hand edits that an upgrade would drop.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use kubeturn_api::{Component, Difference, Findings};
use kubeturn_core::drift;
use kubeturn_core::manifest::Manifest;

use super::plan::plans;
use crate::changes::Inputs;
use crate::host::control_plane::ControlPlane;
use crate::host::{self, preflight};
use crate::layout;
use crate::transaction::FailedAttempt;

pub async fn inspect(node: &ControlPlane, inputs: &Inputs<'_>, findings: &mut Findings) -> Result<(), FailedAttempt> {
    for planned in plans(node, inputs.with_files, inputs.committed, &BTreeSet::from(Component::ALL)).await? {
        let plan = &planned.plan;
        findings.drift.extend(drift::in_manifest(plan));
        let section = inputs.order.settings.control_plane.get(&plan.before.component);
        if section.is_some() {
            findings.drift.extend(rival(node, &plan.before).await?);
        }
        let patches = section.map_or(&[][..], |section| &section.patches);
        findings.lost_at_upgrade.extend(drift::unowned_in_manifest(plan, &planned.found, patches));
    }
    Ok(())
}

/// A second manifest that the kubelet runs in place of this one.
async fn rival(node: &ControlPlane, manifest: &Manifest) -> Result<Option<Difference>> {
    let component = manifest.component;
    let Some(rival) = preflight::rival_manifest(Path::new(layout::MANIFESTS), component)? else { return Ok(None) };
    let Some(container) = node.running(component).await? else { return Ok(None) };
    let command_line = node.runtime.pid(&container.id).await.ok().and_then(host::command_line);
    let [own, rival] = [layout::manifest(component), rival].map(|path| format!("run from {}", path.display()));
    Ok(command_line
        .filter(|words| !manifest.started(words))
        .map(|_| Difference::new(component.section(), &own, &rival)))
}
