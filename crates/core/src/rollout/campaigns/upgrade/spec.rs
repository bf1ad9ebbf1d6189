//! Compares the spec's version with the cluster's: whether an upgrade may begin, and whether the one in hand is still
//! wanted.

use std::collections::BTreeSet;

use kubeturn_api::{Difference, Guard, Release, Task, UpgradePhase, Version};

use super::phases;
use crate::guards::Finding;
use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::decision::{Flow, GO_ON};
use crate::rollout::ledger::{ClaimStep, Ledger, UpgradeRecord};
use crate::rollout::shared::{first_few, upgrade};
use crate::rollout::snapshot::Snapshot;
use crate::text;
use crate::upgrade::{FIELD, OLDEST_TARGET};

/// By Kubernetes' version skew policy.
const KUBELETS_MAY_TRAIL: u32 = 3;

/// Those in the control plane's images.
fn running(seen: &Snapshot) -> BTreeSet<Version> {
    upgrade::versions(seen).into_iter().filter_map(|version| Version::read(version)).collect()
}

fn stored(seen: &Snapshot) -> Option<Version> {
    Version::read(text(&seen.kubeadm.as_ref().ok()?.config[FIELD]))
}

/// The version that an upgrade to `asked` would start from.
fn present(seen: &Snapshot, asked: Version) -> Option<Version> {
    match running(seen).last().copied() {
        // The images are there already, and kubeadm's objects may not be.
        Some(newest) if newest == asked => Some(stored(seen).map_or(asked, |stored| stored.min(asked))),
        newest => newest.or(stored(seen)),
    }
}

/// The upgrade that the release asks for, were none in hand.
pub fn waiting(seen: &Snapshot, to: &Release) -> Option<UpgradeRecord> {
    let from = present(seen, to.version).filter(|from| *from <= to.version)?;
    let only_kubelets = from == to.version;
    if only_kubelets && !seen.all_nodes().any(|node| node.has_kubelet_before(to.version)) {
        return None;
    }
    Some(UpgradeRecord {
        phase: if only_kubelets { UpgradePhase::Kubelets } else { UpgradePhase::Check },
        from,
        to: to.clone(),
        stored: stored(seen),
        pass: 0,
        reached: only_kubelets.then_some(from),
        task_done: None,
        snapshot: None,
    })
}

pub fn begin(ctx: &mut Ctx) -> Flow {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    let asked = ledger.rollout.revision.settings.release.as_ref().filter(|_| ledger.upgrade.is_none());
    let Some(record) = asked.and_then(|asked| waiting(seen, asked)) else { return GO_ON };
    upgrade::await_end(seen, ledger)?;
    let first = record.phase;
    *ctx.upgrade() = Some(record);
    phases::enter(ctx, first)
}

/// The version below which the control plane can no longer go. `None` before the point of no return. A node that is
/// in mid-change counts, until it has undone that.
pub fn floor(ledger: &Ledger) -> Option<Version> {
    let upgrade = ledger.upgrade.as_ref()?;
    let is_applying = upgrade.phase == UpgradePhase::ControlPlane
        && ledger.claim.as_ref().is_some_and(|claim| claim.task == Task::Apply && claim.step == ClaimStep::Applying);
    if is_applying || has_a_final_node(ledger) { Some(upgrade.to.version) } else { upgrade.reached }
}

fn has_a_final_node(ledger: &Ledger) -> bool {
    ledger.upgrade.as_ref().is_some_and(|upgrade| upgrade.phase >= UpgradePhase::ControlPlane)
        && ledger.nodes.values().any(|record| !record.is_due)
}

/// Also when someone has gone past it with kubeadm, since a way back would then take the cluster down a version.
pub fn note_point_of_no_return(ctx: &mut Ctx) {
    let (is_passed, now_stored) = (has_a_final_node(ctx.ledger()), stored(ctx.seen));
    let Some(upgrade) = ctx.upgrade() else { return };
    let to = upgrade.to.version;
    if is_passed {
        upgrade.reached = Some(to);
    }
    let Some(moved) = now_stored.filter(|stored| Some(*stored) != upgrade.stored && *stored > upgrade.from) else {
        return;
    };
    if moved == to && upgrade.phase < UpgradePhase::ControlPlane {
        upgrade.reached = Some(to);
        let _ = phases::enter(ctx, UpgradePhase::ControlPlane);
    } else if moved > to || (moved < to && upgrade.reached.is_none()) {
        // If the spec still asks for more, a new upgrade begins from there.
        let _ = phases::end(ctx);
    }
}

/// What an edit of the spec does to the upgrade in hand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    GoOn,
    Enter(UpgradePhase),
    /// The control plane goes on to another patch of its new version.
    Retarget(Version),
    End,
}

