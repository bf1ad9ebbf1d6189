//! Remembers the proofs that passed while a revision was rehearsed, so that its change need not try them again first.
//!
//! Only passes are kept. So a job that has broken since can undo a good change, but can never let a bad one through.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use kubeturn_api::Order;
use kubeturn_core::proofs::Proof;

use crate::layout;
use crate::transaction::{Disk, RealDisk};

/// Enough for three nodes that go without a wait.
const LASTS: Duration = Duration::from_mins(2);

fn path() -> PathBuf {
    Path::new(layout::RUN).join("baseline")
}

fn describe(order: &Order, proofs: &BTreeSet<Proof>) -> String {
    format!("{} {} {proofs:?}", order.node_uid, order.revision)
}

pub fn remember(order: &Order, passed: &BTreeSet<Proof>) -> Result<()> {
    Ok(RealDisk.replace(&path(), describe(order, passed).as_bytes(), 0o600)?)
}

/// Whether these proofs have just passed for this revision. It says so only once, so another try looks for itself.
pub fn take(order: &Order, proofs: &BTreeSet<Proof>) -> bool {
    let age = path().metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
    let is_same = fs::read_to_string(path()).is_ok_and(|text| text == describe(order, proofs));
    RealDisk.remove(&path()).is_ok() && is_same && age.is_some_and(|age| age < LASTS)
}
