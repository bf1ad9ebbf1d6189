//! The campaign that turns Secrets encryption on and off, and rotates its key.
//!
//! The ledger has one keyring, which every order to apply carries, whatever its revision. It moves one
//! [step](crate::encryption::next) after each roll call that shows it on every server. No undo carries it, so nothing
//! takes it back.

mod purge;
mod record;
mod supply;

use kubeturn_api::{Batch, CampaignTask, EncryptionPass, KeyReport, Keyring, SecretsEncryption};

pub use record::Encryption;

use super::gate::Purpose;
use super::{Decision, Effect, Node, Pass, Policy, Progress};
use crate::encryption::{self, FIELD, Step};
use crate::kubeadm;

/// One sweep rewrites and the next confirms. More mean that something writes Secrets past the API servers.
const MOST_SWEEPS: u32 = 3;
const REWRITE_BLOCKED: &str = "RewriteBlocked";

impl Pass<'_> {
    /// For when every node has taken the revision and the last pass. `None` once there is nothing to do.
    pub(super) fn roll_encryption(&mut self, policy: &Policy) -> Option<Decision> {
        let wish = self.follow_wish()?;
        if self.ledger.encryption.pass.is_none() {
            return None;
        } else if let Some(wait) = self.upgrade_in_progress().or_else(|| self.hold_back(Purpose::Change)) {
            return Some(wait.into());
        }
        let nodes: Vec<_> = self.seen.control_plane().collect();
        let known = self.ledger.encryption.states.values().map(|state| state.address.clone()).collect();
        if let Some(wait) = self.call_roll(&known, policy).or_else(|| self.confirm_keyring(&nodes).map(Into::into)) {
            return Some(wait);
        }
        let record = &self.ledger.encryption;
        let keyring = record.keyring.clone()?;
        let step = encryption::next(wish, &keyring, record.incoming.as_ref(), record.is_clean);
        // Only while every node has the file, since an upgrade or a join uses the flag at once.
        let removes_file = step == Some(Step::Drop) && keyring.writes.is_none();
        if let Some(publishing) = self.publish_flag(record.has_keys() && !removes_file) {
            return Some(publishing);
        }
        let Some(step) = step else {
            if let Some(purging) = self.purge_next(&nodes, policy) {
                return Some(purging);
            }
            let record = &mut self.ledger.encryption;
            (record.pass, record.incoming, record.sealed, record.purged) = (None, None, Vec::new(), None);
            self.ledger.restart_campaign();
            return None;
        };
        Some(self.take_step(step, keyring, &nodes, policy))
    }

    /// `None` if kubeturn has no say in the keys.
    fn follow_wish(&mut self) -> Option<SecretsEncryption> {
        let (seen, ledger) = (self.seen, &mut self.ledger);
        let record = &mut ledger.encryption;
        record.states.retain(|uid, _| seen.control_plane().any(|node| node.uid == *uid));
        let is_taken_over = record.states.values().any(|state| state.foreign.is_some())
            || seen.kubeadm.as_ref().is_ok_and(|stored| encryption::foreign_in(&stored.config).is_some());
        let is_unused = !record.has_keys() && record.pass != Some(EncryptionPass::Drop);
        match ledger.rollout.revision.settings.secrets_encryption {
            Some(wish) if record.wish != Some(wish) => {
                let first = if wish.enabled { EncryptionPass::Generate } else { EncryptionPass::Write };
                (record.wish, record.pass, record.rewritten) = (Some(wish), Some(first), 0);
            }
            None if record.wish.is_some() && (is_unused || is_taken_over) => *record = Encryption::default(),
            _ => return record.wish,
        }
        ledger.restart_campaign();
        ledger.encryption.wish
    }

    /// `None` if the roll call shows the keyring on every server.
    fn confirm_keyring(&mut self, nodes: &[&Node]) -> Option<Progress> {
        let record = &mut self.ledger.encryption;
        if let Some((node, why)) = nodes.iter().find_map(|node| Some((node, record.state(node)?.foreign.clone()?))) {
            return Some(self.stop(&node.name, "Refused", &encryption::left_alone(&why)));
        }
        record.drops.clear();
        // Keys that are there already come from an earlier ledger.
        let commonest = record.commonest();
        let keyring = record.keyring.get_or_insert(commonest).clone();
        if let Some(adopted) = self.adopt_keys(nodes) {
            return Some(adopted);
        }
        let state = |node: &Node| self.ledger.encryption.state(node);
        let has_it = |node: &Node| state(node).is_some_and(|state| state.is_loaded && state.keyring == keyring);
        let behind: Vec<_> = nodes.iter().copied().filter(|node| !has_it(node)).collect();
        (!behind.is_empty()).then(|| self.repeat_pass(&behind, &format!("{FIELD} should be {keyring}, and is not")))
    }

    fn take_step(&mut self, step: Step, keyring: Keyring, nodes: &[&Node], policy: &Policy) -> Decision {
        let record = &mut self.ledger.encryption;
        match step {
            Step::Generate(version) => {
                record.pass = Some(EncryptionPass::Generate);
                let recipients = record.states.values().map(|state| state.public_key.clone()).collect();
                let words = Progress::working("Generating", format!("making a key of version {version}"));
                self.delegate(nodes, &CampaignTask::Generate { version, recipients }, words, policy)
            }
            Step::Write(writes) => {
                record.keyring = Some(Keyring { writes, ..keyring });
                (record.incoming, record.is_clean) = (None, false);
                self.begin_key_pass(EncryptionPass::Write).into()
            }
            Step::Rewrite => {
                record.pass = Some(EncryptionPass::Rewrite);
                (record.purged, record.leftover) = (keyring.writes.is_some().then(Default::default), None);
                let from = record.sweep.next.clone().unwrap_or_default();
                let message = format!("going through the Secrets in etcd, {} rewritten so far", record.rewritten);
                let refused = record.sweep.obstacle.iter().map(|obstacle| format!("not {obstacle}"));
                let words = Progress::working("Rewriting", message).and(refused);
                self.delegate(nodes, &CampaignTask::Rewrite { from }, words, policy)
            }
            Step::Drop => {
                let kept = Keyring { reads: keyring.writes.iter().cloned().collect(), writes: keyring.writes };
                (record.drops, record.incoming) = (&keyring.reads - &kept.reads, None);
                record.keyring = Some(kept);
                self.begin_key_pass(EncryptionPass::Drop).into()
            }
        }
    }

    fn begin_key_pass(&mut self, pass: EncryptionPass) -> Progress {
        self.ledger.begin_pass();
        let record = &mut self.ledger.encryption;
        (record.pass, record.sweep, record.sweeps) = (Some(pass), Batch::default(), 0);
        let keyring = record.keyring.clone().unwrap_or_default();
        record.sealed.retain(|key| keyring.reads.contains(&key.name));
        Progress::working("Planning", format!("{FIELD} is to be {keyring}"))
    }

    /// Waits for no pause, stall or upgrade: kubeadm would write API servers that cannot read the Secrets.
    pub(super) fn keep_flag(&mut self) -> Option<Decision> {
        let is_free = encryption::foreign_in(&self.seen.kubeadm.as_ref().ok()?.config).is_none();
        let is_wanted = self.ledger.encryption.is_published && self.seen.config.is_some();
        if is_free && is_wanted { self.publish_flag(true) } else { None }
    }

    /// `None` once `kubeadm-config` has the flag, or lacks it.
    fn publish_flag(&mut self, is_set: bool) -> Option<Decision> {
        self.ledger.encryption.is_published = is_set;
        let stored = &self.seen.kubeadm.as_ref().ok()?.config;
        let entries = encryption::published(stored, is_set);
        if entries.read(stored) == entries {
            // A join that began without the flag must show in the roll call.
            self.ledger.encryption.publishing.take()?;
            self.ledger.forget_roll_call();
            return Some(Progress::working("Publishing", "updating kubeadm-config").into());
        }
        let attempt = self.ledger.encryption.publishing.unwrap_or_else(|| self.ledger.next_attempt(self.seen.now));
        self.ledger.encryption.publishing = Some(attempt);
        let effect = Effect::Publish { config: kubeadm::apply(stored, &[entries]), attempt };
        Some(Progress::working("Publishing", "updating kubeadm-config").doing(effect))
    }

    pub(super) fn take_key_chore(&mut self, node: &str, chore: &CampaignTask, report: &KeyReport) {
        let record = &mut self.ledger.encryption;
        let made = report.sealed.first().map(|key| &key.name);
        match (chore, &report.batch) {
            (CampaignTask::RollCall, _) => {}
            (CampaignTask::Purge, _) => self.take_purge(node, report),
            (CampaignTask::Seal(_), _) if made.is_some() => record.sealed.extend(report.sealed.iter().cloned()),
            (CampaignTask::Generate { version, .. }, _)
                if made.and_then(|key| encryption::version(key)) == Some(*version) =>
            {
                record.keyring.get_or_insert_default().reads.extend(made.cloned());
                record.incoming = made.cloned();
                record.sealed.extend(report.sealed.iter().cloned());
                self.begin_key_pass(EncryptionPass::Read);
            }
            (CampaignTask::Rewrite { .. }, Some(batch)) if !batch.retired.is_empty() => {
                self.read_also(batch.retired.clone());
            }
            (CampaignTask::Rewrite { .. }, Some(batch)) => self.take_batch(node, batch),
            _ => drop(self.rest(node, super::campaign::BLOCKED, &format!("{node} gave an answer to another question"))),
        }
    }

    fn take_batch(&mut self, node: &str, batch: &Batch) {
        let record = &mut self.ledger.encryption;
        record.rewritten = record.rewritten.saturating_add(batch.rewritten);
        record.sweep = Batch {
            rewritten: record.sweep.rewritten.saturating_add(batch.rewritten),
            left: record.sweep.left.saturating_add(batch.left),
            obstacle: record.sweep.obstacle.take().or(batch.obstacle.clone()),
            ..batch.clone()
        };
        if batch.next.is_some() {
            return;
        }
        let Batch { rewritten, left, obstacle, .. } = std::mem::take(&mut record.sweep);
        record.is_clean = rewritten == 0 && left == 0;
        record.sweeps += u32::from(rewritten > 0 && left == 0);
        let why = match obstacle {
            _ if record.is_clean => None,
            Some(obstacle) => {
                Some(format!("{left} of the Secrets cannot be rewritten, so every key stays: {obstacle}"))
            }
            None => (record.sweeps > MOST_SWEEPS).then(|| "Secrets keep being stored in the old way".into()),
        };
        self.ledger.forget_roll_call();
        if let Some(why) = why {
            self.rest(node, REWRITE_BLOCKED, &why);
        }
    }
}
