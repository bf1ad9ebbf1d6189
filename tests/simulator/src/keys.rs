//! The Secrets in etcd, and what a host does about encryption keys.

use std::collections::BTreeSet;

use kubeturn_api::{Batch, CampaignTask, KeyOrder, KeyReport, KeyState, Keyring, Order, SealedKey};
use kubeturn_core::encryption;

const COUNT: usize = 7;
const BATCH: usize = 3;
/// Clients keep writing the first few. Only a sweep reaches the rest.
const BUSY: usize = 2;

#[derive(Clone)]
pub struct Secrets {
    /// The key that each is stored with.
    pub stored: Vec<Option<String>>,
    /// A webhook refuses writes of the last.
    pub is_refused: bool,
    /// The hosts that have purged since a Secret was last rewritten, in order.
    pub purged: Vec<String>,
    /// etcd is of a version that must not be defragmented.
    pub is_etcd_old: bool,
    minted: u32,
}

impl Default for Secrets {
    fn default() -> Self {
        Self { stored: vec![None; COUNT], is_refused: false, purged: Vec::new(), is_etcd_old: false, minted: 0 }
    }
}

impl Secrets {
    pub(crate) fn in_use(&self) -> BTreeSet<String> {
        self.stored.iter().flatten().cloned().collect()
    }

    pub(crate) fn write(&mut self, turn: usize, through: &Keyring) {
        self.stored[turn % BUSY].clone_from(&through.writes);
    }

    fn rewrite(&mut self, from: usize, keys: &Keys) -> Batch {
        let writes = keys.keyring.writes.as_ref();
        let mut batch = Batch { next: (from + BATCH < COUNT).then(|| (from + BATCH).to_string()), ..Batch::default() };
        for (index, key) in self.stored.iter_mut().enumerate().skip(from).take(BATCH) {
            if let Some(unread) = key.as_ref().filter(|key| !keys.keyring.reads.contains(*key)) {
                (batch.left, batch.obstacle) = (1, Some("shop/old: cannot be decrypted".into()));
                batch.retired.extend(keys.kept.get(unread).cloned());
            } else if key.as_ref() != writes && self.is_refused && index == COUNT - 1 {
                (batch.left, batch.obstacle) = (1, Some("shop/last: the webhook denied the request".into()));
            } else if key.as_ref() != writes {
                (*key, batch.rewritten) = (writes.cloned(), batch.rewritten + 1);
                self.purged.clear();
            }
        }
        batch
    }
}

#[derive(Clone, Default)]
pub struct Keys {
    /// What its API server has, outside a change.
    pub keyring: Keyring,
    pub is_hand_made: bool,
    /// Every key that it has had.
    pub kept: BTreeSet<String>,
}

impl Keys {
    /// A host's name stands for its public key and its address.
    fn has(&self, host: &str, key: &String, order: &KeyOrder) -> Result<(), String> {
        let is_sent = order.sealed.iter().any(|sealed| sealed.name == *key && sealed.recipient == host);
        let has_it = self.kept.contains(key) || self.keyring.reads.contains(key) || is_sent;
        if has_it { Ok(()) } else { Err(format!("this node does not have the key {key}")) }
    }

    pub(crate) fn wanted(&self, order: &Order, secrets: &Secrets) -> Result<Keyring, String> {
        let Some(keys) = order.keys.as_ref().filter(|_| !self.is_hand_made) else { return Ok(self.keyring.clone()) };
        let in_use = if self.keyring.reads.is_disjoint(&keys.drops) { BTreeSet::new() } else { secrets.in_use() };
        let wanted = encryption::merge(&self.keyring, keys, &in_use);
        wanted.reads.iter().try_for_each(|key| self.has(&order.node, key, keys))?;
        Ok(wanted)
    }

    pub(crate) fn report(&self, order: &Order) -> Option<KeyReport> {
        let state = KeyState {
            public_key: order.node.clone(),
            address: order.node.clone(),
            keyring: self.keyring.clone(),
            is_loaded: true,
            holds: &self.kept | &self.keyring.reads,
            foreign: self.is_hand_made.then(|| "the flag names another file".into()),
        };
        order.keys.as_ref().map(|_| KeyReport { state, ..KeyReport::default() })
    }

    pub(crate) fn run_task(
        &self,
        order: &Order,
        secrets: &mut Secrets,
        servers: &[String],
    ) -> Result<KeyReport, String> {
        let (mut report, keys) = self.report(order).zip(order.keys.as_ref()).ok_or("no keys")?;
        let seal =
            |name: &String, to: &String| SealedKey { name: name.clone(), recipient: to.clone(), text: "x".into() };
        match keys.task.as_ref().ok_or("no task")? {
            CampaignTask::RollCall if keys.keyring.reads.is_empty() => {}
            CampaignTask::RollCall => report.servers = servers.into(),
            CampaignTask::Generate { version, recipients } => {
                secrets.minted += 1;
                let name = encryption::key_name(*version, &secrets.minted.to_string());
                report.sealed = recipients.iter().map(|to| seal(&name, to)).collect();
            }
            CampaignTask::Seal(wanted) => {
                wanted.iter().try_for_each(|(name, _)| self.has(&order.node, name, keys))?;
                report.sealed = wanted.iter().map(|(name, to)| seal(name, to)).collect();
            }
            CampaignTask::Rewrite { .. } if self.keyring != keys.keyring => {
                return Err("its server has other keys".into());
            }
            CampaignTask::Rewrite { from } => {
                report.batch = Some(secrets.rewrite(from.parse().unwrap_or(0), self));
            }
            CampaignTask::Rotation(_) | CampaignTask::Upgrade(_) => {}
            CampaignTask::Purge => {
                secrets.purged.push(order.node.clone());
                report.leftover = secrets.is_etcd_old.then(|| "etcd 3.5.16 is not safe to defragment".into());
            }
        }
        Ok(report)
    }
}
