//! Plans and rehearses the node as it would be at the end of an upgrade that the order's revision asks for.
//!
//! It stages the release's programs and images, and changes nothing else.

use kubeturn_api::{Component, Difference, Order, Task, UpgradeOrder, UpgradePhase};

use super::plan;
use crate::changes::{self, Inputs, upgrade};
use crate::host::control_plane::read_manifest;
use crate::transaction::FailedAttempt;

#[derive(Default)]
pub struct Checked {
    pub differences: Vec<Difference>,
    pub warnings: Vec<String>,
    pub inputs_hash: Option<String>,
}

pub async fn check(inputs: &Inputs<'_>) -> Result<Checked, FailedAttempt> {
    let Some(upgrade) = upgrade_to_check(inputs).await? else { return Ok(Checked::default()) };
    let order = Order { task: Task::Rehearse, upgrade: Some(upgrade), joining_kubelet: None, ..inputs.order.clone() };
    let with_files = inputs.with_files.for_order(order);
    let inputs = Inputs { is_upgrade_check: true, ..Inputs::new(&with_files, inputs.committed, inputs.control_plane) };
    let mut kinds = changes::kinds();
    let plan = plan::plan(&mut kinds, &inputs).await?;

    // Every kind has its turn, so that one answer names all that the new version rejects.
    let redactor = changes::redactor(&kinds, inputs.control_plane, inputs.order, &plan.files);
    let (mut warnings, mut failure) = (plan.warnings.clone(), None::<FailedAttempt>);
    for kind in &kinds {
        match (kind.rehearse(&inputs, &plan, &redactor, &mut warnings).await, &mut failure) {
            (Ok(()), _) => {}
            (Err(first), None) => failure = Some(first),
            (Err(next), Some(first)) => first.message = format!("{} And {}", first.message, next.message),
        }
    }
    if let Some(failure) = failure {
        let version = inputs.order.upgrade.as_ref().map(|upgrade| upgrade.to.version.to_string()).unwrap_or_default();
        return Err(FailedAttempt { message: format!("with {version}, {}", failure.message), ..failure });
    }
    let restarts_etcd = plan.restarts().contains(&Component::Etcd);
    let mut differences = plan.differences;
    // The rest is kubeadm's own business.
    differences.retain(|difference| {
        difference.field.rsplit('.').next() == Some("image") || difference.field == upgrade::KUBELET_FIELD
    });
    let etcd = Component::Etcd.section();
    if restarts_etcd && !differences.iter().any(|difference| difference.field.starts_with(etcd)) {
        differences.push(Difference::new(etcd, "the new kubeadm's pod", "its present pod"));
    }
    Ok(Checked { differences, warnings, inputs_hash: plan.inputs_hash })
}

/// `None` if the node has the version, or an upgrade to it has begun, whose phases are each rehearsed.
async fn upgrade_to_check(inputs: &Inputs<'_>) -> Result<Option<UpgradeOrder>, FailedAttempt> {
    let Some(to) = inputs.order.settings.release.clone() else { return Ok(None) };
    let in_hand = inputs.order.upgrade.as_ref();
    let has_begun = |upgrade: &UpgradeOrder| upgrade.to.version == to.version && upgrade.phase != UpgradePhase::Check;
    // Nothing may stand in the way back. Kubelets that trail the old version are rehearsed in their turn.
    let is_taken_back = |upgrade: &UpgradeOrder| upgrade.from == to.version;
    if in_hand.is_some_and(|upgrade| has_begun(upgrade) || is_taken_back(upgrade)) {
        return Ok(None);
    }
    let from = match (inputs.control_plane, in_hand) {
        (None, _) => to.version,
        (Some(_), Some(upgrade)) if upgrade.phase < UpgradePhase::ControlPlane => upgrade.from,
        (Some(_), _) => read_manifest(Component::ApiServer)?.0.version().unwrap_or(to.version),
    };
    let is_behind = from < to.version || (from == to.version && upgrade::running_kubelet().await? < to.version);
    Ok(is_behind.then_some(UpgradeOrder { phase: UpgradePhase::Kubelets, from, to }))
}
