//! Changes that take several passes over the control plane.
//!
//! A pass is an ordinary rollout of the revision that the nodes have already, with an order that carries something
//! more. Between two passes stands a roll call: every node says afresh what it runs, and no server may be unaccounted
//! for. Other work between them is a chore. Whoever runs a campaign picks each pass from those answers, so it needs no
//! memory of where a crash left it.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use kubeturn_api::{CampaignTask, Outcome, Report, Task, names};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::errands::ERRAND_TIMEOUT;
use super::failure::MOST_SETBACKS;
use super::ledger::{Delay, Errand};
use super::{Decision, Ledger, Node, Pass, Policy, Progress, gate};
use crate::list;

const FIRST_REST: SignedDuration = SignedDuration::from_secs(15);
const LONGEST_REST: SignedDuration = SignedDuration::from_mins(5);
pub(super) const BLOCKED: &str = "PassBlocked";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Campaign {
    /// The UIDs of the Nodes that have answered the roll call, and the API servers that they saw.
    answered: BTreeSet<String>,
    servers: BTreeSet<String>,
    /// The next chore waits for this.
    pub(super) rest: Option<Delay>,
    /// Rests in this pass, each twice as long as the last.
    rests: u32,
    /// How often a node was found without this pass after it had taken it.
    relapses: u32,
}

impl Ledger {
    /// Makes every node due. What was rehearsed or asked was for the pass before.
    pub(super) fn begin_pass(&mut self) {
        self.campaign = Campaign::default();
        self.errands.clear();
        self.rollout.rehearsed.clear();
        self.nodes.values_mut().for_each(|record| record.is_due = true);
    }

    pub(super) fn forget_roll_call(&mut self) {
        self.campaign.answered.clear();
        self.campaign.servers.clear();
    }

    /// For a new revision or another try.
    pub(super) fn restart_campaign(&mut self) {
        self.campaign = Campaign::default();
        self.errands.retain(|_, errand| errand.chore.is_none());
    }
}

