//! When control-plane nodes are asked to compare themselves with their revision.
//!
//! A node is asked as soon as anything that the API shows of it changes, and otherwise once in each interval.

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{Findings, Outcome, Task};
use serde_json::json;

use super::{Duty, interval};
use crate::addons::Addon;
use crate::revision::hash;
use crate::rollout::cluster::Node;
use crate::rollout::decision::Progress;
use crate::rollout::ledger::{Inspection, Ledger, Upgrade};
use crate::rollout::reason::Reason;
use crate::rollout::retry;
use crate::rollout::shared::jobs;
use crate::rollout::shared::read_only_jobs::Ended;
use crate::rollout::snapshot::Snapshot;
use crate::rollout::stages::addons;

/// While kubeadm runs on the node.
const UPGRADE_POLL: SignedDuration = SignedDuration::from_secs(10);
/// An inspection takes a few seconds. After this, status stops vouching for a node that has changed.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
/// A kubelet may start this often in an hour, and be inspected at once each time.
const FREE_STARTS: usize = 5;
const REST_PER_START: SignedDuration = SignedDuration::from_secs(20);
const LONGEST_REST: SignedDuration = SignedDuration::from_mins(10);

/// A hash of what the API shows of the node. An addon counts because only a node can tell whether it was kubeadm
/// that reset it.
fn stamp(seen: &Snapshot, ledger: &Ledger, node: &Node) -> String {
    let shared = seen.kubeadm.iter().chain(&seen.workers.config).map(|stored| &stored.config);
    let addons = Addon::ALL.map(|addon| addons::drift(seen, ledger, addon));
    let host = json!([node.static_pods, node.versions, node.kubelet_version, node.machine, node.boot]);
    hash(json!([host, shared.collect::<Vec<_>>(), addons]))
}

/// Whether every node that is up has been asked since it last changed.
pub(super) fn all_are_inspected(seen: &Snapshot, ledger: &Ledger) -> bool {
    let mut up = seen.control_plane().filter(|node| node.is_ready());
    up.all(|node| ledger.inspection(node).is_some_and(|last| last.stamp == Some(stamp(seen, ledger, node))))
}

/// The stamp to send, if the node is due.
pub fn inspection_due(seen: &Snapshot, ledger: &Ledger, node: &Node) -> Option<String> {
    let is_rolling =
        ledger.rehearsed(node).is_some() || ledger.read_only_jobs.values().any(|job| job.task == Task::Rehearse);
    let is_at_rest = ledger.has_confirmed(node, &ledger.applied) && (!is_rolling || ledger.rollout.failure.is_some());
    if !is_at_rest && ledger.drift.upgrade.is_none() {
        return None;
    }
    // A node that has yet to take a phase of an upgrade has not drifted from it.
    if ledger.upgrade.is_some() && ledger.is_due(&node.name) && ledger.drift.upgrade.is_none() {
        return None;
    }
    let stamp = stamp(seen, ledger, node);
    let still_holds = ledger.inspection(node).is_some_and(|last| {
        last.stamp.as_ref() == Some(&stamp)
            && seen.now < last.time + lifetime(seen, node, last)
            && !has_restarted(seen, node, last.node_time.unwrap_or(last.time))
    });
    if still_holds { None } else { Some(stamp) }
}

fn lifetime(seen: &Snapshot, node: &Node, inspection: &Inspection) -> SignedDuration {
    let interval = interval(seen);
    if inspection.findings.is_upgrading {
        UPGRADE_POLL
    } else if inspection.trouble.is_some() {
        interval.min(retry::INSPECTION.pause(1))
    } else {
        // Up to a tenth less, so that nodes that were inspected together move apart.
        interval - interval / 200 * i32::from(hash(json!(node.name)).as_bytes()[0] % 20)
    }
}

/// Whether the node's kubelet has started since it was `inspected`, by the node's clock. The more often it starts,
/// the longer the node rests between two inspections.
pub(super) fn has_restarted(seen: &Snapshot, node: &Node, inspected: Timestamp) -> bool {
    let Some(starts) = seen.workers.kubelet_starts.get(&node.name) else { return false };
    let Some(&last) = starts.iter().max().filter(|last| **last >= inspected) else { return false };
    let recent = starts.iter().filter(|start| last.duration_since(**start) < SignedDuration::from_hours(1));
    let excess = i32::try_from(recent.count().saturating_sub(FREE_STARTS)).unwrap_or(i32::MAX);
    excess == 0 || seen.now.duration_since(inspected) >= (REST_PER_START * excess).min(LONGEST_REST)
}

/// Whether some kubelet has started so often that its next inspection may wait for the clock.
pub fn may_put_off_an_inspection(seen: &Snapshot) -> bool {
    seen.workers.kubelet_starts.values().any(|starts| starts.len() > FREE_STARTS)
}

pub fn take_inspection(ctx: &mut Duty, ended: &Ended) {
    let seen = ctx.seen;
    let Some(node) = seen.node(ended.node) else { return };
    if !ended.is_reachable || ended.job.stamp.is_none() {
        return;
    }
    let earlier = ctx.ledger().inspection(node).map(|earlier| earlier.findings.clone());
    let findings = match ended.report.and_then(|report| report.findings.clone()) {
        Some(findings) => {
            if earlier.is_some_and(|earlier| findings.last_upgrade > earlier.last_upgrade) {
                ctx.own().upgrade = Some(Upgrade::default());
            }
            findings
        }
        None => Findings { is_upgrading: false, ..earlier.unwrap_or_default() },
    };
    let has_succeeded = ended.report.is_some_and(|report| report.outcome == Outcome::Succeeded);
    // It has been reset or replaced under a Node that was never deleted.
    let is_new = findings.is_new && has_succeeded && !ctx.ledger().applied.is_empty();
    let inspection = Inspection {
        uid: node.uid.clone(),
        stamp: ended.job.stamp.clone(),
        time: seen.now,
        node_time: ended.report.and_then(|report| report.time.as_ref()).map(|time| time.0),
        findings,
        trouble: if has_succeeded { None } else { Some(ended.message(seen)) },
    };
    ctx.own().inspections.insert(node.name.clone(), inspection);
    if is_new && ctx.forget_node(&node.name) {
        ctx.own().outdate(&node.name, false);
    }
}

pub fn forget_departed_nodes(ctx: &mut Duty) {
    let seen = ctx.seen;
    ctx.own().inspections.retain(|name, _| seen.node(name).is_some());
}

/// What to say of the first node that cannot be compared with its revision, if there is one.
pub(super) fn trouble(seen: &Snapshot, ledger: &Ledger) -> Option<Progress> {
    if ledger.applied.is_empty() {
        return None;
    }
    seen.control_plane().filter(|node| node.is_ready()).find_map(|node| {
        let why = trouble_of(seen, ledger, node)?;
        let message = format!("{} cannot be checked for drift: {why}", node.name);
        Some(Progress::working(Reason::Inspecting, message).on(&node.name))
    })
}

fn trouble_of(seen: &Snapshot, ledger: &Ledger, node: &Node) -> Option<String> {
    let last = ledger.inspection(node).filter(|last| last.stamp.is_some())?;
    if last.trouble.is_some() {
        return last.trouble.clone();
    }
    let job = ledger.read_only_jobs.get(&node.name)?;
    if job.stamp == last.stamp || seen.now < job.since + PATIENCE {
        return None;
    }
    Some(format!("it has changed, and no Job has run there{}", jobs::trouble(seen, job.attempt)))
}
