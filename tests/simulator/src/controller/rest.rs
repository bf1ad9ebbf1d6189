//! How long the controller would wait for news, if the cluster is Ready.

use kubeturn_core::rollout::{self, campaigns};

use super::{Controller, Reading};
use crate::{Cluster, Faults};

impl Cluster {
    /// In seconds. `None` if the cluster cannot be read.
    pub fn rest(&self) -> Option<i64> {
        let mut controller = Controller::default();
        controller.watches.follow(&self.api, self.now, || false);
        let reading = Reading { cluster: self, stale: None, misread: None, faults: &Faults::default() };
        Some(rollout::rest(&controller.reconcile(&reading, campaigns::ALL).ok()?.seen).as_secs())
    }
}
