//! Moves from one phase to the next.

use kubeturn_api::{Approval, CampaignTask, Report, UpgradePhase, UpgradeTask, Version, one_line};

use super::{addons, phases};
use crate::list;
use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::campaigns::tasks;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::{Ledger, UpgradeRecord};
use crate::rollout::reason::Reason;
use crate::upgrade::FIELD;

/// It always ends the reconcile.
pub fn advance(ctx: &mut Ctx) -> Flow {
    let seen = ctx.seen;
    let Some(upgrade) = ctx.ledger().upgrade.clone() else { return GO_ON };
    match upgrade.phase {
        UpgradePhase::Check => save_etcd(ctx, &upgrade)?,
        UpgradePhase::Trial => {}
        UpgradePhase::Hold => {
            await_approval(ctx, &upgrade)?;
            // The hold may have lasted days.
            save_etcd(ctx, &upgrade)?;
        }
        UpgradePhase::Return => {
            await_mirror_pods(ctx, &upgrade, upgrade.from)?;
            return phases::end(ctx);
        }
        // kubeadm skips the addons in silence unless every mirror pod has the new image.
        UpgradePhase::ControlPlane => await_mirror_pods(ctx, &upgrade, upgrade.to.version)?,
        UpgradePhase::Addons => {
            run_task(ctx, &upgrade, UpgradeTask::Publish, "kubeadm upgrades its objects and the addons")?;
            addons::await_pods(ctx, &upgrade)?;
        }
        UpgradePhase::Kubelets => {
            // One may have joined since the phase began.
            if seen.all_nodes().any(|node| node.has_kubelet_before(upgrade.to.version)) {
                return phases::enter(ctx, UpgradePhase::Kubelets);
            }
            addons::await_pods(ctx, &upgrade)?;
        }
    }
    match phases::after(&upgrade) {
        Some(next) => phases::enter(ctx, next),
        None => phases::end(ctx),
    }
}

fn save_etcd(ctx: &mut Ctx, upgrade: &UpgradeRecord) -> Flow {
    if ctx.seen.has_stacked_etcd() { run_task(ctx, upgrade, UpgradeTask::Snapshot, "saving etcd") } else { GO_ON }
}

/// Goes on once the phase's task has succeeded.
fn run_task(ctx: &mut Ctx, upgrade: &UpgradeRecord, task: UpgradeTask, doing: &str) -> Flow {
    if upgrade.task_done.is_some() {
        return GO_ON;
    }
    let nodes: Vec<_> = ctx.seen.control_plane().collect();
    tasks::ask_one_of(ctx, &nodes, &CampaignTask::Upgrade(task), &Progress::working(Reason::Upgrading, doing))
}

pub fn take_task(ctx: &mut Ctx, node: &str, task: UpgradeTask, report: &Report) {
    let now = ctx.seen.now;
    let Some(upgrade) = ctx.upgrade() else { return };
    upgrade.task_done = Some(now);
    match task {
        UpgradeTask::Snapshot => upgrade.snapshot = Some(format!("{node}:{}", one_line(&report.message))),
        UpgradeTask::Publish => addons::put_settings_back(ctx),
    }
}

/// It names the pass, so that a value from an earlier wait approves nothing.
pub fn approval(ledger: &Ledger, upgrade: &UpgradeRecord) -> String {
    format!("{}/{}", ledger.rollout.revision.id, upgrade.pass)
}

fn await_approval(ctx: &Ctx, upgrade: &UpgradeRecord) -> Flow {
    let Some(config) = &ctx.seen.config else { return GO_ON };
    let (rollout, wanted) = (&config.spec.rollout, approval(ctx.ledger(), upgrade));
    if rollout.approval != Approval::Manual
        || config.approve.as_ref() == Some(&wanted)
        || rollout.approved_revision == wanted
    {
        return GO_ON;
    }
    let message = format!(
        "the control plane runs {} as {}, and next comes the point of no return. Run kubeturn approve or set \
         rollout.approvedRevision to {wanted}; or take {FIELD} back",
        upgrade.to.version,
        upgrade.from.series_name()
    );
    Progress::working(Reason::AwaitingApproval, message).wait()
}

/// Each node has verified its processes, and its mirror pods follow a little later.
fn await_mirror_pods(ctx: &Ctx, upgrade: &UpgradeRecord, version: Version) -> Flow {
    let seen = ctx.seen;
    let has_it = |found: &String| Version::read(found) == Some(version);
    let behind = seen.control_plane().filter(|node| node.versions.is_empty() || !node.versions.iter().all(has_it));
    let behind = list(behind.map(|node| &node.name));
    if behind.is_empty() {
        return GO_ON;
    }
    let last_change = ctx.ledger().nodes.values().filter_map(|record| record.last_change).fold(upgrade.pass, u64::max);
    let deadline = Ledger::time_of_attempt(last_change) + ctx.policy.report_timeout() + ctx.policy.node_timeout;
    if seen.now < deadline {
        let message = format!("waiting for the cluster to see {version} on {behind}");
        return Progress::working(Reason::Settling, message).until(deadline).wait();
    }
    let message = format!(
        "the static pods on {behind} should have {version} and do not, so their images were set by other means. Put those \
         manifests back, or set {FIELD} to the version that they run"
    );
    Progress::stalled(Reason::NodeUnhealthy, message).wait()
}
