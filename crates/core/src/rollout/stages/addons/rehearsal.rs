//! Runs a candidate in a canary pod, on the deployed image, before any shared object changes.

use jiff::SignedDuration;
use kubeturn_api::Guard;

use super::work::{self, Need, Work};
use super::{Stage, fail, request};
use crate::addons::dns::{self, Answer, Check};
use crate::addons::objects::{self, Kind, Request};
use crate::addons::template::Template;
use crate::addons::view::{Pod, PodState, View};
use crate::addons::{Addon, kube_proxy, patched};
use crate::document::published;
use crate::document::tree::Tree;
use crate::guards::Finding;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::{AddonRehearsal, Ledger};
use crate::rollout::reason::Reason;
use crate::rollout::shared::reads;
use crate::rollout::snapshot::{Read, Snapshot};
use crate::{list, text};

const TIMEOUT: SignedDuration = SignedDuration::from_secs(90);
/// The `loop` plugin ends CoreDNS a moment after it starts.
const STAYS_UP: SignedDuration = SignedDuration::from_secs(4);
/// One lost packet is no verdict.
const KEEPS_FAILING: SignedDuration = SignedDuration::from_secs(12);

enum Verdict {
    /// Completes "its canary".
    Wait(String),
    Passed,
    Failed(Reason, Finding),
}

fn failed(addon: Addon, why: &str) -> Verdict {
    let problem = format!("fails in rehearsal: {why}");
    let finding = Finding { guard: Some(Guard::RehearsalFailed), field: addon.section().into(), problem };
    Verdict::Failed(Reason::RehearsalFailed, finding)
}

fn inconclusive(addon: Addon, why: &str) -> Verdict {
    let problem = format!("cannot be rehearsed: its canary {why}");
    let finding = Finding { guard: Some(Guard::RehearsalInconclusive), field: addon.section().into(), problem };
    Verdict::Failed(Reason::RehearsalInconclusive, finding)
}

/// It cannot be waived.
fn refused(field: &str, problem: String) -> Verdict {
    Verdict::Failed(Reason::Refused, Finding { guard: None, field: field.into(), problem })
}

/// Rehearses both addons side by side. Goes on once each that will change has a verdict.
pub fn rehearse(ctx: &mut Stage) -> Flow {
    let mut waits = Vec::new();
    for addon in Addon::ALL {
        // One that has passed is tried again, if need be, when its turn comes.
        let has_verdict = ctx.ledger().addons.stages.get(&addon).is_some_and(|record| {
            record.failure.is_some() || record.rehearsal.as_ref().is_some_and(|rehearsal| rehearsal.passed)
        });
        if has_verdict || work::is_applied(ctx.ledger(), addon) {
            continue;
        }
        waits.push(reads::require(ctx.seen, &Read::Addon(addon)));
        match work::need(ctx.seen, ctx.ledger(), addon, &[]) {
            Need::Nothing | Need::Gone => {}
            Need::Impossible(why) => fail(ctx, addon, Reason::Refused, &why),
            Need::Work(work) => waits.push(rehearse_one(ctx, addon, &work)),
        }
    }
    waits.into_iter().find(Flow::is_break).unwrap_or(GO_ON)
}

/// Goes on once it has passed, or its failure is recorded.
pub(super) fn rehearse_one(ctx: &mut Stage, addon: Addon, work: &Work) -> Flow {
    let seen = ctx.seen;
    let mut rehearsal = match ctx.own().stage(addon).rehearsal.take() {
        Some(known) if known.candidate == work.candidate => known,
        _ => begin(ctx, addon, work),
    };
    let deadline = rehearsal.since + TIMEOUT;
    let verdict = match judge(ctx, addon, &seen.addons[&addon], work, &mut rehearsal) {
        Verdict::Wait(why) if seen.now >= deadline => inconclusive(addon, &why),
        verdict => verdict,
    };
    let mut flow = GO_ON;
    match verdict {
        Verdict::Wait(why) => {
            flow = Progress::working(Reason::Rehearsing, format!("{addon}: its canary {why}")).until(deadline).wait();
        }
        Verdict::Passed => rehearsal.passed = true,
        Verdict::Failed(_, finding) if finding.is_waived(&ctx.ledger().rollout.accept_risks) => {
            rehearsal.checks.retain(|check| matches!(check, Check::Cluster(_)));
            rehearsal.passed = true;
        }
        Verdict::Failed(reason, finding) => {
            fail(ctx, addon, reason, &finding.to_string());
            return GO_ON;
        }
    }
    ctx.own().stage(addon).rehearsal = Some(rehearsal);
    flow
}

