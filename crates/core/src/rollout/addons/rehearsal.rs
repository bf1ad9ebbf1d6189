//! Runs a candidate in a canary pod, on the deployed image, before any shared object changes.

use jiff::SignedDuration;
use kubeturn_api::Guard;
use serde_json::json;

use super::record::Rehearsal;
use super::{differences, directs_outside};
use crate::addons::dns::{self, Answer, Check};
use crate::addons::objects::{self, Kind, Request};
use crate::addons::view::{Pod, PodState, View};
use crate::addons::{Addon, kube_proxy};
use crate::document::published;
use crate::document::tree::Tree;
use crate::guards::Finding;
use crate::revision::hash;
use crate::rollout::{Pass, Progress};
use crate::{fields, list, text};

const TIMEOUT: SignedDuration = SignedDuration::from_secs(90);
/// The `loop` plugin ends CoreDNS a moment after it starts.
const STAYS_UP: SignedDuration = SignedDuration::from_secs(4);
/// One lost packet is no verdict.
const KEEPS_FAILING: SignedDuration = SignedDuration::from_secs(12);

enum Verdict {
    Wait(String),
    Passed,
    Failed(&'static str, Finding),
}

fn finding(addon: Addon, guard: Guard, problem: String) -> Verdict {
    let reason = if guard == Guard::RehearsalInconclusive { "RehearsalInconclusive" } else { "RehearsalFailed" };
    Verdict::Failed(reason, Finding { guard: Some(guard), field: addon.section().into(), problem })
}

fn was_stopped(canary: &Pod) -> bool {
    canary.state == PodState::Succeeded || canary.words.contains("[INFO] SIGTERM")
}

fn refusal(field: &str, problem: String) -> Verdict {
    Verdict::Failed("Refused", Finding { guard: None, field: field.into(), problem })
}

impl Pass<'_> {
    /// `None` once every addon that will change has a verdict.
    pub(in crate::rollout) fn rehearse_addons(&mut self, is_preview: bool) -> Option<Progress> {
        if self.ledger.applied.id == self.ledger.rollout.revision.id && !is_preview {
            return None;
        }
        let waits = Addon::ALL.map(|addon| match self.addon_work(addon)? {
            // One that has passed is tried again, if need be, when its turn comes.
            _ if self.stage(addon).failure.is_some() => None,
            _ if self.stage(addon).rehearsal.as_ref().is_some_and(|rehearsal| rehearsal.passed) => None,
            Ok((before, after)) => self.rehearse_addon(addon, &before, &after),
            Err(_) if addon.asked(&self.ledger.rollout.revision.settings).is_null() => None,
            Err(why) => {
                self.fail_addon(addon, "Refused", &why);
                None
            }
        });
        let failed =
            self.ledger.rollout.failure.as_ref().map(|failure| Progress::stalled(&failure.reason, &failure.message));
        failed.or(waits.into_iter().flatten().next())
    }

    /// `None` once it has passed, or its failure is recorded.
    pub(super) fn rehearse_addon(&mut self, addon: Addon, before: &Tree, after: &Tree) -> Option<Progress> {
        let (view, now, candidate) = (self.view(addon)?, self.seen.now, hash(json!(after)));
        let known = self.stage(addon).rehearsal.take().filter(|known| known.candidate == candidate);
        let mut rehearsal = known.unwrap_or_else(|| {
            let checks = if addon == Addon::CoreDns { self.dns_checks() } else { Vec::new() };
            let attempt = self.ledger.next_attempt(now);
            Rehearsal { attempt, since: now, candidate, checks, notes: Vec::new(), no_outside: false, passed: false }
        });
        let verdict =
            if rehearsal.passed { Verdict::Passed } else { self.judge(addon, view, [before, after], &mut rehearsal) };
        let deadline = rehearsal.since + TIMEOUT;
        let verdict = match verdict {
            Verdict::Wait(why) if now >= deadline => {
                finding(addon, Guard::RehearsalInconclusive, format!("cannot be rehearsed: its canary {why}"))
            }
            verdict => verdict,
        };
        let progress = match verdict {
            Verdict::Wait(why) => {
                Some(Progress::working("Rehearsing", format!("{addon}: its canary {why}")).until(deadline))
            }
            Verdict::Failed(reason, finding) if !finding.is_waived(&self.ledger.rollout.accept_risks) => {
                self.fail_addon(addon, reason, &finding.to_string());
                return None;
            }
            Verdict::Failed(..) => {
                rehearsal.checks.retain(|check| matches!(check, Check::Cluster(_)));
                None
            }
            Verdict::Passed => None,
        };
        rehearsal.passed = progress.is_none();
        self.stage(addon).rehearsal = Some(rehearsal);
        progress
    }

