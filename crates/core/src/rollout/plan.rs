//! Sums up the rehearsals for a person: what would change where, and at what cost.

use std::collections::BTreeSet;

use kubeturn_api::{Component, DRIFTED, Difference, DrainMode, Plan, PlanGroup, Task, UNREHEARSED};

use super::campaigns;
use super::cluster::Node;
use super::decision::Flow;
use super::duties::drift::{self, DriftReport};
use super::ledger::{Ledger, Rehearsed};
use super::reason::Reason;
use super::remarks;
use super::shared::gate::{self, Purpose};
use super::shared::{maintenance, upgrade, waits};
use super::snapshot::Snapshot;
use super::stages::workers::WorkerStates;
use super::stages::{addons, control_plane};
use crate::addons::Addon;
use crate::certificates::serving;
use crate::list;
use crate::surroundings::{installer, outage};

const MOST_NAMED: usize = 10;

/// A node that has yet to take the revision, and what would happen there.
struct NodePlan<'a> {
    node: &'a Node,
    /// `None` if no node like it has rehearsed.
    group: Option<PlanGroup>,
}

pub fn plan(seen: &Snapshot, ledger: &Ledger) -> Plan {
    let pending = node_plans(seen, ledger);
    let unrehearsed = PlanGroup { stage: UNREHEARSED.into(), ..PlanGroup::default() };
    let mut groups = Vec::new();
    for NodePlan { node, group } in &pending {
        add(&mut groups, group.as_ref().unwrap_or(&unrehearsed), &node.name);
    }
    groups.retain(|group| group.stage == UNREHEARSED || !group.changes.is_empty() || !group.restarts.is_empty());
    groups.extend(Addon::ALL.into_iter().filter_map(|addon| addons::plan(seen, ledger, addon)));

    let mut notes = Vec::new();
    if !ledger.rollout.accept_risks.is_empty() {
        notes.push(format!("waived: {}", list(&ledger.rollout.accept_risks)));
    }
    let mut warnings = remarks::unused_overrides(seen, &ledger.rollout.revision.settings);
    warnings.extend(ledger.rollout.warnings.iter().cloned());
    for rehearsal in ledger.addons.stages.values().filter_map(|record| record.rehearsal.as_ref()) {
        warnings.extend(rehearsal.notes.iter().cloned());
    }
    for (phases, its_notes) in campaigns::ALL.iter().map(|campaign| campaign.plan(seen, ledger)) {
        groups.extend(phases);
        notes.extend(its_notes);
    }
    if let Some((group, note)) = second_step(seen, ledger) {
        groups.push(group);
        notes.push(note);
    }
    if !groups.is_empty() {
        notes.extend(seen.installer().map(installer::warning));
    }
    let (drifted, unshown) = drifted_groups(seen, ledger, &pending);
    groups.extend(drifted);
    if unshown > 0 {
        notes.push(format!("{unshown} more have drifted in other ways; see the NodeStates"));
    }
    notes.extend(drift::silence_note(ledger));

    let (outages, obstacles) = (outages(seen, ledger, &groups), obstacles(seen, ledger, &pending));
    Plan { revision: ledger.rollout.revision.goal().into(), groups, outages, obstacles, warnings, notes }
}

/// What follows a half step. It can be rehearsed only once that has been taken.
fn second_step(seen: &Snapshot, ledger: &Ledger) -> Option<(PlanGroup, String)> {
    let config = seen.config.as_ref().filter(|_| ledger.rollout.revision.is_half_step())?;
    let (nodes, restarted, change, note): (Vec<_>, _, _, _) = if config.spec.certificates.kubelet_serving {
        let note = "each kubelet's certificate is checked before any API server restarts to verify them";
        (seen.control_plane().collect(), Component::ApiServer, Difference::new(serving::FIELD, "true", "false"), note)
    } else {
        let note = "the kubelets stop asking for certificates only after every API server has stopped verifying them";
        let linux = seen.all_nodes().filter(|node| node.is_linux()).collect();
        (linux, Component::Kubelet, Difference::new(serving::FIELD, "false", "true"), note)
    };
    let group = PlanGroup {
        stage: "second step".into(),
        count: u32::try_from(nodes.len()).unwrap_or(u32::MAX),
        nodes: nodes.iter().take(MOST_NAMED).map(|node| node.name.clone()).collect(),
        changes: vec![change],
        restarts: vec![restarted.to_string()],
        drains: seen.policy().drain_mode == DrainMode::Always
            && seen.control_plane().any(|node| seen.has_room_for_pods_of(&node.name)),
        diffs: Vec::new(),
    };
    Some((group, format!("{} takes two steps: {note}", serving::FIELD)))
}

pub fn drained_nodes(seen: &Snapshot) -> Vec<String> {
    let mut nodes = node_plans(seen, &seen.ledger);
    nodes.retain(|plan| plan.group.as_ref().is_some_and(|group| group.drains));
    nodes.iter().map(|plan| plan.node.name.clone()).collect()
}

