//! How long the controller waits between two reconciles.

use std::time::Duration;

use kubeturn_core::rollout::{self, Decision, Effect, Ledger, Snapshot, State};

/// Something is in hand that no watch tells of, such as an eviction or an API server that starts.
pub(crate) const BUSY: Duration = Duration::from_secs(1);
const WAITING: Duration = Duration::from_secs(5);
/// Lets the watches catch up with what a reconcile did to workers, or the next would do it again.
const CATCH_UP: Duration = Duration::from_millis(300);
/// A reconcile looks at every worker, so they are spaced out as the cluster grows, and each then handles more news.
const SPACING_PER_WORKER: Duration = Duration::from_micros(200);

pub(crate) struct Pause {
    pub at_least: Duration,
    /// News from a watch ends this part early.
    pub then_at_most: Duration,
}

impl Pause {
    pub const AFTER_CONFLICT: Self = Self { at_least: Duration::ZERO, then_at_most: Duration::from_millis(100) };

    /// `ledger` is the one in force now, and `is_written` says whether every NodeState is.
    pub fn after(decision: &Decision, seen: &Snapshot, ledger: &Ledger, is_written: bool) -> Self {
        let spacing = SPACING_PER_WORKER * u32::try_from(seen.workers.nodes.len()).unwrap_or(0);
        let at_least = match decision.effect {
            Some(Effect::Several(_)) => spacing.max(CATCH_UP),
            _ if !is_written => CATCH_UP,
            Some(_) => Duration::ZERO,
            None => spacing,
        };
        let then_at_most = match decision.effect {
            // Their results take a moment to show.
            Some(Effect::Evict(_) | Effect::DeleteJob(_) | Effect::Several(_)) => BUSY,
            None if is_written => with_nothing_to_do(decision.progress.state, seen, ledger),
            _ => Duration::ZERO,
        };
        Self { at_least, then_at_most }
    }
}

fn with_nothing_to_do(state: State, seen: &Snapshot, ledger: &Ledger) -> Duration {
    let has_addon_in_hand = ledger.addons.stages.values().any(|stage| stage.change.is_some() || stage.is_rehearsing());
    let is_working = state == State::Reconciling;
    if !seen.pods_to_evict.is_empty() || (is_working && (has_addon_in_hand || ledger.claim.is_some())) {
        BUSY
    } else if is_working || ledger.claim.is_some() {
        WAITING
    } else if state == State::Ready {
        rollout::rest(seen).unsigned_abs()
    } else {
        rollout::SHORT_REST.unsigned_abs()
    }
}
