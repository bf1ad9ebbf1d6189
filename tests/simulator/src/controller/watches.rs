//! The watches through which a controller sees workers. Each may lag, but none goes back in time.

use std::collections::BTreeMap;
use std::sync::Arc;

use kubeturn_api::NodeStateStatus;
use kubeturn_core::rollout::{Job, Node};

use crate::Api;

/// The real controller decides nothing on a watch that has failed for longer.
const MOST_LAG: i64 = 60;

#[derive(Clone, Default)]
pub(crate) struct Watches {
    pub nodes: Arc<BTreeMap<String, Arc<Node>>>,
    /// The control plane's too.
    pub states: Arc<BTreeMap<String, Arc<NodeStateStatus>>>,
    pub jobs: BTreeMap<u64, Job>,
    /// When all three were last up to date. `None` in a process that has just started.
    caught_up: Option<i64>,
}

impl Watches {
    /// Brings each up to date, unless it `lags`. Returns whether all are.
    pub(crate) fn follow(&mut self, api: &Api, now: i64, mut lags: impl FnMut() -> bool) -> bool {
        let may_lag = self.caught_up.is_some_and(|then| now - then <= MOST_LAG);
        let [nodes, states, jobs] = [(); 3].map(|()| !(may_lag && lags()));
        if nodes {
            let workers = api.nodes.iter().filter(|(_, node)| !node.is_control_plane);
            self.nodes = Arc::new(workers.map(|(name, node)| (name.clone(), Arc::clone(node))).collect());
        }
        if states {
            self.states = Arc::new(api.node_states.clone());
        }
        if jobs {
            self.jobs = api.list_jobs(true).map(|job| (job.attempt, job)).collect();
        }
        let are_current = nodes && states && jobs;
        if are_current {
            self.caught_up = Some(now);
        }
        are_current
    }
}
