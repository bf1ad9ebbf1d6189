//! Tells this host's present membership of the cluster from an earlier one.
//!
//! The journal outlasts `kubeadm reset`, and the Node may too, so neither can say. A marker file that the reset deletes
//! does.

use std::path::Path;

use anyhow::Result;
use kubeturn_api::Order;
use kubeturn_core::manifest::Original;

use crate::layout;
use crate::transaction::{FileChange, Record};

/// The record, as far as it still holds.
pub fn current(record: Record) -> Record {
    if record.is_marked && !Path::new(layout::MARKER).exists() { after_reset(record) } else { record }
}

/// The hand edits that it remembers went with the old files. kubeturn's own files are still there to be cleared.
fn after_reset(mut record: Record) -> Record {
    record.owned.values_mut().flatten().for_each(|owned| owned.original = Original::Default);
    if let Some(kubelet) = &mut record.kubelet {
        kubelet.taken.retain(|path, _| !path.starts_with("/var/lib/kubelet/"));
    }
    Record {
        owned: record.owned,
        kubelet: record.kubelet,
        runtime: record.runtime,
        access: record.access,
        ..Record::default()
    }
}

/// An empty record for this order, and the marker if it has to be written.
pub fn begin(order: &Order) -> Result<(Record, Option<FileChange>)> {
    let record = Record {
        node_uid: order.node_uid.clone(),
        revision: order.revision.clone(),
        machine: order.machine.clone(),
        is_marked: true,
        ..Record::default()
    };
    Ok((record, FileChange::dormant(layout::MARKER.into(), Some(String::new()))?))
}

#[cfg(test)]
mod tests {
    use kubeturn_api::Component;
    use kubeturn_core::manifest::{Owned, Slot};

    use super::*;

    #[test]
    fn a_reset_forgets_the_node_and_its_hand_edits() {
        let owning = |original| {
            [(Component::Scheduler, vec![Owned { slot: Slot::Flag("v".into()), original, secret: false }])].into()
        };
        let before = Record { node_uid: "a".into(), owned: owning(Original::Absent), ..Record::default() };
        assert_eq!(after_reset(before), Record { owned: owning(Original::Default), ..Record::default() });
    }
}
