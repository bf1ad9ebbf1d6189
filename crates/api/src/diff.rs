//! How a text would change, for a person to review.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::message::printable;

/// In bytes, for all the diffs of one node that the ledger holds while a revision awaits approval.
pub const STORED_DIFF_LIMIT: usize = 32 << 10;
/// The same for `kubeturn plan`, which stores none.
pub const DIFF_LIMIT: usize = 96 << 10;
pub const MOST_DIFFS: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// The file, Corefile or patches, as the spec names them.
    #[schemars(length(max = 200))]
    pub name: String,
    /// The hunks of a unified diff.
    #[schemars(length(max = DIFF_LIMIT))]
    pub text: String,
}

impl Diff {
    /// Makes them safe to show, and cuts them to `limit` bytes in all. One that is cut ends by saying so.
    pub fn fit(diffs: &[Self], limit: usize) -> Vec<Self> {
        /// For the last line of each.
        const RESERVED: usize = MOST_DIFFS * 64;
        let (mut fitted, mut room) = (Vec::new(), limit - RESERVED);
        for diff in diffs.iter().take(MOST_DIFFS) {
            let (mut shown, mut left_out) = (Vec::new(), 0);
            for line in diff.text.lines().map(printable) {
                if left_out == 0 && line.len() < room {
                    room -= line.len() + 1;
                    shown.push(line);
                } else {
                    left_out += 1;
                }
            }
            if left_out > 0 {
                shown.push(format!("\\ {left_out} more lines are not shown"));
            }
            fitted
                .push(Self { name: printable(&diff.name).chars().take(200).collect(), text: shown.join("\n") + "\n" });
        }
        fitted
    }
}
