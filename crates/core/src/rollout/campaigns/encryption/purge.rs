//! The last phase: each node clears out the Secrets as they were stored before. An etcd member answers nothing while
//! it is defragmented, so one node goes at a time, and nothing else is disturbed meanwhile.

use kubeturn_api::{CampaignTask, Component, EncryptionPass, KeyReport, one_line};

use crate::rollout::campaigns::campaign::Ctx;
use crate::rollout::campaigns::tasks;
use crate::rollout::cluster::Node;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::reason::Reason;
use crate::rollout::shared::gate::{self, Purpose};
use crate::rollout::shared::{jobs, read_only_jobs};

fn purging(node: &str, trouble: &str) -> Progress {
    Progress::working(Reason::Purging, format!("clearing old copies of the Secrets from {node}{trouble}")).on(node)
}

/// Goes on once every node has purged, or if none has to. etcd's leader goes last.
pub fn next_node(ctx: &mut Ctx, nodes: &[&Node]) -> Flow {
    let ledger = ctx.ledger();
    let Some(purged) = &ledger.encryption.purged else { return GO_ON };
    let left = nodes.iter().filter(|node| !purged.contains(&node.uid));
    let Some(node) = left.min_by_key(|node| ledger.leads_etcd(node)) else { return GO_ON };
    ctx.encryption().phase = Some(EncryptionPass::Purge);
    gate::nodes(ctx.seen, node, &[Component::Etcd].into(), Purpose::Change).let_through(node)?;
    tasks::ask_one_of(ctx, &[node], &CampaignTask::Purge, &purging(&node.name, ""))
}

/// Goes on unless a purge is out.
pub fn await_end(ctx: &Ctx) -> Flow {
    let mut out = ctx.ledger().read_only_jobs.iter();
    let Some((node, job)) = out.find(|(_, job)| job.campaign_task == Some(CampaignTask::Purge)) else { return GO_ON };
    let progress = purging(node, &jobs::trouble(ctx.seen, job.attempt));
    progress.until(read_only_jobs::deadline(job)).doing(read_only_jobs::keep_running(ctx))
}

pub fn take_answer(ctx: &mut Ctx, node: &str, answer: &KeyReport) {
    let node = ctx.seen.node(node);
    let record = ctx.encryption();
    let (Some(purged), Some(node)) = (&mut record.purged, node) else { return };
    purged.insert(node.uid.clone());
    if record.leftover.is_none() {
        record.leftover = answer.leftover.as_deref().map(one_line);
    }
}
