//! The phase that stores every Secret anew. A node scans them in batches, until a whole scan finds none to rewrite.

use std::collections::BTreeSet;

use kubeturn_api::{Batch, CampaignTask, EncryptionPass, Keyring};

use super::phases;
use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::campaigns::tasks;
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, Progress};
use crate::rollout::reason::Reason;

/// One scan rewrites and the next confirms. More mean that something writes Secrets past the API servers.
const MOST_SCANS: u32 = 3;

pub fn next_batch(ctx: &mut Ctx, nodes: &[&Node], keyring: &Keyring) -> Flow {
    let record = ctx.encryption();
    record.phase = Some(EncryptionPass::Rewrite);
    // Secrets that go back to the clear leave nothing to hide.
    record.purged = if keyring.writes.is_some() { Some(BTreeSet::new()) } else { None };
    record.leftover = None;
    let from = record.scan.next.clone().unwrap_or_default();
    let message = format!("going through the Secrets in etcd, {} rewritten so far", record.rewritten);
    let refused = record.scan.obstacle.iter().map(|obstacle| format!("not {obstacle}"));
    let progress = Progress::working(Reason::Rewriting, message).and(refused);
    tasks::ask_one_of(ctx, nodes, &CampaignTask::Rewrite { from }, &progress)
}

pub fn take_batch(ctx: &mut Ctx, node: &str, batch: &Batch) {
    if !batch.retired.is_empty() {
        phases::read_also(ctx, batch.retired.clone());
        return;
    }
    let record = ctx.encryption();
    record.rewritten = record.rewritten.saturating_add(batch.rewritten);
    record.scan = Batch {
        rewritten: record.scan.rewritten.saturating_add(batch.rewritten),
        left: record.scan.left.saturating_add(batch.left),
        obstacle: record.scan.obstacle.take().or(batch.obstacle.clone()),
        ..batch.clone()
    };
    if batch.next.is_none() {
        end_scan(ctx, node);
    }
}

fn end_scan(ctx: &mut Ctx, node: &str) {
    ctx.own().forget_roll_call();
    let record = ctx.encryption();
    let Batch { rewritten, left, obstacle, .. } = std::mem::take(&mut record.scan);
    record.is_clean = rewritten == 0 && left == 0;
    if record.is_clean {
        return;
    }
    if left == 0 {
        record.scans += 1;
    }
    if let Some(obstacle) = obstacle {
        let why = format!("{left} of the Secrets cannot be rewritten, so every key stays: {obstacle}");
        tasks::delay(ctx, node, Reason::RewriteBlocked, &why);
    } else if record.scans > MOST_SCANS {
        tasks::delay(ctx, node, Reason::RewriteBlocked, "Secrets keep being stored in the old way");
    }
}

/// A scan, like a new key, counts only if no server changed meanwhile.
pub fn abandon_scan(ctx: &mut Ctx) {
    ctx.own().delay.take_if(|delay| delay.reason == Reason::RewriteBlocked);
    ctx.encryption().scan = Batch::default();
    ctx.read_only_jobs().retain(|_, job| {
        !matches!(job.campaign_task, Some(CampaignTask::Rewrite { .. } | CampaignTask::Generate { .. }))
    });
}
