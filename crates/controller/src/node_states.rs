//! Keeps one `NodeState` for each node, and writes the controller's part of it.

use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kubeturn_api::{NodeState, NodeStateSpec, NodeStateStatus};
use kubeturn_core::rollout::{Ledger, Progress};
use kubeturn_core::status;
use serde_json::json;

use crate::effects::side_by_side;
use crate::error::Action;
use crate::observe::Observed;
use crate::{Controller, Error};

/// Keeps a reconcile short when thousands of nodes appear at once.
const MOST_WRITES: usize = 500;

impl Controller {
    /// Agents may not create their record, so it has to exist before their Job does.
    pub(crate) async fn ensure_node_state(&self, node: &str, observed: &Observed) -> Result<(), Error> {
        if observed.node_state(node).is_some() {
            return Ok(());
        }
        let api = Api::<NodeState>::all(self.connection.client());
        let created = api.create(&PostParams::default(), &NodeState::new(node, NodeStateSpec {})).await;
        created.action_unless(409, format!("create the NodeState {node}"))
    }

    /// Returns whether all are current now.
    pub(crate) async fn write_node_states(
        &self,
        observed: &Observed,
        ledger: &Ledger,
        progress: &Progress,
    ) -> Result<bool, Error> {
        let (api, seen) = (&Api::<NodeState>::all(self.connection.client()), &observed.snapshot);
        let planes = seen.nodes.iter().map(|node| (node, status::node(node, ledger, progress)));
        let differs = |name: &str, new: &NodeStateStatus| {
            observed.node_state(name).is_none_or(|old| old.controllers_part(seen.node(name).is_none()) != *new)
        };
        let edits = planes.chain(status::workers(seen, ledger)).filter(|(node, new)| differs(&node.name, new));
        let is_claimed = |name: &String| ledger.claim.as_ref().is_some_and(|claim| claim.node == *name);
        let orphans = seen.workers.states.keys().filter(|name| seen.any_node(name).is_none() && !is_claimed(name));
        let mut writes = edits.map(|(node, new)| (&node.name, Some(new))).chain(orphans.map(|name| (name, None)));

        let write = async |(name, new): (&String, Option<NodeStateStatus>)| {
            let Some(NodeStateStatus { phase, revision, message, certificates, drift, lost_at_upgrade, .. }) = new
            else {
                let deleted = api.delete(name, &DeleteParams::default()).await;
                return deleted.action_unless(404, format!("delete the NodeState {name}"));
            };
            self.ensure_node_state(name, observed).await?;
            let mut status = json!({
                "phase": phase,
                "revision": revision,
                "message": message,
                "drift": drift,
                "lostAtUpgrade": lost_at_upgrade,
            });
            if seen.node(name).is_some() {
                status["certificates"] = json!(certificates);
            }
            let patched =
                api.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await;
            patched.map(drop).action(format!("write the NodeState {name}"))
        };
        side_by_side(writes.by_ref().take(MOST_WRITES).map(write)).await?;
        Ok(writes.next().is_none())
    }
}
