//! Keeps the spec behind each revision in the history, for `kubeturn history`.

use k8s_openapi::api::apps::v1::ControllerRevision;
use k8s_openapi::apimachinery::pkg::runtime::RawExtension;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use kubeturn_api::{ClusterConfig, names};
use kubeturn_core::rollout::Ledger;
use serde_json::json;

use crate::Error;
use crate::error::Action;

/// Stores the spec of the ledger's target, and deletes those that it no longer names.
pub(crate) async fn keep(client: &Client, ledger: &Ledger, config: &ClusterConfig) -> Result<(), Error> {
    let (api, target) = (Api::<ControllerRevision>::default_namespaced(client.clone()), ledger.rollout.revision.goal());
    let labels = Some([(names::REVISION.into(), target.into())].into());
    let stored = ControllerRevision {
        metadata: ObjectMeta { name: Some(names::stored_spec(target)), labels, ..ObjectMeta::default() },
        data: Some(RawExtension(json!(config.spec))),
        revision: config.metadata.generation.unwrap_or(0),
    };
    api.create(&PostParams::default(), &stored).await.action_unless(409, "store the spec")?;

    let named = ledger.history.iter().map(|ending| ending.revision.as_str()).chain([
        target,
        ledger.applied.goal(),
        &ledger.addons.revision,
    ]);
    let named: Vec<_> = named.map(names::stored_spec).collect();
    let all =
        api.list_metadata(&ListParams::default().labels(names::REVISION)).await.action("list the stored specs")?;
    for old in all.iter().map(ResourceExt::name_any).filter(|name| !named.contains(name)) {
        api.delete(&old, &DeleteParams::default()).await.action_unless(404, "delete an old spec")?;
    }
    Ok(())
}
