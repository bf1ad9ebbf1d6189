//! Takes an extended CA to the workers when time is short and their stage is held up.

use kubeturn_api::Task;

use super::states::WorkerStates;
use super::{Stage, choose};
use crate::certificates::expiry::NOTICE;
use crate::rollout::context::Request;
use crate::rollout::shared::gate::Purpose;
use crate::rollout::shared::{authorities, waits};

/// An undo's order has the applied revision and waits for no rollout, so it changes nothing else on these workers.
pub fn hurry_new_ca(ctx: &mut Stage) {
    let (seen, ledger) = (ctx.seen, ctx.ledger());
    let is_urgent = authorities::for_workers(ledger).is_some_and(|extension| extension.old_end < seen.now + NOTICE);
    let failure = ledger.workers.failure.as_ref();
    if !is_urgent || failure.is_some_and(|failure| failure.undo_failed.is_some()) {
        return;
    }
    let is_held_up = !matches!(ctx.request, Request::Current)
        || ledger.rollout.failure.is_some()
        || failure.is_some()
        || waits::asked_for(seen, ledger, Purpose::Change).is_break();
    if !is_held_up {
        return;
    }
    let states = WorkerStates::for_applied(seen, ledger);
    let mut behind: Vec<_> = states.all.iter().collect();
    behind.retain(|it| it.has_settings && authorities::has_old_copy(ledger, seen.workers.certificates(&it.node.name)));
    choose::claim_at_once(ctx, &states, &behind, Task::Undo);
}
