//! Decides which drift is put back, once every stage is at rest, and what status says of it.

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::names::RETRY;
use kubeturn_api::{Difference, DriftPolicy};

use super::report::DriftReport;
use super::{Duty, inspection, workers};
use crate::rollout::decision::{Flow, Progress, State};
use crate::rollout::ledger::{DriftRecord, Place};
use crate::rollout::reason::Reason;
use crate::rollout::retry;
use crate::rollout::shared::gate::Purpose;
use crate::rollout::shared::waits;

const DAY: SignedDuration = SignedDuration::from_hours(24);
/// Keeps the ledger small while something resets thousands of workers.
const MOST_COUNTED: usize = 500;

/// What is to become of the drift in one place.
enum Verdict<'a> {
    Report,
    /// After an upgrade or at the user's request, whatever the policy.
    RepairOnce,
    /// Under `Correct`. These are counted, so that kubeturn does not fight another tool for ever.
    Repair,
    GiveUp(&'a Difference),
}

/// Marks what is to be repaired, and returns what status says. `otherwise` is what the stages have to say.
pub fn answer(ctx: &mut Duty, otherwise: Progress) -> Progress {
    let seen = ctx.seen;
    forget_old_repairs(ctx.own(), seen.now);
    let report = DriftReport::gather(seen, ctx.ledger());
    let wait = waits::asked_for(seen, ctx.ledger(), Purpose::Repair);
    // An inspection that is out may yet show that kubeadm is at work.
    let may_begin =
        inspection::all_are_inspected(seen, ctx.ledger()) && (report.drift.is_empty() || wait.is_continue());
    let workers_are_inspected = may_begin && workers::all_are_inspected(seen, ctx.ledger());

    let (mut is_repairing, mut given_up) = (false, None);
    for (place, differences) in &report.drift {
        match judge(ctx, &report, place, differences) {
            Verdict::Report => {}
            Verdict::GiveUp(difference) => given_up = given_up.or(Some(difference)),
            verdict @ (Verdict::RepairOnce | Verdict::Repair) => {
                is_repairing = true;
                // A worker may wait long for its turn, and that is still one repair.
                let is_due = matches!(place, Place::Worker(name) if ctx.ledger().workers.due.contains(name));
                if !may_begin || is_due {
                    continue;
                }
                ctx.mark_due(place);
                if matches!(verdict, Verdict::Repair) {
                    count_repair(ctx.own(), differences, seen.now);
                }
            }
        }
    }
    let record = ctx.own();
    // A repair that is owed stays so for what could not be read.
    let has_seen_all = seen.failed_reads.is_empty();
    if may_begin && has_seen_all {
        record.upgrade = None;
        record.is_asked = false;
    }
    // Thousands of workers take a while, and the other places do not wait for them.
    if workers_are_inspected && has_seen_all {
        record.workers_asked = None;
    }

    if is_repairing && otherwise.state == State::Ready {
        return match wait {
            Flow::Break(wait) => wait.progress,
            Flow::Continue(()) => Progress::working(Reason::Correcting, format!("putting back {}", report.summary())),
        };
    }
    match given_up {
        Some(difference) if otherwise.state != State::Stalled => persists(difference),
        _ if otherwise.state != State::Ready => otherwise,
        _ => at_rest(ctx, &report, otherwise),
    }
}

fn judge<'a>(ctx: &Duty, report: &DriftReport, place: &Place, differences: &'a [Difference]) -> Verdict<'a> {
    let record = &ctx.ledger().drift;
    if record.is_asked || (record.workers_asked.is_some() && matches!(place, Place::Worker(_))) {
        return Verdict::RepairOnce;
    }
    // Whoever took a change back had a reason, so only a person puts it there again.
    if report.taken_back.contains_key(place) {
        return Verdict::Report;
    }
    if record.upgrade.is_some() {
        return Verdict::RepairOnce;
    }
    if ctx.seen.config.as_ref().is_none_or(|config| config.spec.drift.policy != DriftPolicy::Correct) {
        return Verdict::Report;
    }
    let is_spent = |difference: &&Difference| match record.repairs.get(&key(difference)) {
        Some(times) => retry::REPAIR.gives_up_after(times.len().try_into().unwrap_or(u32::MAX)),
        None => record.repairs.len() >= MOST_COUNTED,
    };
    differences.iter().find(is_spent).map_or(Verdict::Repair, Verdict::GiveUp)
}

fn key(difference: &Difference) -> String {
    format!("{} {}", difference.place, difference.field)
}

fn count_repair(record: &mut DriftRecord, differences: &[Difference], now: Timestamp) {
    for difference in differences {
        record.repairs.entry(key(difference)).or_default().push(now);
    }
}

fn forget_old_repairs(record: &mut DriftRecord, now: Timestamp) {
    record.repairs.retain(|_, times| {
        times.retain(|time| now < *time + DAY);
        !times.is_empty()
    });
}

fn persists(difference: &Difference) -> Progress {
    let message = format!(
        "{difference}. Something keeps changing it, so kubeturn has given up after {} repairs in a day. Stop that, then \
         set the annotation {RETRY}; or take it out of the spec",
        retry::MOST_REPAIRS
    );
    Progress::stalled(Reason::DriftPersists, message)
}

/// For when the stages are `ready` and nothing is being repaired.
fn at_rest(ctx: &Duty, report: &DriftReport, ready: Progress) -> Progress {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    if !report.taken_back.is_empty() {
        let message = format!(
            "an administrator ran kubeturn node restore --last on {}. The spec and kubeadm's ConfigMaps still have that \
             change: take it out of the spec, or set the annotation {RETRY} to make it again",
            report.taken_back_on()
        );
        return Progress::stalled(Reason::TakenBack, message);
    }
    if let Some(drifted) = report.message() {
        return Progress::drifted(format!(
            "{drifted}. To put it back, set the annotation {RETRY} or drift.policy: Correct"
        ));
    }
    if let Some(trouble) = inspection::trouble(seen, ledger) {
        return trouble;
    }
    let record = &ledger.drift;
    let is_repair_owed = record.upgrade.is_some() || record.is_asked || record.workers_asked.is_some();
    if is_repair_owed && !ledger.applied.is_empty() {
        return Progress::working(Reason::Inspecting, "checking what has to be put back on the nodes");
    }
    ready
}