    fn judge(&mut self, addon: Addon, view: &View, [before, after]: [&Tree; 2], rehearsal: &mut Rehearsal) -> Verdict {
        let risks = &self.ledger.rollout.accept_risks;
        let corefile = |document: &Tree| dns::hidden_loop(document.get("corefile").map(text)?, &view.service);
        if differences(addon, before, after).is_empty() && !self.must_restart(addon) {
            return Verdict::Passed;
        } else if let Some(stale) = kube_proxy::stale_rules(before, after).filter(|stale| !stale.is_waived(risks)) {
            return Verdict::Failed("Refused", stale);
        } else if let Some(target) = corefile(after).filter(|_| corefile(before).is_none()) {
            return refusal("coreDNS", format!("forwards to {target}, which is CoreDNS itself: that is a loop"));
        }
        let Some(canary) = &view.canary else {
            self.request(Request::Create(Kind::Pod, objects::canary(addon, view, after, rehearsal.attempt)));
            return Verdict::Wait("has not been made".into());
        };
        match canary.state {
            _ if canary.mark != Some(rehearsal.attempt) => Verdict::Wait("from an earlier try has not gone".into()),
            // CoreDNS logs nothing else when the kubelet stops it.
            PodState::Crashed | PodState::Succeeded if addon == Addon::CoreDns && was_stopped(canary) => finding(
                addon,
                Guard::RehearsalFailed,
                "fails in rehearsal: its liveness probe gets no answer. Keep the health plugin on its port".into(),
            ),
            PodState::Crashed => {
                let changed = fields::blame(&differences(addon, before, after));
                finding(
                    addon,
                    Guard::RehearsalFailed,
                    format!("fails in rehearsal: {}. {changed}", canary.last_words()),
                )
            }
            PodState::Succeeded if addon == Addon::KubeProxy => {
                let found = published::withdraw(before, &self.stage(addon).owned, None);
                let unknown =
                    kube_proxy::misspelling(&canary.words, &self.ledger.rollout.revision.settings.kube_proxy, &found);
                unknown.map_or(Verdict::Passed, |(field, problem)| refusal(&field, problem))
            }
            PodState::Running if addon == Addon::CoreDns => self.judge_answers(view, canary, rehearsal),
            _ if canary.words.is_empty() => Verdict::Wait("is starting".into()),
            _ => Verdict::Wait(format!("is not running: {}", canary.words)),
        }
    }

    fn judge_answers(&self, view: &View, canary: &Pod, rehearsal: &mut Rehearsal) -> Verdict {
        let failed = |why: String| {
            finding(Addon::CoreDns, Guard::RehearsalFailed, format!("fails in rehearsal: its canary {why}"))
        };
        let (Some(address), Some(since)) = (canary.address, canary.ready_since) else {
            let why = "does not become ready; it needs the ready plugin, and the API".to_owned();
            return if self.seen.now >= rehearsal.since + TIMEOUT / 2 {
                failed(why)
            } else {
                Verdict::Wait("is not ready".into())
            };
        };
        let complaint = |check: &Check| check.complaint(&view.answers, address);
        let servers = dns::servers(&self.ledger.rollout.revision.settings.core_dns);
        let is_silent = |server, name: &str| {
            view.answers.get(&(server, name.into())).is_none_or(|a| !matches!(a, Answer::Addresses(_)))
        };
        let silent: Vec<_> = servers.into_iter().filter(|(_, server, name)| is_silent(*server, name)).collect();
        let serving = view.pods.iter().filter_map(|pod| pod.address);
        let resolved_before = serving.into_iter().any(|pod| Check::Outside.complaint(&view.answers, pod).is_none());
        rehearsal.no_outside = !resolved_before;
        let is_as_found = !directs_outside(&Addon::CoreDns.asked(&self.ledger.rollout.revision.settings))
            && self
                .ledger
                .addons
                .stages
                .get(&Addon::CoreDns)
                .is_some_and(|stage| stage.found_no_outside && directs_outside(&stage.applied));
        let resolved_before = resolved_before && !is_as_found;
        let counts = |check: &&Check| **check != Check::Outside || resolved_before;
        let is_clean =
            silent.is_empty() && rehearsal.checks.iter().filter(counts).all(|check| complaint(check).is_none());
        if self.seen.now < since + if is_clean { STAYS_UP } else { KEEPS_FAILING } {
            return Verdict::Wait("is being queried".into());
        }
        if let Some(why) = rehearsal.checks.iter().filter(|check| check.is_required()).find_map(complaint) {
            return failed(why);
        }
        let dead = list(silent.iter().filter(|(field, ..)| *field == "upstreams").map(|(_, server, _)| server));
        let problem = match complaint(&Check::Outside) {
            _ if !dead.is_empty() => Some(format!("has {dead}, which does not answer")),
            why => why.map(|why| format!("would not work: the canary {why}")),
        };
        if let Some(problem) = problem.filter(|_| resolved_before) {
            let problem = format!("{problem}, and outside names resolve now");
            let finding = Finding { guard: Some(Guard::Unreachable), field: "coreDNS.upstreams".into(), problem };
            if !finding.is_waived(&self.ledger.rollout.accept_risks) {
                return Verdict::Failed("RehearsalFailed", finding);
            }
        }
        let notes = silent.iter().map(|(field, server, _)| format!("{server} in coreDNS.{field} did not answer"));
        rehearsal.notes = notes.take(5).collect();
        // An outside server that is slow now and then must not undo a change, unless the change relies on it.
        rehearsal.checks.retain(|check| complaint(check).is_none() && (*check != Check::Outside || silent.is_empty()));
        Verdict::Passed
    }

    /// A canary goes once it has its verdict, or its rollout has ended.
    pub(in crate::rollout) fn sweep_canaries(&mut self) {
        let is_live = self.seen.config.is_some() && self.ledger.rollout.failure.is_none();
        for (addon, view) in &self.seen.addons {
            let stage = self.ledger.addons.stages.get(addon).filter(|stage| is_live && stage.is_rehearsing());
            let wanted = stage.and_then(|stage| Some(stage.rehearsal.as_ref()?.attempt));
            let is_left = |pod: &&Pod| !pod.is_leaving && pod.mark != wanted && pod.mark <= Some(self.ledger.attempt);
            if let Some(pod) = view.canary.as_ref().filter(is_left) {
                self.request(Request::Delete(Kind::Pod, pod.name.clone(), Some(pod.uid.clone())));
            }
        }
    }
}
