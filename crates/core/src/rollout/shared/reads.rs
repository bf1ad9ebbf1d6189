//! Holds up work whose part of the snapshot could not be read. An empty part would look as if all were gone.

use crate::rollout::decision::{Flow, GO_ON, Progress};
use crate::rollout::reason::Reason;
use crate::rollout::snapshot::{Read, Snapshot};

/// Goes on unless this read has failed.
pub fn require(seen: &Snapshot, read: &Read) -> Flow {
    match seen.failed_reads.get(read) {
        Some(error) => Progress::working(Reason::Retrying, error).wait(),
        None => GO_ON,
    }
}

pub fn has_failed(seen: &Snapshot, read: &Read) -> bool {
    seen.failed_reads.contains_key(read)
}
