//! Gets the keyring's keys to the nodes that lack them, and learns of keys that only a node has.

use std::collections::BTreeSet;

use kubeturn_api::{Batch, CampaignTask, EncryptionPass, MOST_KEYS};

use crate::rollout::{Decision, Node, Pass, Policy, Progress, gate};

impl Pass<'_> {
    /// `None` once every pending node that is up can make the keyring.
    pub(in crate::rollout) fn supply_keys(&mut self, pending: &[&Node], policy: &Policy) -> Option<Decision> {
        // Whatever was learnt of the whole cluster must be learnt again once these have changed.
        self.ledger.forget_roll_call();
        self.ledger.campaign.rest.take_if(|rest| rest.reason == super::REWRITE_BLOCKED);
        self.ledger.encryption.sweep = Batch::default();
        self.ledger
            .errands
            .retain(|_, e| !matches!(e.chore, Some(CampaignTask::Rewrite { .. } | CampaignTask::Generate { .. })));
        self.ledger.encryption.keyring.as_ref()?;

        let up: Vec<_> = pending.iter().copied().filter(|node| node.is_ready()).collect();
        if let Some(asking) = self.ask_unknown(&up, policy) {
            return Some(asking);
        } else if let Some(adopted) = self.adopt_keys(&up) {
            return Some(adopted.into());
        }
        let record = &self.ledger.encryption;
        let mut missing = Vec::new();
        for (node, state) in up.iter().filter_map(|node| Some((node, record.state(node)?))) {
            let lacking = record.keyring.iter().flat_map(|keyring| &keyring.reads).filter(|k| !record.can_get(node, k));
            missing.extend(lacking.filter(|_| state.foreign.is_none()).map(|k| (k.clone(), state.public_key.clone())));
        }
        let (key, _) = missing.first()?.clone();
        missing.retain(|(name, _)| *name == key);
        missing.truncate(MOST_KEYS);
        let sources: Vec<_> =
            self.seen.control_plane().filter(|node| node.is_ready() && record.can_get(node, &key)).collect();
        if sources.is_empty() {
            return Some(self.do_without(&key, &up.first()?.name, policy));
        }
        let words = Progress::working("Sealing", format!("sealing the key {key} for the nodes that lack it"));
        Some(self.delegate(&sources, &CampaignTask::Seal(missing), words, policy))
    }

    fn ask_unknown(&mut self, nodes: &[&Node], policy: &Policy) -> Option<Decision> {
        let unknown: Vec<_> = nodes.iter().copied().filter(|n| self.ledger.encryption.state(n).is_none()).collect();
        (!unknown.is_empty()).then(|| self.ask(&unknown, policy))
    }

    /// No node that is known to be up has the key.
    fn do_without(&mut self, key: &String, node: &str, policy: &Policy) -> Decision {
        let all: Vec<_> = self.seen.control_plane().collect();
        if let Some(down) = all.iter().find(|node| !node.is_ready()) {
            return gate::node_down(down).into();
        } else if let Some(asking) = self.ask_unknown(&all, policy) {
            return asking;
        }
        let record = &mut self.ledger.encryption;
        let keyring = record.keyring.get_or_insert_default();
        if keyring.writes.as_ref() == Some(key) {
            // So that a retry asks again.
            record.states.clear();
            let why = format!(
                "no control-plane node has the key {key}. Restore kubeturn/encryption.yaml in kubeadm's certificates folder from a backup, then retry"
            );
            return self.stop(node, "KeyMissing", &why).into();
        }
        // It went with the only node that had it, as when that one made it and was then removed.
        keyring.reads.remove(key);
        self.begin_key_pass(EncryptionPass::Read).into()
    }

    /// A node may have joined with an old bundle, or the ledger may be older than the nodes. Every server then reads
    /// with that node's keys too, until a sweep shows that nothing uses them. `None` if there is no such key.
    pub(super) fn adopt_keys(&mut self, nodes: &[&Node]) -> Option<Progress> {
        let record = &mut self.ledger.encryption;
        let commonest = record.commonest();
        let keyring = record.keyring.as_mut()?;
        let mut unknown = BTreeSet::new();
        // No server may begin to write with a key that the others have yet to read with.
        let is_unread = |key| record.states.values().all(|state| !state.keyring.reads.contains(key));
        if keyring.writes.as_ref().is_some_and(is_unread) && !commonest.reads.is_empty() {
            keyring.writes = commonest.writes;
            unknown = commonest.reads;
        }
        for state in nodes.iter().filter_map(|node| record.states.get(&node.uid)).filter(|s| s.foreign.is_none()) {
            let own = &state.keyring;
            if own.writes != keyring.writes || !state.is_loaded {
                record.is_clean = false;
                record.pass.get_or_insert(EncryptionPass::Write);
            }
            let kept = own.reads.difference(&record.drops).chain(&own.writes);
            unknown.extend(kept.filter(|key| !keyring.reads.contains(*key)).cloned());
        }
        (!unknown.is_empty()).then(|| self.read_also(unknown))
    }

    pub(super) fn read_also(&mut self, keys: BTreeSet<String>) -> Progress {
        let record = &mut self.ledger.encryption;
        let keyring = record.keyring.get_or_insert_default();
        keyring.reads.extend(keys);
        record.drops.retain(|key| !keyring.reads.contains(key));
        record.is_clean = false;
        self.begin_key_pass(EncryptionPass::Read)
    }
}
