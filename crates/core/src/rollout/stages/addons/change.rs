//! The life of an addon's change: write, restart and verify, close. An undo takes the same steps with the old document.

use std::collections::BTreeSet;

use kubeturn_api::names;

use super::work::{self, Work};
use super::{Next, Stage, core_dns, fail, kube_proxy, objects, template};
use crate::addons::Addon;
use crate::addons::dns::Check;
use crate::addons::view::View;
use crate::document::published;
use crate::document::tree::{self, Tree};
use crate::list;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::{AddonChange, AddonStep, AddonUndo, UndoCause};
use crate::rollout::reason::Reason;
use crate::rollout::shared::reads;
use crate::rollout::snapshot::Read;

pub(super) fn begin(ctx: &mut Stage, addon: Addon, work: Work) {
    let (seen, policy, attempt) = (ctx.seen, ctx.policy, ctx.next_attempt());
    let view = &seen.addons[&addon];
    let asked = addon.asked(&ctx.ledger().rollout.revision.settings);
    let record = ctx.own().stage(addon);
    published::record(&mut record.owned, &work.before, &work.fields);
    if !work::directs_outside(&record.applied) {
        record.found_no_outside = record.rehearsal.as_ref().is_some_and(|passed| passed.no_outside);
    }
    let (checks, notes) = record.rehearsal.take().map(|passed| (passed.checks, passed.notes)).unwrap_or_default();
    record.change = Some(AddonChange {
        step: if work.is_needed() { AddonStep::Writing } else { AddonStep::Closing },
        asked,
        fields: work.fields,
        before: work.before,
        after: work.after,
        template: work.template,
        pace: objects::pace(addon, view),
        old_mark: view.template_mark(),
        mark: attempt,
        attempt,
        policy: policy.clone(),
        checks,
        notes,
        batch: BTreeSet::new(),
        has_synced: false,
        is_proven: false,
        failing_since: None,
        since: seen.now,
        undo: None,
    });
}

/// Moves the open change on by a step. Goes on if there is none, or no longer.
pub fn maintain(ctx: &mut Stage, to_restart: &[Addon]) -> Flow {
    let seen = ctx.seen;
    for addon in Addon::ALL {
        let Some(mut change) = ctx.ledger().addons.stages.get(&addon).and_then(|record| record.change.clone()) else {
            continue;
        };
        for read in [Read::Addon(addon), Read::Workers] {
            if let Flow::Break(wait) = reads::require(seen, &read) {
                return wait.progress.until(change.deadline()).wait();
            }
        }
        let Some(view) = seen.addons.get(&addon) else { continue };
        ctx.own().stage(addon).change = None;
        // What a new step needs to see is read in the next reconcile.
        let doing = match step(ctx, addon, view, &mut change, to_restart.contains(&addon)) {
            Next::Stay(doing) => doing,
            Next::Go(step) => enter(ctx, &mut change, step),
            Next::Failed(why) => {
                let step = take_failure(ctx, addon, &mut change, &why);
                enter(ctx, &mut change, step)
            }
            Next::Done => continue,
        };
        let progress = match &change.undo {
            Some(undo) => {
                Progress::working(Reason::RollingBack, format!("{addon}: {doing}. The cause was: {}", undo.message))
            }
            None => Progress::working(Reason::Applying, format!("{addon}: {doing}")),
        };
        let deadline = change.deadline();
        ctx.own().stage(addon).change = Some(change);
        return progress.until(deadline).wait();
    }
    GO_ON
}

fn step(ctx: &mut Stage, addon: Addon, view: &View, change: &mut AddonChange, must_restart: bool) -> Next {
    let live = match view.document(addon) {
        Ok(live) => live,
        Err(why) => return abandon(ctx, addon, view, change, why),
    };
    let overwritten = yield_to_others(addon, view, change, &live);
    if change.undo.is_none() && !overwritten.is_empty() {
        begin_undo(ctx, change, UndoCause::Overwritten, overwritten_message(addon, view, &overwritten));
        return Next::Go(AddonStep::Writing);
    }
    let is_between_nodes = addon == Addon::KubeProxy && change.step == AddonStep::Restarting && change.batch.is_empty();
    if change.undo.is_none() && is_between_nodes && spec_has_moved_on(ctx, addon, change) {
        begin_undo(ctx, change, UndoCause::SpecEdited, "the spec was edited".into());
        return Next::Go(AddonStep::Writing);
    }
    let mark = objects::template_mark(addon, change, must_restart);
    match (change.step, addon) {
        (AddonStep::Writing, _) => write(ctx, addon, view, change, &live, mark),
        (AddonStep::Closing, _) => close(ctx, addon, view, change),
        (_, Addon::KubeProxy) => kube_proxy::restart(ctx, view, change),
        (_, Addon::CoreDns) => core_dns::await_pods(ctx, view, change, mark),
    }
}

/// Someone has ruined or removed the addon's file, so there is nothing to undo. The workload still gets its pace back.
fn abandon(ctx: &mut Stage, addon: Addon, view: &View, change: &mut AddonChange, why: String) -> Next {
    if view.workload.is_null() {
        fail(ctx, addon, Reason::Overwritten, &why);
        return Next::Done;
    }
    if change.step == AddonStep::Closing {
        return close(ctx, addon, view, change);
    }
    begin_undo(ctx, change, UndoCause::Overwritten, why);
    Next::Go(AddonStep::Closing)
}

