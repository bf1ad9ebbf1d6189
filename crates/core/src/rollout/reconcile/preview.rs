//! For `kubeturn plan`: the rehearsals of a rollout and nothing else, on a copy of the ledger that is never stored.

use kubeturn_api::{Order, Plan, Task};

use super::{Reconcile, admission, reports};
use crate::rollout::campaigns::{self, engine};
use crate::rollout::cluster::Node;
use crate::rollout::context::Request;
use crate::rollout::decision::{Decision, Flow, GO_ON, Progress};
use crate::rollout::duties::drift;
use crate::rollout::ledger::{Ledger, ReadOnlyJob};
use crate::rollout::plan::plan;
use crate::rollout::reason::Reason;
use crate::rollout::retry::WILL_TRY_AGAIN;
use crate::rollout::shared::{first_few, orders};
use crate::rollout::snapshot::Snapshot;
use crate::rollout::stages::{addons, control_plane, workers};

/// The ledger with nothing in hand.
pub fn preview_ledger(stored: &Ledger) -> Ledger {
    let mut ledger = stored.clone();
    ledger.claim = None;
    ledger.read_only_jobs.clear();
    let in_hand = std::mem::take(&mut ledger.workers.claims);
    ledger.workers.due.extend(in_hand.into_keys());
    ledger.drift.routine = None;
    ledger.drift.extra.clear();
    for record in ledger.addons.stages.values_mut() {
        record.change = None;
    }
    // No revision has this name, so the first reconcile begins a rollout.
    ledger.rollout.revision.id.clear();
    ledger
}

/// Ready once every rehearsal has passed. The effects start rehearsals and inspections, and create or delete canaries.
pub fn preview(seen: &Snapshot) -> Decision {
    let mut reconcile = Reconcile::new(seen, campaigns::ALL);
    reconcile.draft.policy.wants_plan = true;
    let Decision { effect, progress } = match rehearse_everything(&mut reconcile) {
        Flow::Break(decision) => decision,
        Flow::Continue(()) => Decision { effect: None, progress: Progress::ready("every rehearsal passed") },
    };
    addons::clean_up(&mut reconcile.context());
    reconcile.draft.effects.extend(effect);
    reconcile.conclude(Decision { effect: None, progress })
}

/// The plan of a preview that is Ready.
pub fn previewed(seen: &Snapshot) -> Plan {
    let mut plan = plan(seen, &seen.ledger);
    plan.notes.extend(drift::sampling_note(seen, &seen.ledger));
    plan
}

/// For `kubeturn inspect`: has the node compare itself with the applied revision. `None` without `kubeadm-config`.
pub fn inspection_order(seen: &Snapshot, node: &Node, attempt: u64) -> Option<Order> {
    let mut reconcile = Reconcile::new(seen, campaigns::ALL);
    if !node.is_control_plane {
        return Some(drift::worker_order(&reconcile.context(), node, attempt));
    }
    let job = ReadOnlyJob {
        attempt,
        task: Task::Inspect,
        uid: node.uid.clone(),
        overrides: node.matched(&seen.ledger.applied),
        since: seen.now,
        stamp: Some(String::new()),
        campaign_task: None,
        shares_rehearsal: false,
    };
    let mut order = orders::for_read_only_job(&reconcile.context::<()>(), &node.name, &job)?;
    engine::complete_order(&seen.ledger, campaigns::ALL, &mut order);
    Some(order)
}

fn rehearse_everything(reconcile: &mut Reconcile) -> Flow {
    let seen = reconcile.seen;
    begin_rollout(reconcile)?;
    drift::follow_extra_inspections(&mut reconcile.context());
    reports::take(reconcile);
    workers::maintain(&mut reconcile.context());
    let worker_rehearsals = workers::rehearse(&mut reconcile.context());
    let addon_rehearsals = addons::rehearse(&mut reconcile.context());
    stall_on_trouble(&reconcile.draft.ledger)?;
    let pending = control_plane::pending(seen, &reconcile.draft.ledger);
    control_plane::rehearse(&mut reconcile.context(), &pending)?;
    worker_rehearsals?;
    addon_rehearsals?;
    let inspected = first_few(reconcile.draft.ledger.drift.open_inspections().map(|open| &open.node));
    if inspected.is_empty() {
        GO_ON
    } else {
        Progress::working(Reason::Inspecting, format!("inspecting {inspected}")).wait()
    }
}

fn begin_rollout(reconcile: &mut Reconcile) -> Flow {
    let (seen, ledger) = (reconcile.seen, &mut reconcile.draft.ledger);
    let Some(config) = &seen.config else { return Progress::ready("there is no ClusterConfig").wait() };
    match admission::read_request(seen, ledger, reconcile.campaigns) {
        Request::Refused(progress) | Request::Unknown(progress) => return progress.wait(),
        Request::New(revision) if revision.id != ledger.rollout.revision.id => {
            ledger.begin_rollout(*revision, config, seen.own_node.clone());
            ledger.workers.rehearsed = false;
            drift::inspect_for_plan(&mut reconcile.context());
        }
        _ => {}
    }
    reconcile.draft.request = Request::Current;
    GO_ON
}

/// A person is waiting, so nothing is tried again.
fn stall_on_trouble(ledger: &Ledger) -> Flow {
    if let Some(failure) = &ledger.rollout.failure {
        return Progress::stalled(failure.reason.clone(), &failure.message).wait();
    }
    if let Some(failure) = ledger.addons.stages.values().find_map(|record| record.failure.as_ref()) {
        return Progress::stalled(failure.reason.clone(), &failure.message).wait();
    }
    match &ledger.rollout.delay {
        Some(delay) => Progress::stalled(delay.reason.clone(), delay.message.trim_end_matches(WILL_TRY_AGAIN)).wait(),
        None => GO_ON,
    }
}
