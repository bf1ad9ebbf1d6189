//! Gets the keyring's keys to the nodes that lack them, and learns of keys that only a node has.

use std::collections::BTreeSet;

use kubeturn_api::{CampaignTask, EncryptionPass, MOST_KEYS};

use super::{keys, phases};
use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::campaigns::{passes, tasks};
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::EncryptionRecord;
use crate::rollout::reason::Reason;

/// Goes on once every pending node that is up can make the keyring. One key travels at a time.
pub fn give_keys(ctx: &mut Ctx, pending: &[&Node]) -> Flow {
    if ctx.ledger().encryption.keyring.is_none() {
        return GO_ON;
    }
    let up: Vec<_> = pending.iter().copied().filter(|node| node.is_ready()).collect();
    ask_unknown_nodes(ctx, &up)?;
    adopt_keys(ctx, &up)?;

    let record = &ctx.ledger().encryption;
    let mut missing = missing_keys(record, &up);
    let Some((key, _)) = missing.first().cloned() else { return GO_ON };
    missing.retain(|(name, _)| *name == key);
    missing.truncate(MOST_KEYS);
    let sources = ctx.seen.control_plane().filter(|node| node.is_ready() && keys::can_get(record, node, &key));
    let sources: Vec<_> = sources.collect();
    if sources.is_empty() {
        return do_without(ctx, &key, &up[0].name);
    }
    let progress = Progress::working(Reason::Sealing, format!("sealing the key {key} for the nodes that lack it"));
    tasks::ask_one_of(ctx, &sources, &CampaignTask::Seal(missing), &progress)
}

/// Each key's name, with the public key of a node that lacks it.
fn missing_keys(record: &EncryptionRecord, nodes: &[&Node]) -> Vec<(String, String)> {
    let mut missing = Vec::new();
    for node in nodes {
        let Some(state) = record.states.get(&node.uid).filter(|state| state.foreign.is_none()) else { continue };
        for key in record.keyring.iter().flat_map(|keyring| &keyring.reads) {
            if !keys::can_get(record, node, key) {
                missing.push((key.clone(), state.public_key.clone()));
            }
        }
    }
    missing
}

fn ask_unknown_nodes(ctx: &mut Ctx, nodes: &[&Node]) -> Flow {
    let mut unknown = nodes.to_vec();
    unknown.retain(|node| !ctx.ledger().encryption.states.contains_key(&node.uid));
    tasks::ask_what_runs(ctx, &unknown)
}

/// No node that is known to be up has the key.
fn do_without(ctx: &mut Ctx, key: &String, node: &str) -> Flow {
    tasks::await_ready_nodes(ctx)?;
    ask_unknown_nodes(ctx, &ctx.seen.control_plane().collect::<Vec<_>>())?;
    let record = ctx.encryption();
    let keyring = record.keyring.get_or_insert_default();
    if keyring.writes.as_ref() == Some(key) {
        // So that a retry asks again.
        record.states.clear();
        let why = format!(
            "no control-plane node has the key {key}. Restore kubeturn/encryption.yaml in kubeadm's certificates \
             folder from a backup, then retry"
        );
        return passes::stall(ctx, node, Reason::KeyMissing, &why);
    }
    // It went with the only node that had it, as when that one made it and was then removed.
    keyring.reads.remove(key);
    phases::begin_pass(ctx, EncryptionPass::Read).wait()
}

/// A node may have joined with an old bundle, or the ledger may be older than the nodes. Every server then reads
/// with that node's keys too. Goes on if there is no such key.
pub fn adopt_keys(ctx: &mut Ctx, nodes: &[&Node]) -> Flow {
    let record = ctx.encryption();
    let commonest = keys::commonest(record);
    let Some(keyring) = &mut record.keyring else { return GO_ON };
    let mut unknown = BTreeSet::new();
    // No server may begin to write with a key that the others have yet to read with.
    let is_unread = |key| record.states.values().all(|state| !state.keyring.reads.contains(key));
    if keyring.writes.as_ref().is_some_and(is_unread) && !commonest.reads.is_empty() {
        keyring.writes = commonest.writes;
        unknown = commonest.reads;
    }
    for node in nodes {
        let Some(state) = record.states.get(&node.uid).filter(|state| state.foreign.is_none()) else { continue };
        let own = &state.keyring;
        if own.writes != keyring.writes || !state.is_loaded {
            record.is_clean = false;
            record.phase.get_or_insert(EncryptionPass::Write);
        }
        let kept = own.reads.difference(&record.drops).chain(&own.writes);
        unknown.extend(kept.filter(|key| !keyring.reads.contains(*key)).cloned());
    }
    if unknown.is_empty() { GO_ON } else { phases::read_also(ctx, unknown).wait() }
}
