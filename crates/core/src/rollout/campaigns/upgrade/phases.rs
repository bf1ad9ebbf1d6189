//! The phases of an upgrade, and how each begins.

use kubeturn_api::UpgradePhase::{self, Addons, Check, ControlPlane, Hold, Kubelets, Return, Trial};

use crate::rollout::campaigns::campaign::{Ctx, Phase, Reach, Undo};
use crate::rollout::campaigns::passes;
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, Progress};
use crate::rollout::ledger::{Place, UpgradeRecord};
use crate::rollout::reason::Reason;

/// Those of an upgrade that is not taken back.
pub fn of(upgrade: &UpgradeRecord) -> &'static [UpgradePhase] {
    if upgrade.from == upgrade.to.version {
        &[Kubelets]
    } else if upgrade.has_trial() {
        &[Check, Trial, Hold, ControlPlane, Addons, Kubelets]
    } else {
        &[Check, ControlPlane, Addons, Kubelets]
    }
}

pub fn after(upgrade: &UpgradeRecord) -> Option<UpgradePhase> {
    of(upgrade).iter().copied().find(|phase| *phase > upgrade.phase)
}

pub fn describe(phase: UpgradePhase) -> Phase {
    let (name, reaches): (_, &[Reach]) = match phase {
        Check => ("check every worker and save etcd", &[Reach::Workers]),
        Trial => ("run the new control plane as the old version", &[Reach::ControlPlane]),
        Hold => ("hold before the point of no return", &[]),
        Return => ("the way back to the old version", &[Reach::ControlPlane]),
        ControlPlane => ("upgrade the control plane", &[Reach::ControlPlane]),
        Addons => ("upgrade kubeadm's objects and the addons", &[]),
        Kubelets => ("upgrade the kubelets", &[Reach::ControlPlane, Reach::Workers]),
    };
    Phase { name, reaches, undo: if phase == Trial { Undo::By(take_trial_back) } else { Undo::Impossible } }
}

fn take_trial_back(ctx: &mut Ctx) {
    if let Some(upgrade) = ctx.upgrade() {
        upgrade.phase = Return;
    }
}

/// Such as `phase 4 of 6: upgrade the control plane`.
pub fn in_words(upgrade: &UpgradeRecord, phase: UpgradePhase) -> String {
    let (all, name) = (of(upgrade), describe(phase).name);
    match all.iter().position(|known| *known == phase) {
        Some(index) => format!("phase {} of {}: {name}", index + 1, all.len()),
        None => name.into(),
    }
}

/// Whether the phase has anything to do on the node.
pub fn reaches(upgrade: &UpgradeRecord, phase: UpgradePhase, node: &Node) -> bool {
    match phase {
        Check => !node.is_control_plane && node.has_kubelet_before(upgrade.to.version),
        Trial | Return | ControlPlane => node.is_control_plane,
        Hold | Addons => false,
        Kubelets => node.has_kubelet_before(upgrade.to.version),
    }
}

/// It always ends the reconcile.
pub fn enter(ctx: &mut Ctx, phase: UpgradePhase) -> Flow {
    let (seen, pass) = (ctx.seen, ctx.next_attempt());
    if let Some(upgrade) = ctx.upgrade() {
        (upgrade.phase, upgrade.pass, upgrade.task_done) = (phase, pass, None);
        let nodes: Vec<_> = seen.all_nodes().filter(|node| reaches(upgrade, phase, node)).collect();
        // No node changes in these, so the last roll call stands.
        if !matches!(phase, Hold | Addons) {
            passes::begin_pass_over(ctx, nodes.into_iter().map(place));
        }
    }
    Progress::working(Reason::Planning, "beginning the next phase").wait()
}

fn place(node: &Node) -> Place {
    if node.is_control_plane { Place::ControlPlane(node.name.clone()) } else { Place::Worker(node.name.clone()) }
}

/// It always ends the reconcile, since another upgrade may be waiting.
pub fn end(ctx: &mut Ctx) -> Flow {
    *ctx.upgrade() = None;
    passes::forget_phase(ctx);
    ctx.forget_rehearsals();
    Progress::working(Reason::Planning, "the upgrade has ended").wait()
}
