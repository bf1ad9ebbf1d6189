//! Sums up the rehearsals: what would change where, and at what cost.

use std::collections::BTreeSet;

use kubeturn_api::{Component, DRIFTED, Difference, DrainMode, Plan, PlanGroup, UNREHEARSED};

use super::gate::{self, Purpose};
use super::ledger::Rehearsed;
use super::{Census, Departures, Ledger, Node, Pass, Policy, Snapshot};
use crate::addons::Addon;
use crate::encryption::{self, Step};
use crate::list;

const MOST_NAMED: usize = 10;

/// One node's share.
struct Share<'a> {
    node: &'a Node,
    /// `None` if no node like it has rehearsed.
    group: Option<PlanGroup>,
}

pub fn plan(seen: &Snapshot, ledger: &Ledger) -> Plan {
    let pass = Pass { ledger: ledger.clone(), ..Pass::new(seen) };
    let (shares, mut groups) = (pass.shares(), Vec::<PlanGroup>::new());
    let unknown = PlanGroup { stage: UNREHEARSED.into(), ..PlanGroup::default() };
    for share in &shares {
        add(&mut groups, share.group.as_ref().unwrap_or(&unknown), &share.node.name);
    }
    groups.retain(|group| group.stage == UNREHEARSED || !group.changes.is_empty() || !group.restarts.is_empty());
    groups.extend(Addon::ALL.into_iter().filter_map(|addon| pass.addon_plan(addon)));
    let (encryption, passes) = pass.encryption_plan().unzip();
    groups.extend(encryption);
    let (drifted, more_drift) = pass.drift_plan();
    groups.extend(drifted);

    let waived = list(&ledger.rollout.accept_risks);
    let waived = (!waived.is_empty()).then(|| format!("waived: {waived}"));
    let addons =
        ledger.addons.stages.values().filter_map(|stage| stage.rehearsal.as_ref()).flat_map(|r| r.notes.clone());
    Plan {
        revision: ledger.rollout.revision.id.clone(),
        outages: pass.outages(&groups),
        obstacles: pass.obstacles(&shares),
        notes: waived.into_iter().chain(addons).chain(passes).chain(more_drift).chain(pass.silence_note()).collect(),
        groups,
    }
}

/// Counts a node into the group that is `like` its own.
fn add(groups: &mut Vec<PlanGroup>, like: &PlanGroup, node: &str) {
    let is_like = |known: &PlanGroup| {
        (&known.stage, &known.changes, &known.restarts, known.drains)
            == (&like.stage, &like.changes, &like.restarts, like.drains)
    };
    let position = groups.iter().position(is_like).unwrap_or_else(|| {
        groups.push(like.clone());
        groups.len() - 1
    });
    let group = &mut groups[position];
    group.count += 1;
    group.nodes.extend((group.nodes.len() < MOST_NAMED).then(|| node.into()));
}

pub fn drained_nodes(seen: &Snapshot) -> Vec<String> {
    let drained = Pass::new(seen).shares().into_iter().filter(|share| share.group.as_ref().is_some_and(|g| g.drains));
    drained.map(|share| share.node.name.clone()).collect()
}