fn begin(ctx: &mut Stage, addon: Addon, work: &Work) -> AddonRehearsal {
    let mut checks = Vec::new();
    if addon == Addon::CoreDns {
        let stored = ctx.seen.kubeadm.as_ref().ok();
        let domain = stored.and_then(|stored| stored.config["networking"]["dnsDomain"].as_str());
        checks = dns::checks(&ctx.ledger().rollout.revision.settings.core_dns, domain.unwrap_or("cluster.local"));
    }
    let (attempt, since) = (ctx.next_attempt(), ctx.seen.now);
    AddonRehearsal {
        attempt,
        since,
        candidate: work.candidate.clone(),
        template: work.template.clone(),
        needs_dry_run: !work.template.edits.is_empty(),
        checks,
        notes: Vec::new(),
        no_outside: false,
        passed: false,
    }
}

fn judge(ctx: &mut Stage, addon: Addon, view: &View, work: &Work, rehearsal: &mut AddonRehearsal) -> Verdict {
    let Work { before, after, .. } = work;
    if rehearsal.passed || !work.is_needed() {
        return Verdict::Passed;
    }
    if rehearsal.needs_dry_run {
        return judge_dry_run(addon, view, rehearsal);
    }
    let template = work.template.made_in(view.template());
    let guarded = [kube_proxy::stale_rules(before, after), narrower_placement(ctx.ledger(), addon, view, &template)];
    if let Some(finding) = guarded.into_iter().flatten().find(|it| !it.is_waived(&ctx.ledger().rollout.accept_risks)) {
        return Verdict::Failed(Reason::Refused, finding);
    }
    let hidden_loop = |document: &Tree| dns::hidden_loop(document.get("corefile").map(text)?, &view.service);
    if let (None, Some(target)) = (hidden_loop(before), hidden_loop(after)) {
        return refused("coreDNS", format!("forwards to {target}, which is CoreDNS itself: that is a loop"));
    }
    if let Some(bypassed) = work::bypassed_by_cache(ctx.ledger(), view) {
        return Verdict::Failed(Reason::Refused, bypassed);
    }
    let Some(canary) = &view.canary else {
        let node = node_for_canary(ctx.seen, addon, view);
        let canary = objects::canary(addon, view, (after, template), rehearsal.attempt, node);
        request(ctx, Request::Create(Kind::Pod, canary));
        return Verdict::Wait("has not been made".into());
    };
    if canary.mark != Some(rehearsal.attempt) {
        return Verdict::Wait("from an earlier try has not gone".into());
    }
    match (addon, canary.state) {
        (Addon::CoreDns, PodState::Crashed | PodState::Succeeded) if was_stopped(canary) => {
            failed(addon, "its liveness probe gets no answer. Keep the health plugin on its port")
        }
        (_, PodState::Crashed) => {
            let blame = work::blame(addon, before, after, &work.template.edits);
            failed(addon, &format!("{}. {blame}", canary.last_words()))
        }
        (Addon::KubeProxy, PodState::Succeeded) => judge_spelling(ctx.ledger(), canary, before),
        (Addon::CoreDns, PodState::Running) => judge_answers(ctx, view, canary, rehearsal),
        _ if canary.words.is_empty() => Verdict::Wait("is starting".into()),
        _ => Verdict::Wait(format!("is not running: {}", canary.words)),
    }
}

/// The next reconcile goes on, with work in the API server's spelling.
fn judge_dry_run(addon: Addon, view: &View, rehearsal: &mut AddonRehearsal) -> Verdict {
    match view.dry_run.as_ref().filter(|tried| tried.attempt == rehearsal.attempt).map(|tried| &tried.result) {
        Some(Ok(workload)) => {
            rehearsal.template.respell(&Template::of(workload));
            rehearsal.needs_dry_run = false;
        }
        Some(Err(why)) => {
            let problem = format!("make a {} that the API server refuses: {}", addon.kind(), why.trim_end_matches('.'));
            return refused(&format!("{}.patches", addon.section()), problem);
        }
        None => {}
    }
    Verdict::Wait("waits for a dry run of the pod template".into())
}

/// Patches that are only put back have passed this before, or were adopted.
fn narrower_placement(ledger: &Ledger, addon: Addon, view: &View, after: &Template) -> Option<Finding> {
    let record = ledger.addons.stages.get(&addon)?;
    if addon != Addon::KubeProxy
        || record.applied["patches"] == addon.asked(&ledger.rollout.revision.settings)["patches"]
    {
        return None;
    }
    let live = view.template();
    kube_proxy::narrower_placement([&live, &patched::withdraw(&live, &record.patched)], after)
}

/// `None` where the scheduler chooses well.
fn node_for_canary<'a>(seen: &'a Snapshot, addon: Addon, view: &'a View) -> Option<&'a str> {
    if addon == Addon::KubeProxy {
        // It tolerates every taint, and a dead node looks like the emptiest. The controller's own is surely alive.
        let ready = seen.control_plane().filter(|node| node.is_ready());
        return ready.min_by_key(|node| seen.own_node.as_ref() != Some(&node.name)).map(|node| node.name.as_str());
    }
    // Pods that must keep apart would keep the canary from every node that has one of them.
    let serving = view.pods.iter().find(|pod| pod.ready_since.is_some() && !pod.is_leaving);
    if view.template().keeps_pods_apart() { Some(&serving?.node) } else { None }
}

