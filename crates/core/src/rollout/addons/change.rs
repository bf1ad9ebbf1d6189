//! The life of an addon's change: write, restart and verify, close. An undo takes the same steps with the old document.

use std::collections::BTreeSet;

use kubeturn_api::names;
use serde_json::{Value, json};

use super::record::Failure;
use super::{Change, Step, differences, differing, directs_outside, fields, named, overwritten};
use crate::addons::Addon;
use crate::addons::dns::Check;
use crate::addons::objects::{self, Kind};
use crate::addons::view::View;
use crate::document::published;
use crate::document::tree::{self, Path, Tree};
use crate::rollout::{Pass, Policy, Progress};

pub(super) enum Next {
    Stay(String),
    Go(Step),
    Failed(String),
}

/// The fields of a workload's spec that say how it rolls.
fn pace(addon: Addon, view: &View) -> Value {
    let spec = &view.workload["spec"];
    match addon {
        Addon::KubeProxy => json!({"updateStrategy": spec["updateStrategy"]}),
        Addon::CoreDns => json!({"strategy": spec["strategy"], "minReadySeconds": spec["minReadySeconds"]}),
    }
}

fn is_in_file(addon: Addon, path: &Path) -> bool {
    addon == Addon::KubeProxy || path[0] == "corefile"
}

impl Change {
    /// The fields that it changes and that `live` does not have. The others are free to move, as replicas may.
    fn lost(&self, live: &Tree) -> BTreeSet<Path> {
        &differing(live, self.target()) & &differing(&self.before, &self.after)
    }

    fn has_written(&self, object: &Value) -> bool {
        object["metadata"]["annotations"][names::PUBLISHED] == self.attempt.to_string().as_str()
    }

    /// The label that the pod template is to have.
    pub(super) fn template_mark(&self, addon: Addon) -> Option<u64> {
        let restarts = |key: &String| key != "replicas" && self.before.get(key) != self.after.get(key);
        match (&self.undo, addon) {
            (_, Addon::CoreDns) if !self.before.keys().chain(self.after.keys()).any(restarts) => self.old_mark,
            (None, _) => Some(self.mark),
            // Its pods that were never restarted are then up to date again.
            (Some(_), Addon::KubeProxy) => self.old_mark,
            // Any of its pods may have reloaded the file.
            (Some(_), Addon::CoreDns) => Some(self.attempt),
        }
    }
}

