//! The last pass: each node clears out the Secrets as they were stored before. An etcd member answers nothing while it
//! is defragmented, so one node goes at a time, and nothing else is disturbed meanwhile.

use kubeturn_api::{CampaignTask, Component, EncryptionPass, EtcdMember, KeyReport, one_line};

use crate::rollout::errands::ERRAND_TIMEOUT;
use crate::rollout::gate::{self, Purpose};
use crate::rollout::sequence::is_member;
use crate::rollout::{Decision, Node, Pass, Policy, Progress};

fn purging(node: &str, trouble: &str) -> Progress {
    Progress::working("Purging", format!("clearing old copies of the Secrets from {node}{trouble}")).on(node)
}

impl Pass<'_> {
    /// `None` once every node has purged, or if none has to.
    pub(super) fn purge_next(&mut self, nodes: &[&Node], policy: &Policy) -> Option<Decision> {
        let purged = self.ledger.encryption.purged.as_ref()?;
        let members = self.ledger.etcd.iter().flat_map(|sighting| &sighting.view).flat_map(|view| &view.members);
        let leads = |node: &&Node| {
            members.clone().any(|member: &EtcdMember| member.leader && is_member(member, &node.name, &node.addresses))
        };
        let node = nodes.iter().copied().filter(|node| !purged.contains(&node.uid)).min_by_key(leads)?;
        self.ledger.encryption.pass = Some(EncryptionPass::Purge);
        let closed = gate::nodes(self.seen, node, &[Component::Etcd].into(), Purpose::Change);
        Some(match closed.or_else(|| self.visits_in_hand()) {
            Some(wait) => wait.into(),
            None => self.delegate(&[node], &CampaignTask::Purge, purging(&node.name, ""), policy),
        })
    }

    /// Like a claim, a purge that is out is seen to its end whatever has become of the spec.
    pub(in crate::rollout) fn await_purge(&self) -> Option<Decision> {
        let (node, errand) =
            self.ledger.errands.iter().find(|(_, errand)| errand.chore == Some(CampaignTask::Purge))?;
        let policy = self.seen.config.as_ref().and_then(|config| Policy::new(&config.spec.rollout).ok());
        let words = purging(node, &self.job_trouble(errand.attempt)).until(errand.since + ERRAND_TIMEOUT);
        Some(words.doing(self.run_errands(&policy.unwrap_or_default())))
    }

    pub(super) fn take_purge(&mut self, node: &str, report: &KeyReport) {
        let record = &mut self.ledger.encryption;
        if let (Some(purged), Some(node)) = (&mut record.purged, self.seen.node(node)) {
            purged.insert(node.uid.clone());
            record.leftover = record.leftover.take().or(report.leftover.as_deref().map(one_line));
        }
    }
}
