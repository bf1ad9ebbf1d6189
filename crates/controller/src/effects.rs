//! Performs what the core decided.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use kubeturn_api::names;
use kubeturn_core::rollout::{self, Effect};
use kubeturn_core::yaml;
use serde_json::{Value, json};

use crate::error::Action;
use crate::observe::{Observed, stored_text};
use crate::{Controller, Error, certificates, drain, files, jobs, ledger, nodes, specs};

impl Controller {
    pub(crate) async fn perform(&self, effect: &Effect, observed: &Observed) -> Result<(), Error> {
        let client = &self.connection.client();
        let seen = &observed.snapshot;
        match effect {
            Effect::SaveLedger(ledger) => {
                let (target, old) = (&ledger.rollout.revision, &seen.ledger);
                // Frozen before the ledger names it, so that no later edit of a source can reach this revision.
                if *target != old.rollout.revision {
                    if target.id == old.applied.id && *target != old.applied {
                        files::thaw(client, &target.id).await?;
                    }
                    files::freeze(client, Some(&target.id), &target.settings, &observed.contents).await?;
                }
                ledger::write(client, ledger, observed.ledger.as_ref()).await?;
                // Only people read these, so a failure must not hold up the rollout.
                if target.id != old.rollout.revision.id
                    && let Some(config) = &observed.config
                    && let Err(error) = specs::keep(client, ledger, config).await
                {
                    tracing::warn!("{error}");
                }
                if target.id != old.rollout.revision.id || ledger.applied.id != old.applied.id {
                    files::keep_only(client, [&target.id, &ledger.applied.id]).await?;
                }
            }
            Effect::Cordon { node, attempt } => {
                let annotations = json!({names::CORDONED_FOR: attempt.to_string()});
                self.patch_node(seen.any_node(node), annotations, json!({"unschedulable": true})).await?;
            }
            Effect::Release { node, attempt } => {
                let node = seen.any_node(node);
                let annotations = json!({names::CORDONED_FOR: null, names::RELEASED: attempt.to_string()});
                let is_ours = node.is_some_and(|node| node.cordoned_for.is_some());
                self.patch_node(node, annotations, if is_ours { json!({"unschedulable": null}) } else { json!({}) })
                    .await?;
            }
            Effect::Avoid { node, is_on: false } => self.avoid(node, false).await?,
            // A policy may forbid taints, and the rollout is then only slower.
            Effect::Avoid { node, is_on: true } => {
                if let Err(error) = self.avoid(node, true).await {
                    tracing::warn!("{error}");
                }
            }
            Effect::Evict(pods) => drain::evict_all(client, pods).await,
            Effect::StartJobs(orders) => {
                for order in orders {
                    files::freeze_again(client, order, &seen.ledger, &observed.contents).await?;
                    self.ensure_node_state(&order.node, observed).await?;
                    let endpoint = seen.node(&order.node).and_then(|node| node.endpoint.as_ref());
                    self.agent.start(client, order, endpoint).await?;
                }
            }
            Effect::DeleteJob(name) => jobs::delete(client, name).await?,
            Effect::Publish { to, config, attempt } => self.publish(*to, config, *attempt, observed).await?,
            Effect::Addon(request) => self.send(request).await?,
            Effect::Approve { request, resource_version } => {
                certificates::approve(client, request, resource_version).await?;
            }
            Effect::WriteClusterInfo { kubeconfig, resource_version } => {
                certificates::write_cluster_info(client, kubeconfig, resource_version).await?;
            }
            Effect::Several(effects) => {
                // A conflict only means that one node's watch was behind, and must not keep status from being written.
                let perform = async |effect| match Box::pin(self.perform(effect, observed)).await {
                    Err(error) if error.is_conflict() => Ok(()),
                    result => result,
                };
                side_by_side(effects.iter().map(perform)).await?;
            }
        }
        Ok(())
    }

    async fn publish(
        &self,
        to: rollout::ConfigMap,
        config: &Value,
        attempt: u64,
        observed: &Observed,
    ) -> Result<(), Error> {
        let read = match to {
            rollout::ConfigMap::Kubeadm => &observed.kubeadm,
            rollout::ConfigMap::Kubelet => &observed.kubelet,
        };
        let mut object = read.clone().unwrap_or_default();
        let text = yaml::rewrite(stored_text(&object, to).map_or("", String::as_str), config)?;
        object.data.get_or_insert_default().insert(to.key().into(), text);
        object.annotations_mut().insert(names::PUBLISHED.into(), attempt.to_string());
        let api = ledger::config_maps(&self.connection.client());
        api.replace(to.name(), &PostParams::default(), &object).await.map(drop).action(format!("update {}", to.name()))
    }

    /// A patch replaces the whole list of taints, so it rests on a fresh read.
    async fn avoid(&self, name: &str, is_on: bool) -> Result<(), Error> {
        let api = Api::<Node>::all(self.connection.client());
        let Some(node) = api.get_opt(name).await.action(format!("read the Node {name}"))? else { return Ok(()) };
        let mut taints: Vec<_> = nodes::all_taints(&node).filter(|it| it.key != names::DRAINED_SOON).cloned().collect();
        if is_on {
            taints.push(Taint {
                key: names::DRAINED_SOON.into(),
                effect: "PreferNoSchedule".into(),
                ..Taint::default()
            });
        }
        let patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": taints}});
        let patched = api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await;
        patched.map(drop).action(format!("change the taint {} on {name}", names::DRAINED_SOON))
    }

    async fn patch_node(&self, node: Option<&rollout::Node>, annotations: Value, spec: Value) -> Result<(), Error> {
        let Some(node) = node else { return Ok(()) };
        let patch =
            json!({"metadata": {"resourceVersion": node.resource_version, "annotations": annotations}, "spec": spec});
        let nodes = Api::<Node>::all(self.connection.client());
        let patched = nodes.patch(&node.name, &PatchParams::default(), &Patch::Merge(patch)).await;
        patched.map(drop).action(format!("cordon or uncordon {}", node.name))
    }
}

/// Finishes all of them, a few at a time, and returns the first error.
pub(crate) async fn side_by_side(
    requests: impl Iterator<Item = impl Future<Output = Result<(), Error>>>,
) -> Result<(), Error> {
    const AT_ONCE: usize = 8;
    stream::iter(requests).buffer_unordered(AT_ONCE).fold(Ok(()), async |all, one| all.and(one)).await
}
