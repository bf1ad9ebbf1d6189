//! A preview's agents. Each answers in its NodeState's `preview`, so nothing rests on reading a pod's log.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use kubeturn_api::{NodeState, Order, Report};
use serde_json::json;

use crate::error::Action;
use crate::jobs::PREVIEW;
use crate::observe::Observed;
use crate::{Controller, Error};

pub(super) struct Agent {
    pub node: String,
    pub report: Option<Report>,
    /// Why its pod does not run.
    pub trouble: Option<String>,
}

/// By attempt.
#[derive(Default)]
pub(super) struct Agents(pub BTreeMap<u64, Agent>);

impl Agents {
    pub async fn send(&mut self, controller: &Controller, order: Order, observed: &Observed) -> Result<(), Error> {
        let client = &controller.connection.client();
        controller.ensure_node_state(&order.node, observed).await?;
        // An earlier preview may have used the same attempt.
        clear(client, &order.node).await?;
        let order = Order { is_preview: true, ..order };
        let endpoint = observed.snapshot.node(&order.node).and_then(|node| node.endpoint.as_ref());
        controller.agent.start(client, &order, endpoint).await?;
        self.0.insert(order.attempt, Agent { node: order.node, report: None, trouble: None });
        Ok(())
    }

    pub async fn collect(&mut self, client: &Client) -> Result<(), Error> {
        let ours = ListParams::default().labels(PREVIEW);
        let pods = Api::<Pod>::default_namespaced(client.clone()).list(&ours).await.action("list the plan's pods")?;
        for (attempt, agent) in self.0.iter_mut().filter(|(_, agent)| agent.report.is_none()) {
            let pod = pods.iter().find(|pod| pod.labels().get(PREVIEW) == Some(&attempt.to_string()));
            let container = pod.and_then(|pod| pod.status.as_ref()?.container_statuses.as_ref()?.first());
            agent.trouble = container.and_then(|container| container.state.as_ref()?.waiting.as_ref()?.message.clone());

            let state = Api::<NodeState>::all(client.clone()).get_opt(&agent.node).await;
            let state = state.action(format!("read the report of {}", agent.node))?;
            agent.report =
                state.and_then(|state| Some(*state.status?.preview?)).filter(|report| report.attempt == *attempt);
            if agent.report.is_some() {
                clear(client, &agent.node).await?;
            }
        }
        Ok(())
    }
}

async fn clear(client: &Client, node: &str) -> Result<(), Error> {
    let patch = Patch::Merge(json!({"status": {"preview": null}}));
    let cleared = Api::<NodeState>::all(client.clone()).patch_status(node, &PatchParams::default(), &patch).await;
    cleared.map(drop).action(format!("write the NodeState {node}"))
}