impl Pass<'_> {
    /// `None` once every node has answered, and there is no other API server or etcd member. `known` are the addresses
    /// that the nodes have given for their own.
    pub(super) fn call_roll(&mut self, known: &BTreeSet<String>, policy: &Policy) -> Option<Decision> {
        let (seen, campaign) = (self.seen, &self.ledger.campaign);
        let silent: Vec<_> = seen.control_plane().filter(|node| !campaign.answered.contains(&node.uid)).collect();
        if let Some(down) = seen.control_plane().find(|node| !node.is_ready()) {
            return Some(gate::node_down(down).into());
        } else if !silent.is_empty() {
            return Some(self.ask(&silent, policy));
        }
        let view = self.ledger.etcd.as_ref().and_then(|sighting| sighting.view.as_ref());
        let server = campaign.servers.difference(known).next();
        let server = server.map(|address| format!("the API server at {address} has no Node labelled as control plane"));
        let stranger = server.or_else(|| gate::stranger(view?, seen))?;
        self.ledger.forget_roll_call();
        Some(self.rest("", BLOCKED, &format!("{stranger}, so it would miss the next pass")).into())
    }

    pub(super) fn ask(&mut self, nodes: &[&Node], policy: &Policy) -> Decision {
        let message = format!("asking {} what each runs", list(nodes.iter().map(|node| &node.name)));
        self.assign(nodes, &CampaignTask::RollCall, Progress::working("RollCall", message), policy)
    }

    /// Has one of these do the chore, unless it is in hand. After a failure it is another's turn.
    pub(super) fn delegate(
        &mut self,
        nodes: &[&Node],
        chore: &CampaignTask,
        words: Progress,
        policy: &Policy,
    ) -> Decision {
        let has_it =
            |node: &&Node| self.ledger.errands.get(&node.name).is_some_and(|e| e.chore.as_ref() == Some(chore));
        let next = || nodes.iter().copied().cycle().nth(self.ledger.campaign.rests as usize);
        let chosen = Vec::from_iter(nodes.iter().copied().find(has_it).or_else(next));
        self.assign(&chosen, chore, words, policy)
    }

    fn assign(&mut self, nodes: &[&Node], chore: &CampaignTask, words: Progress, policy: &Policy) -> Decision {
        self.ledger.campaign.rest.take_if(|rest| rest.until <= self.seen.now);
        if let Some(rest) = &self.ledger.campaign.rest {
            return Progress::working(&rest.reason, &rest.message).until(rest.until).into();
        }
        for node in nodes {
            if self.ledger.errands.get(&node.name).is_none_or(|errand| errand.chore.as_ref() != Some(chore)) {
                self.send(node, Task::Campaign, None).chore = Some(chore.clone());
            }
        }
        let oldest = nodes.iter().filter_map(|node| self.ledger.errands.get(&node.name)).min_by_key(|e| e.since);
        let Some(oldest) = oldest else { return words.into() };
        let words = Progress::working(&words.reason, words.message + &self.job_trouble(oldest.attempt));
        words.until(oldest.since + ERRAND_TIMEOUT).doing(self.run_errands(policy))
    }

    /// Stopping is always safe, so whatever holds up a chore is waited out.
    pub(super) fn rest(&mut self, node: &str, reason: &str, why: &str) -> Progress {
        let campaign = &mut self.ledger.campaign;
        // Nodes that are asked together also fail together.
        campaign.rests += u32::from(campaign.rest.is_none());
        let until = self.seen.now + (FIRST_REST * (1 << campaign.rests.clamp(1, 8)) / 2).min(LONGEST_REST);
        let why = why.trim_end_matches('.');
        let message = format!("{why}; will try again, or at once if the annotation {} changes", names::RETRY);
        campaign.rest = Some(Delay { node: node.into(), reason: reason.into(), message: message.clone(), until });
        Progress::working(reason, message).until(until)
    }

    pub(super) fn take_chore(&mut self, node: &str, errand: &Errand, report: Option<&Report>) {
        let done = report.filter(|report| report.outcome == Outcome::Succeeded);
        let (Some(chore), Some(done), Some(keys)) = (&errand.chore, done, done.and_then(|done| done.keys.as_ref()))
        else {
            let silence = || format!("no Job has run there{}", self.job_trouble(errand.attempt));
            let why = report.map_or_else(silence, |report| report.message.clone());
            self.rest(node, BLOCKED, &format!("{node}: {why}"));
            return;
        };
        if *chore == CampaignTask::RollCall {
            self.ledger.campaign.answered.insert(errand.uid.clone());
            self.ledger.campaign.servers.extend(keys.servers.iter().cloned());
            if done.etcd.is_some() {
                self.sight_etcd(node, done.etcd.clone());
            }
        }
        self.take_key_chore(node, chore, keys);
    }

    /// Sends a node through the pass again, unless something keeps taking it back.
    pub(super) fn repeat_pass(&mut self, nodes: &[&Node], why: &str) -> Progress {
        self.ledger.forget_roll_call();
        self.ledger.campaign.relapses += 1;
        let first = nodes.first().map_or("", |node| &node.name);
        if self.ledger.campaign.relapses > MOST_SETBACKS {
            let sequel = format!("Something keeps changing it; set the annotation {} to try again", names::RETRY);
            return self.stop(first, "DriftPersists", &format!("{why}. {sequel}"));
        }
        for node in nodes {
            self.ledger.nodes.get_mut(&node.name).into_iter().for_each(|record| record.is_due = true);
        }
        Progress::working("Correcting", format!("{first}: {why}"))
    }

    /// Stalls the rollout. No node is put back, since each is on the applied revision.
    pub(super) fn stop(&mut self, node: &str, reason: &str, why: &str) -> Progress {
        self.fail(node, reason, why);
        Progress::stalled(reason, format!("{node}: {why}"))
    }
}
