//! Moves from one phase to the next.

use kubeturn_api::{CampaignTask, EncryptionPass, KeyReport, Keyring};

use super::{flag, keys, phases, purge, rewrite, supply};
use crate::encryption::{self, FIELD, Step};
use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::campaigns::{passes, tasks};
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::EncryptionRecord;
use crate::rollout::reason::Reason;

pub fn follow_spec(ctx: &mut Ctx) {
    let (seen, asked) = (ctx.seen, ctx.ledger().rollout.revision.settings.secrets_encryption);
    let record = ctx.encryption();
    record.states.retain(|uid, _| seen.control_plane().any(|node| node.uid == *uid));
    let is_taken_over = record.states.values().any(|state| state.foreign.is_some())
        || seen.kubeadm.as_ref().is_ok_and(|stored| encryption::foreign_in(&stored.config).is_some());
    let is_unused = !keys::has_any(record) && record.phase != Some(EncryptionPass::Drop);
    match asked {
        Some(section) if record.section != asked => {
            record.section = asked;
            record.phase = Some(if section.enabled { EncryptionPass::Generate } else { EncryptionPass::Write });
            record.rewritten = 0;
        }
        // Otherwise the keys stay kubeturn's, although the spec no longer names them.
        None if record.section.is_some() && (is_unused || is_taken_over) => *record = EncryptionRecord::default(),
        _ => return,
    }
    passes::forget_phase(ctx);
}

pub fn advance(ctx: &mut Ctx) -> Flow {
    let nodes: Vec<_> = ctx.seen.control_plane().collect();
    confirm_keyring(ctx, &nodes)?;
    let record = &ctx.ledger().encryption;
    let (Some(section), Some(keyring)) = (record.section, record.keyring.clone()) else { return GO_ON };
    let step = encryption::next(section, &keyring, record.incoming.as_ref(), record.is_clean);
    // Only while every node has the file, since an upgrade or a join uses the flag at once.
    let removes_file = step == Some(Step::Drop) && keyring.writes.is_none();
    flag::publish(ctx, keys::has_any(record) && !removes_file)?;
    match step {
        Some(Step::Generate(version)) => generate(ctx, &nodes, version),
        Some(Step::Write(key)) => write_with(ctx, keyring, key),
        Some(Step::Rewrite) => rewrite::next_batch(ctx, &nodes, &keyring),
        Some(Step::Drop) => drop_other_keys(ctx, keyring),
        None => {
            purge::next_node(ctx, &nodes)?;
            finish(ctx);
            GO_ON
        }
    }
}

/// Goes on if the roll call shows the keyring on every server.
fn confirm_keyring(ctx: &mut Ctx, nodes: &[&Node]) -> Flow {
    for node in nodes {
        if let Some(why) = ctx.ledger().encryption.states.get(&node.uid).and_then(|state| state.foreign.clone()) {
            return passes::stall(ctx, &node.name, Reason::Refused, &encryption::left_alone(&why));
        }
    }
    let record = ctx.encryption();
    record.drops.clear();
    // Keys that are there already come from an earlier ledger.
    let commonest = keys::commonest(record);
    let keyring = record.keyring.get_or_insert(commonest).clone();
    supply::adopt_keys(ctx, nodes)?;

    let states = &ctx.ledger().encryption.states;
    let mut behind = nodes.to_vec();
    behind.retain(|node| !states.get(&node.uid).is_some_and(|state| state.is_loaded && state.keyring == keyring));
    if behind.is_empty() {
        return GO_ON;
    }
    passes::repeat_pass(ctx, &behind, &format!("{FIELD} should be {keyring}, and is not"))
}

fn generate(ctx: &mut Ctx, nodes: &[&Node], version: u32) -> Flow {
    let record = ctx.encryption();
    record.phase = Some(EncryptionPass::Generate);
    let recipients = record.states.values().map(|state| state.public_key.clone()).collect();
    let progress = Progress::working(Reason::Generating, format!("making a key of version {version}"));
    tasks::ask_one_of(ctx, nodes, &CampaignTask::Generate { version, recipients }, &progress)
}

pub fn take_new_key(ctx: &mut Ctx, answer: &KeyReport) {
    let name = answer.sealed.first().map(|key| key.name.clone());
    let record = ctx.encryption();
    record.keyring.get_or_insert_default().reads.extend(name.clone());
    record.incoming = name;
    record.sealed.extend(answer.sealed.iter().cloned());
    phases::begin_pass(ctx, EncryptionPass::Read);
}

/// With no key, Secrets are written in the clear.
fn write_with(ctx: &mut Ctx, keyring: Keyring, key: Option<String>) -> Flow {
    let record = ctx.encryption();
    record.keyring = Some(Keyring { writes: key, ..keyring });
    record.incoming = None;
    record.is_clean = false;
    phases::begin_pass(ctx, EncryptionPass::Write).wait()
}

fn drop_other_keys(ctx: &mut Ctx, keyring: Keyring) -> Flow {
    let kept = Keyring { reads: keyring.writes.iter().cloned().collect(), writes: keyring.writes };
    let record = ctx.encryption();
    record.drops = &keyring.reads - &kept.reads;
    record.incoming = None;
    record.keyring = Some(kept);
    phases::begin_pass(ctx, EncryptionPass::Drop).wait()
}

fn finish(ctx: &mut Ctx) {
    let record = ctx.encryption();
    record.phase = None;
    record.incoming = None;
    record.sealed.clear();
    record.purged = None;
    passes::forget_phase(ctx);
}
