//! When something that came to nothing is tried again, and when it is given up.

use jiff::SignedDuration;

/// The pause doubles with each failure in a row, up to the longest.
#[derive(Clone, Copy)]
pub struct Retry {
    first_pause: SignedDuration,
    longest_pause: SignedDuration,
    /// `None` if it is never given up.
    most_failures: Option<u32>,
}

/// A change on a control-plane node or a worker. The pause lets a budget or an etcd member recover.
///
/// Only interruptions count as failures. A change that keeps being interrupted may be the cause, by exhausting the
/// node's memory for example.
pub const NODE: Retry = Retry::every(SignedDuration::from_secs(30)).at_most(3);
/// The alternative is an outage, so it is never given up.
pub const RENEWAL: Retry = Retry::every(SignedDuration::from_mins(2));
pub const CERTIFICATE_LIST: Retry = Retry::every(SignedDuration::from_mins(10));
pub const INSPECTION: Retry = Retry::every(SignedDuration::from_mins(2));
/// Longer, since there may be thousands.
pub const WORKER_INSPECTION: Retry = Retry::every(SignedDuration::from_mins(15));
/// A campaign is safe wherever it stops, so whatever holds up its task is waited out.
pub const CAMPAIGN_TASK: Retry = Retry::every(SignedDuration::from_secs(15)).doubling_to(SignedDuration::from_mins(5));
/// Putting back what something else keeps undoing.
pub const REPAIR: Retry = Retry::every(SignedDuration::ZERO).at_most(MOST_REPAIRS);
pub const MOST_REPAIRS: u32 = 3;

/// Ends the message of a wait before the next try.
pub const WILL_TRY_AGAIN: &str = "; will try again";

impl Retry {
    const fn every(pause: SignedDuration) -> Self {
        Self { first_pause: pause, longest_pause: pause, most_failures: None }
    }

    const fn doubling_to(self, longest_pause: SignedDuration) -> Self {
        Self { longest_pause, ..self }
    }

    const fn at_most(self, failures: u32) -> Self {
        Self { most_failures: Some(failures), ..self }
    }

    /// The pause after this many failures in a row.
    pub fn pause(self, failures: u32) -> SignedDuration {
        let doublings = failures.saturating_sub(1).min(16);
        (self.first_pause * (1 << doublings)).min(self.longest_pause)
    }

    pub fn gives_up_after(self, failures: u32) -> bool {
        self.most_failures.is_some_and(|most| failures >= most)
    }
}

/// What status says of a node until its next try.
pub fn message(node: &str, why: &str) -> String {
    format!("{node}: {}{WILL_TRY_AGAIN}", why.trim_end_matches('.'))
}
