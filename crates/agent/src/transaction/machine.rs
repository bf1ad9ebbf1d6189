//! What the transaction asks of the running node. Tests put a script in its place.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use kubeturn_api::{Component, Report};

use super::{Change, FailedAttempt};

/// The processes behind the files.
#[expect(async_fn_in_trait, reason = "the transaction runs on one thread")]
pub trait Machine {
    /// Returns once clients are served by a second API server.
    async fn raise_stand_in(&mut self) -> Result<(), FailedAttempt> {
        Ok(())
    }
    /// Removes whatever there is of one.
    async fn lower_stand_in(&mut self) -> Result<()> {
        Ok(())
    }
    /// Called before manifests are parked.
    async fn note_pods(&mut self) {}
    /// Called before the API server's is. Its clients go to another node's, as far as they can.
    async fn divert_clients(&mut self) {}
    /// Waits, for a limited time, until a parked component's process has ended.
    async fn await_exit(&mut self, _: Component) {}
    /// The same until the kubelet would start another pod of its name.
    async fn await_room(&mut self, _: Component) {}
    /// Waits until these components run from the files that were written at `written`.
    async fn await_restart(
        &mut self,
        change: &Change,
        components: &BTreeSet<Component>,
        written: Timestamp,
    ) -> Result<(), FailedAttempt>;
    /// Checks that the whole node stays up and does its jobs, and that a new agent could come to undo the change.
    async fn confirm(&mut self, change: &Change) -> Result<(), FailedAttempt>;
    /// The same after an undo, for the files that are there now.
    async fn confirm_restored(&mut self, change: &Change, restored: Timestamp) -> Result<(), String>;
    /// Adds the state of etcd and of the certificates.
    async fn describe(&mut self, change: &Change, report: &mut Report);
}
