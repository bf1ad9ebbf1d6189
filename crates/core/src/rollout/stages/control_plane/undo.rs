//! Puts back the control-plane nodes that took a revision which has failed, one at a time.

use kubeturn_api::Task;

use super::{Stage, failure};
use crate::list;
use crate::rollout::decision::{Flow, GO_ON};
use crate::rollout::shared::sequence::{self, Candidate};
use crate::rollout::shared::{gate, read_only_jobs, undo};

/// Goes on unless the rollout has failed. Under `RollBack`, it is called stalled only once every node is on the
/// applied revision again.
pub fn undo(ctx: &mut Stage) -> Flow {
    let Some(failure) = ctx.ledger().rollout.failure.clone() else { return GO_ON };
    read_only_jobs::withdraw(ctx, Task::Rehearse);

    let (seen, ledger) = (ctx.seen, ctx.ledger());
    let mut changed = Vec::new();
    for node in seen.control_plane() {
        if let Some(record) = ledger.nodes.get(&node.name)
            && record.revision.as_ref() != Some(&ledger.applied.id)
        {
            changed.push(Candidate { node, restarts: record.restarted.clone() });
        }
    }
    let names = list(changed.iter().map(|candidate| &candidate.node.name));
    undo::stall_if_over(&failure, ctx.policy.on_failure, &names)?;
    undo_next(ctx, changed).map_break(|decision| decision.rolling_back(&failure))
}

fn undo_next(ctx: &mut Stage, changed: Vec<Candidate>) -> Flow {
    failure::await_delay(ctx)?;
    let any = changed[0].node;
    match sequence::first(ctx.seen, ctx.ledger(), changed) {
        Some(next) => super::claim(ctx, next.node, next.restarts, Task::Undo),
        None => gate::node_down(any).wait(),
    }
}
