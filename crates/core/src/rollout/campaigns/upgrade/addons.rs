//! Follows the addons after kubeadm has upgraded them. Their own controllers replace the pods, a few at a time.

use jiff::SignedDuration;
use kubeturn_api::UpgradePhase;

use crate::addons::Addon;
use crate::addons::view::View;
use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::{Ledger, Place, UpgradeRecord};
use crate::rollout::reason::Reason;
use crate::rollout::shared::reads;
use crate::rollout::snapshot::Read;

/// To pull an image and start it.
const FOR_EACH_POD: SignedDuration = SignedDuration::from_secs(30);

/// kubeadm may have reset what the spec sets. Their stage does nothing where it has not.
pub fn put_settings_back(ctx: &mut Ctx) {
    for addon in Addon::ALL {
        if ctx.ledger().addons.stages.get(&addon).is_some_and(|record| !record.applied.is_null()) {
            ctx.mark_due(&Place::Addon(addon));
        }
    }
}

/// Goes on once every pod is new and ready.
pub fn await_pods(ctx: &Ctx, upgrade: &UpgradeRecord) -> Flow {
    let seen = ctx.seen;
    for addon in Addon::ALL {
        reads::require(seen, &Read::Addon(addon))?;
        let Some(view) = seen.addons.get(&addon).filter(|view| !view.workload.is_null()) else { continue };
        let (done, wanted) = count(addon, view);
        // A node that is down can hold up the DaemonSet. The last phase waits for that node, and then for this.
        let is_held_up = addon == Addon::KubeProxy
            && upgrade.phase == UpgradePhase::Addons
            && seen.all_nodes().any(|node| !node.is_ready());
        if (view.is_observed() && done >= wanted) || is_held_up {
            continue;
        }
        let message = format!("{addon}: {done} of {wanted} pods are new and ready");
        let began = upgrade.task_done.unwrap_or(Ledger::time_of_attempt(upgrade.pass));
        let deadline =
            began + ctx.policy.node_timeout + FOR_EACH_POD * i32::from(u16::try_from(wanted).unwrap_or(u16::MAX));
        if seen.now < deadline {
            return Progress::working(Reason::Upgrading, message).until(deadline).wait();
        }
        let message = format!("{message}; see kubectl -n kube-system get pods");
        return Progress::stalled(Reason::AddonUnhealthy, message).wait();
    }
    GO_ON
}

/// The pods that are new and ready, at least, and how many there should be.
fn count(addon: Addon, view: &View) -> (u64, u64) {
    let status = |field: &str| view.workload["status"][field].as_u64().unwrap_or(0);
    let (all, updated, available, wanted) = match addon {
        Addon::KubeProxy => {
            let wanted = status("desiredNumberScheduled");
            (wanted, status("updatedNumberScheduled"), status("numberAvailable"), wanted)
        }
        Addon::CoreDns => {
            let wanted = view.workload["spec"]["replicas"].as_u64().unwrap_or(0);
            (status("replicas"), status("updatedReplicas"), status("availableReplicas"), wanted)
        }
    };
    // Nothing replaces the pods of such a DaemonSet but a person.
    if view.workload["spec"]["updateStrategy"]["type"] == "OnDelete" {
        return (wanted, wanted);
    }
    (updated.saturating_sub(all.saturating_sub(available)), wanted)
}
