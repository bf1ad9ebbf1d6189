//! Stops when a node has taken changes that the ledger does not know.
//!
//! A restore of etcd rewinds the ledger, the spec and any pause, but no host. Going on would take the nodes back to a
//! spec that nobody may want.

use kubeturn_api::{Report, names, one_line};

use super::Stage;
use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::Ahead;
use crate::rollout::reason::Reason;

pub fn note_if_ahead(ctx: &mut Stage, node: &str, report: &Report) {
    if report.is_ahead {
        let retry = ctx.seen.config.as_ref().and_then(|config| config.retry.clone());
        ctx.own().ahead.get_or_insert(Ahead { node: node.into(), message: one_line(&report.message), retry });
    }
}

/// Goes on if no node is ahead, or the user has since asked for another try.
pub fn stall_if_ahead(ctx: &mut Stage) -> Flow {
    let (Some(ahead), Some(config)) = (ctx.ledger().ahead.clone(), &ctx.seen.config) else { return GO_ON };
    if config.retry.is_none() || config.retry == ahead.retry {
        let message = format!(
            "{}: {}. etcd or the ledger has probably been restored, so the spec may be older than what the nodes run, and \
             nothing is changed. Apply the spec that you want, then set the annotation {}",
            ahead.node,
            ahead.message,
            names::RETRY
        );
        return Progress::stalled(Reason::LedgerBehind, message).on(&ahead.node).wait();
    }
    ctx.read_only_jobs().clear();
    let own = ctx.own();
    *own.ahead = None;
    // Each node plans from what it holds, so the ledger need not know what that is.
    for record in own.nodes.values_mut() {
        record.last_change = None;
        record.is_due = true;
    }
    GO_ON
}
