//! The workers' stage. It rehearses before the control plane changes, starts after it, and commits, publishes and
//! undoes on its own.
//!
//! The ledger holds only the workers that are in hand or in trouble. What each of the others runs is in its own
//! report, so the ledger does not grow with the cluster. A node that lies there misleads only about itself.

mod census;
mod publish;
mod record;
mod roll;
mod visit;

pub use census::{Census, configuration};
pub use record::{Fleet, Visit, VisitStep};

use crate::list_first;

const MOST_NAMED: usize = 5;

/// Names nodes in a message.
pub(super) fn some<T: ToString>(names: impl IntoIterator<Item = T>) -> String {
    list_first(MOST_NAMED, names)
}