impl<'a> Pass<'a> {
    fn shares(&self) -> Vec<Share<'a>> {
        let (seen, ledger) = (self.seen, &self.ledger);
        let policy = seen.config.as_ref().and_then(|config| Policy::new(&config.spec.rollout).ok()).unwrap_or_default();
        let group = |stage: &str, node: &Node, rehearsed: &Rehearsed, drains: bool| PlanGroup {
            stage: stage.into(),
            changes: rehearsed.changes.clone(),
            restarts: rehearsed.restarts.iter().map(ToString::to_string).collect(),
            drains: drains && seen.has_room_for_pods_of(&node.name),
            ..PlanGroup::default()
        };
        let planes = seen.control_plane().filter(|node| !ledger.runs(node, &ledger.rollout.revision)).map(|node| {
            let describe = |rehearsed: &Rehearsed| {
                let purpose = Purpose::of(seen, node, &rehearsed.restarts, kubeturn_api::Task::Apply);
                group(
                    "control plane",
                    node,
                    rehearsed,
                    policy.drains(purpose, &rehearsed.restarts, rehearsed.disturbs_pods),
                )
            };
            Share { node, group: ledger.rehearsed(node).map(describe) }
        });
        let census = Census::take(&seen.workers, &ledger.workers, &ledger.workers.target);
        let workers = census.pending().map(|entry| {
            let describe = |sample: &Rehearsed| {
                let drains = match policy.worker_drain {
                    DrainMode::Always => !sample.restarts.is_empty(),
                    DrainMode::WhenNeeded => sample.disturbs_pods,
                    DrainMode::Never => false,
                };
                group("workers", entry.node, sample, drains)
            };
            Share { node: entry.node, group: ledger.workers.samples.get(census.configuration(entry)).map(describe) }
        });
        planes.chain(workers).collect()
    }

    /// The places that have drifted and that the revision leaves alone, with a note if there are too many to show.
    fn drift_plan(&self) -> (Vec<PlanGroup>, Option<String>) {
        let (seen, ledger) = (self.seen, &self.ledger);
        let changing: BTreeSet<_> = self.shares().iter().map(|share| &share.node.name).collect();
        let is_new = ledger.applied.id != ledger.rollout.revision.id;
        let (mut groups, mut unshown) = (Vec::new(), 0);
        for (name, differences) in Departures::gather(seen, ledger).by_place() {
            if changing.contains(name) || (is_new && seen.any_node(name).is_none()) {
                continue;
            }
            let changes = differences.iter().map(|difference| difference.at("")).collect();
            add(&mut groups, &PlanGroup { stage: DRIFTED.into(), changes, ..PlanGroup::default() }, name);
            if groups.len() > MOST_NAMED {
                groups.pop();
                unshown += 1;
            }
        }
        (groups, (unshown > 0).then(|| format!("{unshown} more have drifted in other ways; see the NodeStates")))
    }

    /// With a note on its passes. Each is rehearsed when it is reached, since there is no key before.
    fn encryption_plan(&self) -> Option<(PlanGroup, String)> {
        let wish = self.ledger.rollout.revision.settings.secrets_encryption?;
        let keyring = self.ledger.encryption.keyring.clone().unwrap_or_default();
        let (wanted, passes) = match encryption::next(wish, &keyring, None, true)? {
            Step::Generate(version) => {
                (format!("on with a new key of version {version}"), 2 + keyring.reads.len().min(1))
            }
            Step::Write(_) => ("off".into(), 2),
            Step::Rewrite | Step::Drop => ("without its unused keys".into(), 1),
        };
        let nodes: Vec<_> = self.seen.control_plane().map(|node| node.name.clone()).collect();
        let drain = self.seen.config.as_ref().map(|config| config.spec.rollout.control_plane.drain);
        let schedulable = self.seen.all_nodes().filter(|node| node.is_ready() && !node.unschedulable);
        let group = PlanGroup {
            stage: "Secrets encryption".into(),
            count: u32::try_from(nodes.len()).unwrap_or(u32::MAX),
            nodes,
            changes: vec![Difference::new(encryption::FIELD, &wanted, &keyring.to_string())],
            restarts: vec![Component::ApiServer.to_string()],
            drains: drain == Some(DrainMode::Always) && schedulable.take(2).count() > 1,
        };
        let purge =
            if wish.enabled { ". Then kubeturn's etcd snapshots are replaced, and etcd is defragmented" } else { "" };
        let note = format!("every Secret is rewritten, and the passes that restart each API server number {passes}");
        Some((group, note + purge))
    }

    fn outages(&self, groups: &[PlanGroup]) -> Vec<String> {
        let restarts =
            |component: Component| groups.iter().any(|group| group.restarts.contains(&component.to_string()));
        let nodes = self.seen.control_plane().count();
        let has_stand_in = self.seen.config.as_ref().is_some_and(|config| config.spec.rollout.control_plane.stand_in);
        let api = match nodes {
            1 | 2 if restarts(Component::Etcd) => {
                Some("the API is down while etcd restarts, since it cannot spare a member")
            }
            1 if restarts(Component::ApiServer) && !has_stand_in => {
                Some("the API is down while its only server restarts; rollout.controlPlane.standIn avoids that")
            }
            _ => None,
        };
        let switches_mode = groups.iter().flat_map(|group| &group.changes).any(|c| c.field == "kubeProxy.config.mode");
        let services =
            switches_mode.then_some("each node is without Service rules for a moment when kube-proxy changes mode");
        api.into_iter().chain(services).map(String::from).collect()
    }

    fn obstacles(&self, shares: &[Share]) -> Vec<String> {
        let planes = shares.iter().filter(|share| share.node.is_control_plane).filter_map(|share| {
            let restarts = self.ledger.rehearsed(share.node).map(|done| done.restarts.clone()).unwrap_or_default();
            let purpose = Purpose::of(self.seen, share.node, &restarts, kubeturn_api::Task::Apply);
            let view = self.ledger.etcd.as_ref().and_then(|sighting| sighting.view.as_ref());
            let view = view.filter(|_| gate::needs_etcd(self.seen, &restarts, purpose));
            let closed = gate::nodes(self.seen, share.node, &restarts, purpose).map(|wait| wait.message);
            closed.or_else(|| gate::etcd(self.seen, view?, share.node, purpose))
        });
        let waits = [self.upgrade_in_progress(), self.hold_back(Purpose::Change).filter(|_| !shares.is_empty())];
        let waits = waits.into_iter().flatten().filter(|wait| wait.reason != super::AWAITING_APPROVAL);
        planes.chain(waits.map(|wait| wait.message)).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