impl Pass<'_> {
    pub(super) fn begin_change(&mut self, addon: Addon, before: Tree, after: Tree, policy: &Policy) {
        let (Some(view), now) = (self.view(addon), self.seen.now) else { return };
        let settings = &self.ledger.rollout.revision.settings;
        let (asked, fields) = (addon.asked(settings), fields(addon, settings));
        let attempt = self.ledger.next_attempt(now);
        let has_work = !differing(&before, &after).is_empty() || self.must_restart(addon);
        let stage = self.stage(addon);
        published::record(&mut stage.owned, &before, &fields);
        if !directs_outside(&stage.applied) {
            stage.found_no_outside = stage.rehearsal.as_ref().is_some_and(|passed| passed.no_outside);
        }
        let (checks, notes) = stage.rehearsal.take().map(|passed| (passed.checks, passed.notes)).unwrap_or_default();
        stage.change = Some(Change {
            step: if has_work { Step::Writing } else { Step::Closing },
            asked,
            fields,
            before,
            after,
            pace: pace(addon, view),
            old_mark: view.template_mark(),
            mark: attempt,
            attempt,
            policy: policy.clone(),
            checks,
            notes,
            batch: [].into(),
            has_synced: false,
            is_proven: false,
            failing_since: None,
            since: now,
            undo: None,
        });
    }

    /// `None` if no change is open, or no longer.
    pub(in crate::rollout) fn drive_addons(&mut self) -> Option<Progress> {
        Addon::ALL.into_iter().find_map(|addon| {
            let mut change = self.ledger.addons.stages.get_mut(&addon)?.change.take()?;
            // What a new step needs to see is read on the next pass.
            let doing = match self.advance(addon, &mut change)? {
                Next::Stay(doing) => doing,
                Next::Go(step) => self.enter(&mut change, step),
                Next::Failed(why) => {
                    let step = self.give_up(addon, &mut change, &why);
                    self.enter(&mut change, step)
                }
            };
            let progress = match &change.undo {
                Some(cause) => {
                    Progress::working("RollingBack", format!("{addon}: {doing}. The cause was: {}", cause.message))
                }
                None => Progress::working("Applying", format!("{addon}: {doing}")),
            };
            let deadline = change.since + change.policy.node_timeout;
            self.stage(addon).change = Some(change);
            Some(progress.until(deadline))
        })
    }

    fn begin_undo(&mut self, change: &mut Change, reason: &str, message: String) {
        change.undo = Some(Failure { reason: reason.into(), message });
        change.checks.retain(|check| matches!(check, Check::Cluster(_)));
        change.batch.clear();
        change.attempt = self.ledger.next_attempt(self.seen.now);
    }

    /// Begins the undo, or if that is what failed, notes it and goes on. Returns the next step.
    fn give_up(&mut self, addon: Addon, change: &mut Change, why: &str) -> Step {
        let why = why.trim_end_matches('.');
        let Some(cause) = &mut change.undo else {
            let changed = crate::fields::blame(&differences(addon, &change.before, &change.after));
            self.begin_undo(change, "RolledBack", format!("{why}. {changed}"));
            return Step::Writing;
        };
        if cause.reason != "UndoFailed" {
            (cause.reason, cause.message) = ("UndoFailed".into(), format!("{}. After the undo, {why}", cause.message));
        }
        if std::mem::take(&mut change.batch).is_empty() { Step::Closing } else { Step::Restarting }
    }

    fn enter(&mut self, change: &mut Change, step: Step) -> String {
        if step == Step::Closing {
            change.attempt = self.ledger.next_attempt(self.seen.now);
        }
        (change.step, change.since) = (step, self.seen.now);
        format!("{step:?}").to_lowercase()
    }

    /// `None` once the change is over.
    fn advance(&mut self, addon: Addon, change: &mut Change) -> Option<Next> {
        let view = self.view(addon)?;
        let live = match view.document(addon) {
            Ok(live) => live,
            Err(why) => {
                self.fail_addon(addon, "Overwritten", &why);
                return None;
            }
        };
        let mut foreign = change.lost(&live);
        foreign.retain(|path| match change.step {
            Step::Writing => {
                change.has_written(if is_in_file(addon, path) { &view.config_map } else { &view.workload })
            }
            step => step != Step::Closing,
        });
        if !foreign.is_empty() {
            // Their values stay, and the rest is undone.
            for path in &foreign {
                tree::set(&mut change.before, path, tree::get(&live, path).cloned());
            }
            if change.undo.is_none() {
                self.begin_undo(change, "Overwritten", overwritten(addon, view, &named(addon, &foreign)));
                return Some(Next::Go(Step::Writing));
            }
        }
        let asked =
            || self.seen.config.as_ref().and_then(|config| Some(addon.asked(&config.revision().ok()?.settings)));
        let is_between_nodes = addon == Addon::KubeProxy && change.step == Step::Restarting && change.batch.is_empty();
        if is_between_nodes && change.undo.is_none() && asked().is_some_and(|asked| asked != change.asked) {
            self.begin_undo(change, "", "the spec was edited".into());
            return Some(Next::Go(Step::Writing));
        }
        Some(match (change.step, addon) {
            (Step::Writing, _) => self.write(addon, view, change, &live),
            (Step::Closing, _) => return self.close(addon, view, change),
            (_, Addon::KubeProxy) => self.restart_kube_proxy(view, change),
            (_, Addon::CoreDns) => self.await_core_dns(view, change),
        })
    }

    /// The file first, so that a pod with the new label cannot have the old one. Each object is written once.
    fn write(&mut self, addon: Addon, view: &View, change: &Change, live: &Tree) -> Next {
        let (target, mark) = (change.target(), change.template_mark(addon));
        let lost = change.lost(live);
        if lost.is_empty() && change.has_written(&view.workload) {
            return Next::Go(Step::Restarting);
        }
        // An undo has no deadline here, since giving up would leave the bad file in place.
        if change.undo.is_none() && self.seen.now >= change.since + change.policy.node_timeout {
            return Next::Failed(format!("its objects do not take the change; {} wrote them last", view.last_writer()));
        }
        if lost.iter().any(|path| is_in_file(addon, path)) {
            let data = json!({"data": {addon.file(): objects::file(addon, view, target)}});
            self.request(objects::patch(Kind::ConfigMap, &view.config_map, change.attempt, data));
        } else {
            let mut spec = match addon {
                Addon::KubeProxy => json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}),
                Addon::CoreDns => super::core_dns::spec(view, change),
            };
            spec["template"]["metadata"] = json!({"labels": {names::CHANGE: mark.map(|mark| mark.to_string())}});
            self.request(objects::patch(Kind::Workload(addon), &view.workload, change.attempt, json!({"spec": spec})));
        }
        Next::Stay("writing".into())
    }

    fn close(&mut self, addon: Addon, view: &View, change: &Change) -> Option<Next> {
        let is_overdue = self.seen.now >= change.since + change.policy.node_timeout;
        let has_probes = self.sweep_probes(view, None);
        if pace(addon, view) != change.pace && !change.has_written(&view.workload) {
            let mut spec = change.pace.clone();
            for strategy in
                spec.as_object_mut().into_iter().flat_map(|spec| spec.values_mut()).filter(|v| v.is_object())
            {
                // An absent one must be removed.
                strategy["rollingUpdate"] = strategy["rollingUpdate"].take();
            }
            if addon == Addon::KubeProxy && change.undo.is_some() {
                // However the undo ended, the DaemonSet must not go on to restart the other nodes.
                spec["template"] =
                    json!({"metadata": {"labels": {names::CHANGE: change.old_mark.map(|mark| mark.to_string())}}});
            }
            self.request(objects::patch(Kind::Workload(addon), &view.workload, change.attempt, json!({"spec": spec})));
            return Some(Next::Stay("finishing".into()));
        } else if (has_probes || !view.is_observed()) && !is_overdue {
            return Some(Next::Stay("finishing".into()));
        }
        if change.undo.as_ref().is_some_and(|cause| ["", "RolledBack"].contains(&cause.reason.as_str())) {
            published::forget(&mut self.stage(addon).owned, &change.before, &change.before);
        }
        match &change.undo {
            None => {
                let stage = self.stage(addon);
                published::forget(&mut stage.owned, &change.after, &change.fields);
                (stage.applied, stage.is_due, stage.notes) = (change.asked.clone(), false, change.notes.clone());
            }
            Some(cause) if cause.reason.is_empty() => {}
            Some(cause) => {
                // After another client's write or a failed undo, nobody knows what it holds.
                self.stage(addon).is_due |= cause.reason != "RolledBack";
                let sequel =
                    if cause.reason == "RolledBack" { ". It is back on its previous configuration." } else { "" };
                self.fail_addon(addon, &cause.reason, &format!("{}{sequel}", cause.message));
            }
        }
        None
    }
}
