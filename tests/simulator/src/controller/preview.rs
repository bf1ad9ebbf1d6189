//! `kubeturn plan` for the cluster's own spec, on a copy of the workers. Each answers at once, unless it is mute.

use std::sync::Arc;

use kubeturn_api::{NodeStateStatus, Plan};
use kubeturn_core::rollout::{self, Effect, State, campaigns};

use super::{Controller, Reading};
use crate::cluster::TICK;
use crate::{Cluster, Faults, WorkerFlaw};

const MOST_RECONCILES: usize = 100;

impl Cluster {
    /// `None` if the plan is refused or does not end. The control plane must run the spec already.
    pub fn plan(&self) -> Option<Plan> {
        let (mut controller, mut workers) = (Controller::default(), self.workers.clone());
        controller.watches.follow(&self.api, self.now, || false);
        let reading = Reading { cluster: self, stale: None, misread: None, faults: &Faults::default() };
        let mut seen = controller.reconcile(&reading, campaigns::ALL).ok()?.seen;
        seen.ledger = rollout::preview_ledger(&seen.ledger);
        for _ in 0..MOST_RECONCILES {
            let decision = rollout::preview(&seen);
            let effects = match decision.effect {
                Some(Effect::SaveLedger(ledger)) => {
                    seen.ledger = *ledger;
                    continue;
                }
                _ if decision.progress.state == State::Ready => return Some(rollout::previewed(&seen)),
                Some(Effect::Several(effects)) => effects,
                _ => Vec::new(),
            };
            for effect in effects {
                let Effect::StartJobs(orders) = effect else { continue };
                for order in orders {
                    let worker = workers.get_mut(&order.node)?;
                    if worker.flaw != Some(WorkerFlaw::Mute) {
                        let state =
                            NodeStateStatus { report: Some(worker.run_read_only(&order)), ..Default::default() };
                        Arc::make_mut(&mut seen.workers.states).insert(order.node, state.into());
                    }
                }
            }
            seen.now += jiff::SignedDuration::from_secs(TICK);
        }
        None
    }
}