/// CoreDNS logs nothing else when the kubelet stops it.
fn was_stopped(canary: &Pod) -> bool {
    canary.state == PodState::Succeeded || canary.words.contains("[INFO] SIGTERM")
}

/// kube-proxy only warns of a field that it does not know.
fn judge_spelling(ledger: &Ledger, canary: &Pod, before: &Tree) -> Verdict {
    let owned = ledger.addons.stages.get(&Addon::KubeProxy).map_or(&[][..], |record| &record.owned);
    let found = published::withdraw(before, owned, None);
    match kube_proxy::misspelling(&canary.words, &ledger.rollout.revision.settings.kube_proxy, &found) {
        Some((field, problem)) => refused(&field, problem),
        None => Verdict::Passed,
    }
}

fn judge_answers(ctx: &Stage, view: &View, canary: &Pod, rehearsal: &mut AddonRehearsal) -> Verdict {
    let (now, ledger) = (ctx.seen.now, ctx.ledger());
    let (Some(address), Some(ready_since)) = (canary.address, canary.ready_since) else {
        if now < rehearsal.since + TIMEOUT / 2 {
            return Verdict::Wait("is not ready".into());
        }
        return failed(Addon::CoreDns, "its canary does not become ready; it needs the ready plugin, and the API");
    };
    let complaint = |check: &Check| check.complaint(&view.answers, address);
    let mut silent = dns::servers(&ledger.rollout.revision.settings.core_dns);
    silent.retain(|(_, server, name)| {
        !matches!(view.answers.get(&(*server, (*name).into())), Some(Answer::Addresses(_)))
    });
    let mut serving = view.pods.iter().filter_map(|pod| pod.address);
    let resolves_outside = serving.any(|pod| Check::Outside.complaint(&view.answers, pod).is_none());
    rehearsal.no_outside = !resolves_outside;
    let must_resolve_outside = resolves_outside && !returns_to_no_outside(ledger);

    let mut counted = rehearsal.checks.iter().filter(|check| **check != Check::Outside || must_resolve_outside);
    let is_clean = silent.is_empty() && counted.all(|check| complaint(check).is_none());
    if now < ready_since + if is_clean { STAYS_UP } else { KEEPS_FAILING } {
        return Verdict::Wait("is being queried".into());
    }
    if let Some(why) = rehearsal.checks.iter().filter(|check| check.is_required()).find_map(complaint) {
        return failed(Addon::CoreDns, &format!("its canary {why}"));
    }
    let dead = list(silent.iter().filter(|(field, ..)| *field == "upstreams").map(|(_, server, _)| server));
    let problem = if dead.is_empty() {
        complaint(&Check::Outside).map(|why| format!("would not work: the canary {why}"))
    } else {
        Some(format!("has {dead}, which does not answer"))
    };
    if must_resolve_outside && let Some(problem) = problem {
        let problem = format!("{problem}, and outside names resolve now");
        let finding = Finding { guard: Some(Guard::Unreachable), field: "coreDNS.upstreams".into(), problem };
        if !finding.is_waived(&ledger.rollout.accept_risks) {
            return Verdict::Failed(Reason::RehearsalFailed, finding);
        }
    }
    let notes = silent.iter().map(|(field, server, _)| format!("{server} in coreDNS.{field} did not answer"));
    rehearsal.notes = notes.take(5).collect();
    // An outside server that is slow now and then must not undo a change, unless the change relies on it.
    rehearsal.checks.retain(|check| complaint(check).is_none() && (*check != Check::Outside || silent.is_empty()));
    Verdict::Passed
}

/// Whether the spec stops saying where outside names go, on a cluster where they did not resolve before it did.
fn returns_to_no_outside(ledger: &Ledger) -> bool {
    let Some(record) = ledger.addons.stages.get(&Addon::CoreDns) else { return false };
    let asked = Addon::CoreDns.asked(&ledger.rollout.revision.settings);
    record.found_no_outside && work::directs_outside(&record.applied) && !work::directs_outside(&asked)
}

/// A canary goes once it has its verdict, or its rollout has ended.
pub(super) fn delete_canaries(ctx: &mut Stage) {
    let seen = ctx.seen;
    for (addon, view) in &seen.addons {
        let Some(canary) = &view.canary else { continue };
        let ledger = ctx.ledger();
        let is_live = seen.config.is_some() && ledger.rollout.failure.is_none();
        let wanted = match ledger.addons.stages.get(addon) {
            Some(record) if is_live && record.is_rehearsing() => record.rehearsal.as_ref().map(|open| open.attempt),
            _ => None,
        };
        // One from a later attempt belongs to a ledger newer than this one.
        if !canary.is_leaving && canary.mark != wanted && canary.mark <= Some(ledger.attempt) {
            request(ctx, Request::Delete(Kind::Pod, canary.name.clone(), Some(canary.uid.clone())));
        }
    }
}
