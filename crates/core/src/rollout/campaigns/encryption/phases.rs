//! The phases of Secrets encryption.
//!
//! None is undone. Servers before and after each can live with one another, so a pass may stop anywhere, while going
//! back could take away a key that a Secret has just been written with.

use std::collections::BTreeSet;

use kubeturn_api::{Batch, EncryptionPass};

use crate::encryption::FIELD;
use crate::rollout::campaigns::campaign::{Ctx, Phase, Reach, Undo};
use crate::rollout::campaigns::passes;
use crate::rollout::decision::Progress;
use crate::rollout::reason::Reason;

pub fn describe(phase: EncryptionPass) -> Phase {
    const EVERY_API_SERVER: &[Reach] = &[Reach::ControlPlane];
    const ONLY_TASKS: &[Reach] = &[];
    let (name, reaches) = match phase {
        // One node makes a key, and seals it to the others.
        EncryptionPass::Generate => ("Generate", ONLY_TASKS),
        // Every server learns to read with it.
        EncryptionPass::Read => ("Read", EVERY_API_SERVER),
        // Every server writes with it, or in the clear.
        EncryptionPass::Write => ("Write", EVERY_API_SERVER),
        // Every Secret is stored anew.
        EncryptionPass::Rewrite => ("Rewrite", ONLY_TASKS),
        // Every server gives up the other keys.
        EncryptionPass::Drop => ("Drop", EVERY_API_SERVER),
        // Each node clears out the Secrets' earlier forms.
        EncryptionPass::Purge => ("Purge", ONLY_TASKS),
    };
    Phase { name, reaches, undo: Undo::Impossible }
}

/// Takes the record's keyring to every server. Returns what status says.
pub fn begin_pass(ctx: &mut Ctx, phase: EncryptionPass) -> Progress {
    passes::begin_pass(ctx, &describe(phase));
    let record = ctx.encryption();
    record.phase = Some(phase);
    record.scan = Batch::default();
    record.scans = 0;
    let keyring = record.keyring.clone().unwrap_or_default();
    record.sealed.retain(|key| keyring.reads.contains(&key.name));
    Progress::working(Reason::Planning, format!("{FIELD} is to be {keyring}"))
}

/// Has every server read with these keys too, until a scan shows that nothing uses them.
pub fn read_also(ctx: &mut Ctx, keys: BTreeSet<String>) -> Progress {
    let record = ctx.encryption();
    let keyring = record.keyring.get_or_insert_default();
    keyring.reads.extend(keys);
    record.drops.retain(|key| !keyring.reads.contains(key));
    record.is_clean = false;
    begin_pass(ctx, EncryptionPass::Read)
}