/// Names the fields that the change has written, and that have other values now. An undo will leave those as they are.
fn yield_to_others(addon: Addon, view: &View, change: &mut AddonChange, live: &Tree) -> Vec<String> {
    let [has_file, has_workload] = [&view.config_map, &view.workload].map(|object| match change.step {
        AddonStep::Writing => objects::has_written(change, object),
        AddonStep::Restarting | AddonStep::Probing => true,
        AddonStep::Closing => false,
    });
    let mut paths = objects::lacking(change, live);
    paths.retain(|path| if objects::is_in_file(addon, path) { has_file } else { has_workload });
    for path in &paths {
        tree::set(&mut change.before, path, tree::get(live, path).cloned());
    }
    let mut fields = work::named(addon, &paths);
    let (live, target) = (view.template(), change.target_template(view.template()));
    for edit in &mut change.template.edits {
        if has_workload && live.get(&edit.path) != target.get(&edit.path) {
            edit.before = live.get(&edit.path).clone();
            fields.push(template::name(addon, edit));
        }
    }
    fields
}

fn overwritten_message(addon: Addon, view: &View, fields: &[String]) -> String {
    format!(
        "{} has changed {} in kube-system/{addon}, and kubeturn does not write over another client. Stop that, then set \
         the annotation {}; or take it out of the spec",
        view.last_writer(),
        list(fields),
        names::RETRY
    )
}

fn spec_has_moved_on(ctx: &Stage, addon: Addon, change: &AddonChange) -> bool {
    let Some(config) = &ctx.seen.config else { return false };
    config.revision().is_ok_and(|revision| addon.asked(&revision.settings) != change.asked)
}

/// Returns the step's name, for status.
fn enter(ctx: &mut Stage, change: &mut AddonChange, step: AddonStep) -> String {
    if step == AddonStep::Closing {
        change.attempt = ctx.next_attempt();
    }
    change.step = step;
    change.since = ctx.seen.now;
    format!("{step:?}").to_lowercase()
}

fn begin_undo(ctx: &mut Stage, change: &mut AddonChange, cause: UndoCause, message: String) {
    change.undo = Some(AddonUndo { cause, message });
    change.checks.retain(|check| matches!(check, Check::Cluster(_)));
    change.batch.clear();
    change.attempt = ctx.next_attempt();
}

/// Begins the undo, or if that is what failed, notes it and goes on. Returns the next step.
fn take_failure(ctx: &mut Stage, addon: Addon, change: &mut AddonChange, why: &str) -> AddonStep {
    let why = why.trim_end_matches('.');
    let Some(undo) = &mut change.undo else {
        let message = format!("{why}. {}", work::blame(addon, &change.before, &change.after, &change.template.edits));
        begin_undo(ctx, change, UndoCause::ChangeFailed, message);
        return AddonStep::Writing;
    };
    if undo.cause != UndoCause::UndoFailed {
        undo.cause = UndoCause::UndoFailed;
        undo.message = format!("{}. After the undo, {why}", undo.message);
    }
    if change.batch.is_empty() {
        return AddonStep::Closing;
    }
    change.batch.clear();
    AddonStep::Restarting
}

/// The file first, so that a pod with the new label cannot have the old one. Before that, kube-proxy's template gets
/// a label of its own, so that a pod with the old label cannot have the new file.
fn write(ctx: &mut Stage, addon: Addon, view: &View, change: &AddonChange, live: &Tree, mark: Option<u64>) -> Next {
    let lacking = objects::lacking(change, live);
    let is_in_doubt = view.template_mark() == Some(change.mark_in_doubt());
    if lacking.is_empty() && objects::has_written(change, &view.workload) && !is_in_doubt {
        return Next::Go(AddonStep::Restarting);
    }
    // An undo has no deadline here, since giving up would leave the bad file in place.
    if change.undo.is_none() && ctx.seen.now >= change.deadline() {
        return Next::Failed(format!("its objects do not take the change; {} wrote them last", view.last_writer()));
    }
    if !lacking.iter().any(|path| objects::is_in_file(addon, path)) {
        objects::write_workload(ctx, addon, view, change, mark);
    } else if addon == Addon::KubeProxy && change.undo.is_none() && !is_in_doubt {
        objects::write_workload(ctx, addon, view, change, Some(change.mark_in_doubt()));
    } else {
        objects::write_file(ctx, addon, view, change);
    }
    Next::Stay("writing".into())
}

fn close(ctx: &mut Stage, addon: Addon, view: &View, change: &AddonChange) -> Next {
    let has_probes = kube_proxy::delete_probes(ctx, view, None);
    if objects::pace(addon, view) != change.pace && !objects::has_written(change, &view.workload) {
        objects::restore_pace(ctx, addon, view, change);
        return Next::Stay("finishing".into());
    }
    if (has_probes || !view.is_observed()) && ctx.seen.now < change.deadline() {
        return Next::Stay("finishing".into());
    }
    let record = ctx.own().stage(addon);
    let Some(AddonUndo { cause, message }) = &change.undo else {
        published::forget(&mut record.owned, &change.after, &change.fields);
        record.patched.clone_from(&change.template.owned);
        record.applied = change.asked.clone();
        record.is_due = false;
        record.notes.clone_from(&change.notes);
        return Next::Done;
    };
    match cause {
        UndoCause::SpecEdited | UndoCause::ChangeFailed => {
            published::forget(&mut record.owned, &change.before, &change.before);
        }
        // Nobody knows what it holds now.
        UndoCause::Overwritten | UndoCause::UndoFailed => {
            record.is_due = true;
            record.patched.retain(|field| !change.template.owned.contains(field));
            record.patched.extend_from_slice(&change.template.owned);
        }
    }
    match cause {
        UndoCause::SpecEdited => {}
        UndoCause::ChangeFailed => {
            fail(ctx, addon, Reason::RolledBack, &format!("{message}. It is back on its previous configuration."));
        }
        UndoCause::Overwritten => fail(ctx, addon, Reason::Overwritten, message),
        UndoCause::UndoFailed => fail(ctx, addon, Reason::UndoFailed, message),
    }
    Next::Done
}