fn node_plans<'a>(seen: &'a Snapshot, ledger: &Ledger) -> Vec<NodePlan<'a>> {
    let policy = seen.policy();
    let group = |stage: &str, node: &Node, found: &Rehearsed, drains: bool| PlanGroup {
        stage: stage.into(),
        changes: found.changes.clone(),
        diffs: found.diffs.clone(),
        restarts: found.restarts.iter().map(ToString::to_string).collect(),
        drains: drains && seen.has_room_for_pods_of(&node.name),
        ..PlanGroup::default()
    };
    let mut plans = Vec::new();
    for node in control_plane::pending(seen, ledger) {
        let group = ledger.rehearsed(node).map(|found| {
            let purpose = Purpose::of(seen, node, &found.restarts, Task::Apply);
            let drains = maintenance::drains(policy.drain_mode, purpose, &found.restarts, found.disturbs_pods);
            group("control plane", node, found, drains)
        });
        plans.push(NodePlan { node, group });
    }
    let states = WorkerStates::for_target(seen, ledger);
    for worker in states.pending() {
        let group = ledger.workers.samples.get(states.configuration(worker)).map(|found| {
            let drains =
                maintenance::drains(policy.worker_drain, Purpose::Change, &found.restarts, found.disturbs_pods);
            group("workers", worker.node, found, drains)
        });
        plans.push(NodePlan { node: worker.node, group });
    }
    plans
}

/// Counts a node into the group that is `like` its own.
fn add(groups: &mut Vec<PlanGroup>, like: &PlanGroup, node: &str) {
    let is_like = |known: &PlanGroup| {
        (&known.stage, &known.changes, &known.diffs, &known.restarts, known.drains)
            == (&like.stage, &like.changes, &like.diffs, &like.restarts, like.drains)
    };
    let position = groups.iter().position(is_like).unwrap_or(groups.len());
    if position == groups.len() {
        groups.push(like.clone());
    }
    let group = &mut groups[position];
    group.count += 1;
    if group.nodes.len() < MOST_NAMED {
        group.nodes.push(node.into());
    }
}

/// The places that have drifted and that the revision leaves alone, and how many more there are than can be shown.
fn drifted_groups(seen: &Snapshot, ledger: &Ledger, changing: &[NodePlan]) -> (Vec<PlanGroup>, usize) {
    let changing: BTreeSet<_> = changing.iter().map(|plan| &plan.node.name).collect();
    let (mut groups, mut unshown) = (Vec::new(), 0);
    for (name, differences) in DriftReport::gather(seen, ledger).by_place() {
        let is_published_anew = !ledger.is_control_plane_committed() && seen.any_node(name).is_none();
        if changing.contains(name) || is_published_anew {
            continue;
        }
        let changes = differences.iter().map(|difference| difference.at("")).collect();
        add(&mut groups, &PlanGroup { stage: DRIFTED.into(), changes, ..PlanGroup::default() }, name);
        if groups.len() > MOST_NAMED {
            groups.pop();
            unshown += 1;
        }
    }
    (groups, unshown)
}

fn outages(seen: &Snapshot, ledger: &Ledger, groups: &[PlanGroup]) -> Vec<String> {
    let mut restarts = BTreeSet::from(Component::ALL);
    restarts.retain(|component| groups.iter().any(|group| group.restarts.contains(&component.to_string())));
    let no_stand_in = ledger.rollout.rehearsed.values().find_map(|found| found.no_stand_in.as_deref());
    let mut outages = Vec::from_iter(outage::expected(&seen.topology(&seen.policy()), &restarts, no_stand_in));
    if groups.iter().flat_map(|group| &group.changes).any(|change| change.field == "kubeProxy.config.mode") {
        outages.push("each node is without Service rules for a moment when kube-proxy changes mode".into());
    }
    outages
}

/// What would hold the rollout up now, apart from the approval that the plan is for.
fn obstacles(seen: &Snapshot, ledger: &Ledger, nodes: &[NodePlan]) -> Vec<String> {
    let mut obstacles = BTreeSet::new();
    for plan in nodes.iter().filter(|plan| plan.node.is_control_plane) {
        obstacles.extend(closed_gate(seen, ledger, plan.node));
    }
    if let Flow::Break(wait) = upgrade::await_end(seen, ledger) {
        obstacles.insert(wait.progress.message);
    }
    if !nodes.is_empty()
        && let Flow::Break(wait) = waits::asked_for(seen, ledger, Purpose::Change)
        && wait.progress.reason != Reason::AwaitingApproval
    {
        obstacles.insert(wait.progress.message);
    }
    obstacles.into_iter().collect()
}

fn closed_gate(seen: &Snapshot, ledger: &Ledger, node: &Node) -> Option<String> {
    let restarts = ledger.rehearsed(node).map(|found| found.restarts.clone()).unwrap_or_default();
    let purpose = Purpose::of(seen, node, &restarts, Task::Apply);
    if let Flow::Break(wait) = gate::nodes(seen, node, &restarts, purpose).let_through(node) {
        return Some(wait.progress.message);
    }
    if !gate::needs_etcd(seen, &restarts, purpose) {
        return None;
    }
    gate::etcd(seen, ledger.etcd_view()?, node, purpose)
}