pub fn turn(ledger: &Ledger, upgrade: &UpgradeRecord) -> Turn {
    let asked = ledger.rollout.revision.settings.release.as_ref();
    let to = upgrade.to.version;
    if let Some(floor) = floor(ledger) {
        let asked = asked.map(|asked| asked.version);
        // A later patch may be the cure for a node that is stuck. If no node has taken it, it can be withdrawn.
        let goal = asked.filter(|asked| *asked >= floor && asked.series() == to.series()).unwrap_or(floor);
        return match upgrade.phase {
            // Kubelets may stay behind. API servers may not.
            UpgradePhase::Kubelets if asked != Some(to) => Turn::End,
            _ if goal == to => Turn::GoOn,
            _ => Turn::Retarget(goal),
        };
    }
    let is_wanted = asked.is_some_and(|asked| asked.version == to && asked.skips_trial == upgrade.to.skips_trial);
    match upgrade.phase {
        UpgradePhase::Return if is_wanted => Turn::Enter(UpgradePhase::Trial),
        UpgradePhase::Return => Turn::GoOn,
        _ if is_wanted => Turn::GoOn,
        phase if phase == UpgradePhase::Check || !upgrade.has_trial() => Turn::End,
        _ => Turn::Enter(UpgradePhase::Return),
    }
}

pub fn turn_if_asked(ctx: &mut Ctx) -> Flow {
    let ledger = ctx.ledger();
    let Some(turn) = ledger.upgrade.as_ref().map(|upgrade| turn(ledger, upgrade)) else { return GO_ON };
    let asked = ledger.rollout.revision.settings.release.clone();
    if let Some(upgrade) = ctx.upgrade() {
        if let Turn::Retarget(version) = turn {
            upgrade.to.version = version;
        }
        if let Some(asked) = asked.filter(|asked| asked.version == upgrade.to.version) {
            upgrade.to.base_url = asked.base_url;
        }
    }
    match turn {
        Turn::GoOn => GO_ON,
        Turn::Enter(phase) => phases::enter(ctx, phase),
        Turn::Retarget(_) => phases::enter(ctx, UpgradePhase::ControlPlane),
        Turn::End => phases::end(ctx),
    }
}

/// What only a node can tell is refused by the rehearsal.
pub fn refusal(seen: &Snapshot, release: &Release) -> Option<String> {
    let (ledger, asked) = (&seen.ledger, release.version);
    let from = match (&ledger.upgrade, floor(ledger)) {
        (None, _) => present(seen, asked)?,
        (Some(upgrade), _) if upgrade.to.version == asked => return None,
        (Some(upgrade), None) => upgrade.from,
        (Some(upgrade), Some(floor)) if upgrade.phase == UpgradePhase::Kubelets => floor,
        (Some(_), Some(floor)) => return while_past_return(floor, asked),
    };
    if asked < from {
        // Someone has upgraded by hand, and the rest of the spec must keep working.
        let was_reached = ledger.applied.settings.release.as_ref().is_some_and(|applied| applied.version == asked);
        let why = "Its data has been written by the later version, so it cannot go down";
        return (!was_reached)
            .then(|| format!("{FIELD} is {asked}, and the cluster runs {from}. {why}; set it to {from}"));
    }
    if asked > from
        && let Some(why) = wrong_step(seen, from, asked)
    {
        return Some(format!("{FIELD} is {asked}, {why}"));
    }
    let installer = seen.installer().filter(|_| waiting(seen, release).is_some())?;
    let problem = format!(
        "would upgrade a cluster of {installer}'s, which keeps its own record of the version. Have {installer} upgrade it"
    );
    let finding = Finding { guard: Some(Guard::Installer), field: FIELD.into(), problem };
    (!finding.is_waived(&seen.config.as_ref()?.spec.accept_risks)).then(|| finding.to_string())
}

fn while_past_return(to: Version, asked: Version) -> Option<String> {
    let why = if asked < to {
        "has passed its point of no return, so the cluster cannot go down"
    } else if asked.series() > to.series() {
        "has to finish first"
    } else {
        return None;
    };
    Some(format!("{FIELD} is {asked}, but the upgrade to {to} {why}; set it to {to}"))
}

fn wrong_step(seen: &Snapshot, from: Version, asked: Version) -> Option<String> {
    let next = Version::new(from.major, from.minor.saturating_add(1), 0);
    if asked.series() > next {
        let next = next.series_name();
        return Some(format!(
            "and the cluster runs {from}. An upgrade cannot skip a minor version; go to {next} first"
        ));
    }
    if asked < OLDEST_TARGET {
        let oldest = OLDEST_TARGET.series_name();
        return Some(format!("whose kubeadm cannot upgrade in phases. Go to {oldest}, or use kubeadm upgrade"));
    }
    let oldest = Version::new(asked.major, asked.minor.saturating_sub(KUBELETS_MAY_TRAIL), 0);
    let too_old = seen.all_nodes().filter(|node| Version::read(&node.kubelet_version).is_some_and(|own| own < oldest));
    let too_old = first_few(too_old.map(|node| format!("{} has {}", node.name, node.kubelet_version)));
    (!too_old.is_empty()).then(|| {
        let oldest = oldest.series_name();
        format!("and the version skew policy then allows no kubelet before {oldest}: {too_old}. Set it to {from} first")
    })
}

/// The drift and its message, if the cluster has gone past the spec's version.
pub fn upgraded_by_hand(seen: &Snapshot, ledger: &Ledger) -> Option<(Difference, String)> {
    let asked = ledger.rollout.revision.settings.release.as_ref().filter(|_| ledger.upgrade.is_none())?.version;
    let newest = running(seen).pop_last().filter(|newest| *newest > asked)?;
    let message = format!(
        "{FIELD} is {asked}, and the cluster has been upgraded to {newest}. That is never undone; set it to {newest}"
    );
    Some((Difference::new(FIELD, &asked.to_string(), &newest.to_string()).at("control plane"), message))
}
