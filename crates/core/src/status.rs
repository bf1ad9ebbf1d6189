//! Turns a decision into the status of the `ClusterConfig` and of each `NodeState`.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kubeturn_api::{
    Certificate, CertificateKind, ClusterConfigStatus, CurrentStep, EarliestExpiry, Findings, HistoryEntry,
    MOST_DIFFERENCES, NodeCounts, NodePhase, NodeStateStatus, Task, names, one_line,
};

use crate::certificates::expiry;
use crate::list;
use crate::rollout::{
    self, ClaimStep, Config, DriftReport, Ledger, Node, Progress, Reason, Snapshot, State, WorkerStates, WorkerStep,
    campaigns,
};

/// `ledger` is the one in force after the decision's effect.
pub fn cluster(
    seen: &Snapshot,
    ledger: &Ledger,
    progress: &Progress,
    generation: i64,
    previous: &[Condition],
) -> ClusterConfigStatus {
    let target = seen.config.as_ref().and_then(|config| ledger.revision_of(config).ok());
    let count = |nodes: usize| u32::try_from(nodes).unwrap_or(u32::MAX);
    let workers = WorkerStates::for_revision(seen, ledger, &target.clone().unwrap_or_default().for_workers());
    let total = count(seen.control_plane().count() + workers.all.len());
    let updated = target.as_ref().map_or(0, |target| {
        let planes = seen.control_plane().filter(|node| rollout::is_up_to_date(ledger, node, target)).count();
        count(planes + workers.all.len() - workers.pending().count())
    });
    let history = ledger.history.iter().map(|ending| HistoryEntry {
        revision: ending.revision.clone(),
        outcome: ending.outcome.to_string(),
        time: time(ending.time),
        changed: ending.origin.changed.clone(),
        author: ending.origin.author.clone(),
        message: match &ending.nodes[..] {
            [] => ending.message.clone(),
            nodes => format!("the certificates of {}", list(nodes)),
        },
    });
    let mut conditions = conditions(progress, generation, previous, seen.now);
    let drift = DriftReport::gather(seen, ledger);
    let (newer_version, of_version) = campaigns::upgraded_by_hand(seen, ledger).unzip();
    if let Some(drifted) = drift.message().or(of_version) {
        conditions.push(condition("Drifted", "True", &Progress::drifted(drifted), generation, previous, seen.now));
    }
    if let Some(warning) = certificate_warning(seen, ledger) {
        conditions.push(condition("CertificateWarning", "True", &warning, generation, previous, seen.now));
    }
    let mut status = ClusterConfigStatus {
        observed_generation: generation,
        observed_annotations: seen.config.iter().flat_map(observed_annotations).collect(),
        conditions,
        remarks: rollout::remarks(seen, ledger, &drift),
        plan: (progress.reason == Reason::AwaitingApproval).then(|| rollout::plan(seen, ledger)),
        earliest_expiry: earliest_expiry(seen, ledger),
        target_revision: target.map(|revision| revision.id),
        applied_revision: Some(ledger.addons.revision.clone()),
        nodes: Some(NodeCounts { total, updated, summary: format!("{updated}/{total}") }),
        current: current_step(progress),
        drift: newer_version.iter().chain(drift.drifted()).take(MOST_DIFFERENCES).cloned().collect(),
        lost_at_upgrade: drift.lost_at_upgrade.into_iter().take(MOST_DIFFERENCES).collect(),
        history: history.collect(),
        ..ClusterConfigStatus::default()
    };
    for campaign in campaigns::ALL {
        campaign.write_status(ledger, &mut status);
    }
    status
}

fn observed_annotations(config: &Config) -> impl Iterator<Item = (String, String)> {
    let values = [&config.retry, &config.renew_certificates, &config.paused, &config.approve];
    names::OBSERVED.into_iter().zip(values).filter_map(|(name, value)| Some((name.into(), one_line(value.as_ref()?))))
}

/// For a controller that cannot see the whole cluster: it says what it is doing, and leaves the rest as it was.
pub fn with_progress(
    mut status: ClusterConfigStatus,
    progress: &Progress,
    generation: i64,
    now: Timestamp,
) -> ClusterConfigStatus {
    let mut conditions = conditions(progress, generation, &status.conditions, now);
    status.conditions.retain(|old| ["Drifted", "CertificateWarning"].contains(&old.type_.as_str()));
    for mut kept in status.conditions {
        kept.observed_generation = Some(generation);
        conditions.push(kept);
    }
    ClusterConfigStatus { observed_generation: generation, conditions, current: current_step(progress), ..status }
}

