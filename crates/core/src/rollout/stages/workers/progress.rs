//! What status says of the workers: what is happening to them, or what they wait for.

use jiff::SignedDuration;
use kubeturn_api::names::{HOST_BINARY, RELEASE_CLAIM};
use kubeturn_api::{Outcome, Task, UpgradePhase, one_line};

use super::states::{WorkerState, WorkerStates};
use super::{Stage, claim, outcome};
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::{Hold, Ledger, WorkerClaim, WorkerStep, WorkersRecord};
use crate::rollout::reason::Reason;
use crate::rollout::shared::gate::Purpose;
use crate::rollout::shared::maintenance::StepResult;
use crate::rollout::shared::{first_few, jobs, reads, waits};
use crate::rollout::snapshot::{Read, Snapshot};

/// After this, status shows what the worker says of itself.
const SLOW: SignedDuration = SignedDuration::from_secs(10);

/// For when some workers are `pending`. It always ends the reconcile.
pub(super) fn describe(ctx: &Stage, states: &WorkerStates, pending: &[&WorkerState], task: Task) -> Flow {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    let record = &ledger.workers;
    let down: Vec<_> = states.all.iter().filter(|worker| !worker.node.is_ready()).map(|w| &w.node.name).collect();
    if let Flow::Break(mut in_hand) = await_claims(seen, ledger) {
        if in_hand.progress.reason == Reason::Applying {
            let left = format!("{}; {} of {} workers left", in_hand.progress.message, pending.len(), states.all.len());
            in_hand.progress.message =
                if down.is_empty() { left } else { format!("{left}; not Ready: {}", first_few(&down)) };
        }
        return Flow::Break(in_hand);
    }
    stall_on_silence(seen, record)?;

    let has_failed = |worker: &WorkerState| record.holds.get(&worker.node.name).is_some_and(Hold::has_failed);
    if pending.iter().any(|worker| worker.node.is_ready() && !has_failed(worker)) {
        waits::asked_for(seen, ledger, Purpose::of_worker(task))?;
    }
    let budget = ctx.policy.max_unavailable.of(states.all.len());
    let is_budget_spent = down.len() >= budget && pending.iter().any(|worker| worker.node.is_ready());
    let worst = record.holds.iter().min_by_key(|(name, hold)| (!hold.has_failed(), outcome::is_abridged(name, hold)));
    if let Some((name, Hold { reason, message, until, .. })) = worst {
        match until {
            None => return Progress::stalled(reason.clone(), message).on(name).wait(),
            Some(until) if !is_budget_spent && !down.contains(&name) => {
                return Progress::working(reason.clone(), message).on(name).until(*until).wait();
            }
            Some(_) => {}
        }
    }
    let message = if is_budget_spent {
        let down = first_few(down);
        format!(
            "rollout.workers.maxUnavailable allows {budget}, and that is used up by workers that are not Ready: {down}"
        )
    } else {
        let behind = first_few(pending.iter().map(|worker| &worker.node.name));
        format!("not Ready, and to be changed on their return: {behind}")
    };
    Progress::working(Reason::NodeDown, message).wait()
}

/// For when every worker in hand is silent.
fn stall_on_silence(seen: &Snapshot, record: &WorkersRecord) -> Flow {
    let Some((name, WorkerClaim { attempt, .. })) = record.claims.first_key_value() else { return GO_ON };
    let (names, trouble) = (first_few(record.claims.keys()), jobs::trouble(seen, *attempt));
    let message = format!(
        "no report from {names}{trouble}. On such a host, run: {HOST_BINARY} node status. If it is gone for good, remove \
         its Node, or set the annotation {RELEASE_CLAIM}={attempt}"
    );
    Progress::stalled(Reason::NodeSilent, message).on(name).wait()
}

/// Goes on if no worker is in hand but silent ones.
pub fn await_claims(seen: &Snapshot, ledger: &Ledger) -> Flow {
    let record = &ledger.workers;
    let busy: Vec<_> = record.claims.iter().filter(|(_, claim)| !record.is_silent(claim, seen.now)).collect();
    let Some((name, oldest)) = busy.iter().min_by_key(|(_, claim)| claim.attempt) else { return GO_ON };
    reads::require(seen, &Read::Workers)?;
    let names = first_few(busy.iter().map(|(name, _)| name));
    let progress = if let Some(blocked) = busy.iter().find_map(|(name, claim)| blocked_drain(seen, record, name, claim))
    {
        blocked
    } else if busy.iter().all(|(_, claim)| claim.needs_pods()) {
        Progress::working(Reason::Draining, format!("{names}: draining"))
    } else {
        let (trouble, step) = (jobs::trouble(seen, oldest.attempt), slow_step(seen, name, oldest));
        let is_check =
            record.is_committed() && ledger.upgrade.as_ref().is_some_and(|it| it.phase == UpgradePhase::Check);
        let doing = if is_check { "checking the new" } else { "changing the" };
        Progress::working(Reason::Applying, format!("{names}: {doing} kubelet{trouble}{step}"))
    };
    let deadline =
        if oldest.has_order() { record.deadline(oldest) } else { oldest.since + record.policy.drain_timeout };
    progress.on(name).until(deadline).wait()
}

fn blocked_drain(seen: &Snapshot, record: &WorkersRecord, name: &str, claim: &WorkerClaim) -> Option<Progress> {
    let maintenance = claim::maintenance_of(seen, record, seen.any_node(name)?, claim);
    let result = match claim.step {
        WorkerStep::Checking => maintenance.check(),
        WorkerStep::Draining => maintenance.drain(),
        _ => return None,
    };
    match result {
        StepResult::Waiting(decision) if decision.progress.reason != Reason::Draining => Some(decision.progress),
        _ => None,
    }
}

/// What a worker that is taking long says of itself, such as a proof that it waits for or a disk that is full.
fn slow_step(seen: &Snapshot, name: &str, claim: &WorkerClaim) -> String {
    let Some(report) = seen.workers.report(name) else { return String::new() };
    let is_at_work = report.attempt == claim.attempt && report.outcome == Outcome::Working;
    if is_at_work && seen.now >= claim.since + SLOW {
        format!("; {name}: {}", one_line(&report.message))
    } else {
        String::new()
    }
}
