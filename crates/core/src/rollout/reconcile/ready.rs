//! What status says once the revision has got through every stage.

use crate::certificates::serving;
use crate::rollout::campaigns;
use crate::rollout::decision::{Flow, Progress};
use crate::rollout::ledger::Ledger;
use crate::rollout::reason::Reason;
use crate::rollout::snapshot::Snapshot;
use crate::rollout::stages::addons;

/// Ready, unless `workers` or an addon still wait for a node that is down or has failed alone, or a DNS cache hides
/// a setting.
pub fn progress(seen: &Snapshot, ledger: &Ledger, workers: Flow) -> Progress {
    if let Flow::Break(wait) = workers {
        return wait.progress;
    }
    if let Flow::Break(wait) = addons::await_nodes(seen, ledger) {
        return wait.progress;
    }
    if let Flow::Break(stall) = addons::stall_if_bypassed(seen, ledger) {
        return stall.progress;
    }
    if ledger.applied.is_half_step() {
        return Progress::working(Reason::Planning, format!("{} takes its second step", serving::FIELD));
    }
    if let Some((_, why)) = campaigns::upgraded_by_hand(seen, ledger) {
        return Progress::drifted(why);
    }
    Progress::ready(format!("every node runs revision {}", ledger.applied.id))
}