fn current_step(progress: &Progress) -> Option<CurrentStep> {
    if progress.state != State::Reconciling && progress.node.is_none() {
        return None;
    }
    let step = progress.reason.to_string();
    Some(CurrentStep { node: progress.node.clone(), step, deadline: progress.deadline.map(time) })
}

/// Flux's rules: `Ready` is always there, and `Reconciling` or `Stalled` only while true.
fn conditions(progress: &Progress, generation: i64, previous: &[Condition], now: Timestamp) -> Vec<Condition> {
    let condition = |kind, status| condition(kind, status, progress, generation, previous, now);
    match progress.state {
        State::Ready => vec![condition("Ready", "True")],
        State::Reconciling => vec![condition("Ready", "False"), condition("Reconciling", "True")],
        State::Drifted => vec![condition("Ready", "False")],
        State::Stalled => vec![condition("Ready", "False"), condition("Stalled", "True")],
    }
}

fn condition(
    kind: &str,
    status: &str,
    words: &Progress,
    generation: i64,
    previous: &[Condition],
    now: Timestamp,
) -> Condition {
    let unchanged = previous.iter().find(|old| old.type_ == kind && old.status == status);
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: words.reason.to_string(),
        message: words.message.clone(),
        observed_generation: Some(generation),
        last_transition_time: unchanged.map_or_else(|| time(now), |old| old.last_transition_time.clone()),
    }
}

/// Each node with the certificates that it last listed, the control plane first.
pub fn certificates<'a>(seen: &'a Snapshot, ledger: &'a Ledger) -> impl Iterator<Item = (&'a Node, &'a [Certificate])> {
    let planes = seen.control_plane().filter_map(|node| Some((node, &ledger.inventory(node)?.certificates[..])));
    planes.chain(seen.workers.nodes.values().map(|node| (&**node, seen.workers.certificates(&node.name))))
}

fn earliest_expiry(seen: &Snapshot, ledger: &Ledger) -> Option<EarliestExpiry> {
    let all = certificates(seen, ledger).flat_map(|(node, listed)| listed.iter().map(move |c| (node, c)));
    let (node, first) =
        all.filter(|(_, c)| c.kind != CertificateKind::SelfSigned).min_by_key(|(_, c)| c.not_after.0)?;
    Some(EarliestExpiry { not_after: first.not_after.clone(), name: one_line(&first.name), node: node.name.clone() })
}

/// The first few, so that status does not grow with the cluster.
fn certificate_warning(seen: &Snapshot, ledger: &Ledger) -> Option<Progress> {
    const SHOWN: usize = 3;
    let (margins, mut warnings, mut count) = (seen.margins(), Vec::new(), 0);
    for (node, listed) in certificates(seen, ledger) {
        let inventory = ledger.inventory(node);
        let trouble = inventory.and_then(|inventory| inventory.trouble.clone());
        let was_asked = || inventory.is_some() || ledger.drift.has_asked_in_vain(&node.name);
        let unlisted = (listed.is_empty() && was_asked()).then(|| "no Job has listed its certificates".into());
        for why in trouble.into_iter().chain(unlisted).chain(expiry::warnings(listed, margins, seen.now)) {
            count += 1;
            if count <= SHOWN {
                warnings.push(format!("{}: {why}", node.name));
            }
        }
    }
    let mut message = warnings.join("; ");
    if count > SHOWN {
        message = format!("{message}; and {} more, see kubeturn certificates", count - SHOWN);
    }
    let held = ledger.claim.as_ref().filter(|claim| claim.task != Task::Renew);
    let message = match held {
        Some(claim) => format!(
            "{message}. No renewal starts while {} is claimed; if it is stuck, see {}",
            claim.node,
            names::RELEASE_CLAIM
        ),
        None => message,
    };
    (!warnings.is_empty()).then(|| Progress::stalled(Reason::CertificateWarning, message))
}

