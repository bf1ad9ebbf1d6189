//! When a stage that has failed stops putting its nodes back, and what status then says.

use kubeturn_api::OnFailure;

use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::ledger::Failure;
use crate::rollout::reason::Reason;

/// Goes on if there is a node to put back. `changed` names those that still have the change, and may be empty.
pub fn stall_if_over(failure: &Failure, on_failure: OnFailure, changed: &str) -> Flow {
    let Failure { reason, message, undo_failed, .. } = failure;
    if changed.is_empty() {
        return Progress::stalled(reason.clone(), message).wait();
    }
    if let Some(why) = undo_failed {
        let message = format!("{message} Putting back {changed} then failed on {why}");
        return Progress::stalled(Reason::UndoFailed, message).wait();
    }
    if on_failure == OnFailure::Halt {
        let message = format!("{message} Left as changed, since onFailure is Halt: {changed}");
        return Progress::stalled(reason.clone(), message).wait();
    }
    GO_ON
}