/// The controller's part of a `NodeState`.
pub fn node(node: &Node, ledger: &Ledger, progress: &Progress) -> NodeStateStatus {
    let name = &node.name;
    let in_hand = (progress.node.as_ref() == Some(name)).then(|| progress.message.clone());
    let failure = ledger.rollout.failure.as_ref().filter(|failure| failure.node == *name);
    let phase = match ledger.claim.as_ref().filter(|claim| claim.node == *name).map(|claim| claim.step) {
        Some(_) if progress.state == State::Stalled => NodePhase::Failed,
        Some(ClaimStep::Checking | ClaimStep::Draining) => NodePhase::Draining,
        Some(ClaimStep::Applying) => NodePhase::Applying,
        Some(ClaimStep::Settling | ClaimStep::Releasing) => NodePhase::Settling,
        None if let Some(failure) = failure => failed(&failure.reason),
        None if ledger.read_only_jobs.get(name).is_some_and(|job| job.task == Task::Rehearse) => NodePhase::Rehearsing,
        None if rollout::is_up_to_date(ledger, node, &ledger.rollout.revision) => NodePhase::UpToDate,
        None => NodePhase::Pending,
    };
    let message = in_hand.or(failure.map(|failure| failure.message.clone()));
    let status = NodeStateStatus {
        phase: Some(phase),
        revision: ledger.nodes.get(name).and_then(|record| record.revision.clone()),
        message: message.map(|message| message.trim_start_matches(&format!("{name}: ")).into()),
        certificates: ledger.inventory(node).map(|inventory| inventory.certificates.clone()).unwrap_or_default(),
        ..NodeStateStatus::default()
    };
    with_findings(status, node, ledger.findings(node))
}

fn failed(reason: &Reason) -> NodePhase {
    if reason.wrote_nothing() { NodePhase::Refused } else { NodePhase::Failed }
}

fn with_findings(mut status: NodeStateStatus, node: &Node, findings: Option<&Findings>) -> NodeStateStatus {
    let Some(findings) = findings else { return status };
    [status.drift, status.lost_at_upgrade] =
        [&findings.drift, &findings.lost_at_upgrade].map(|all| all.iter().map(|one| one.at(&node.name)).collect());
    if let (Some(first), Some(NodePhase::UpToDate)) = (status.drift.first(), status.phase) {
        status.phase = Some(NodePhase::Drifted);
        status.message = Some(first.to_string().trim_start_matches(&format!("{}: ", node.name)).into());
    }
    status
}

/// The same for each Linux worker. A revision that changes nothing for a worker leaves its record alone.
pub fn workers<'a>(seen: &'a Snapshot, ledger: &'a Ledger) -> impl Iterator<Item = (&'a Node, NodeStateStatus)> {
    let record = &ledger.workers;
    WorkerStates::for_target(seen, ledger).all.into_iter().map(move |worker| {
        let name = &worker.node.name;
        let failure = [&record.failure, &ledger.rollout.failure].into_iter().flatten().find(|f| f.node == *name);
        let hold = record.holds.get(name);
        let phase = match record.claims.get(name).map(|claim| (claim.task, claim.step)) {
            Some((Task::Rehearse, _)) => NodePhase::Rehearsing,
            Some((_, WorkerStep::Queued | WorkerStep::Checking | WorkerStep::Draining)) => NodePhase::Draining,
            Some((_, WorkerStep::Trying | WorkerStep::Applying)) => NodePhase::Applying,
            Some((_, WorkerStep::Releasing)) => NodePhase::Settling,
            None if let Some(failure) = failure => failed(&failure.reason),
            None if let Some(hold) = hold.filter(|hold| hold.has_failed()) => failed(&hold.reason),
            None if worker.runs => NodePhase::UpToDate,
            None => NodePhase::Pending,
        };
        let message = failure.map(|failure| &failure.message).or(hold.map(|hold| &hold.message));
        let status = NodeStateStatus {
            phase: Some(phase),
            revision: worker.confirmed.map(|confirmed| one_line(&confirmed.revision)),
            message: message.map(|message| message.trim_start_matches(&format!("{name}: ")).into()),
            ..NodeStateStatus::default()
        };
        (worker.node, with_findings(status, worker.node, worker.findings))
    })
}

/// The API keeps whole seconds. Anything finer would look like a change in every reconcile.
fn time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}
