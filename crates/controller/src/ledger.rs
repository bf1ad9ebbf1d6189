//! The ConfigMap that holds the ledger.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use kubeturn_api::names::{KUBE_SYSTEM, LEDGER, LEDGER_KEY};
use kubeturn_core::rollout::{LEDGER_FORMAT, Ledger};
use kubeturn_core::stored;
use serde_json::json;

use crate::Error;
use crate::error::Action;

pub(crate) fn config_maps(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), KUBE_SYSTEM)
}

pub(crate) async fn read(client: &Client) -> Result<(Ledger, Option<ConfigMap>), Error> {
    let object = config_maps(client).get_opt(LEDGER).await.action("read the ledger")?;
    let ledger = match object.as_ref().and_then(|object| object.data.as_ref()?.get(LEDGER_KEY)) {
        Some(json) => stored::decode(json.as_bytes(), LEDGER_FORMAT)?,
        None => Ledger::default(),
    };
    Ok((ledger, object))
}

/// Fails with a conflict unless the ConfigMap is still as it was `read`.
pub(crate) async fn write(client: &Client, ledger: &Ledger, read: Option<&ConfigMap>) -> Result<(), Error> {
    let api = config_maps(client);
    let mut object = match read {
        Some(object) => object.clone(),
        None => create_empty(&api).await?,
    };
    object.data.get_or_insert_default().insert(LEDGER_KEY.into(), json!(ledger).to_string());
    api.replace(LEDGER, &PostParams::default(), &object).await.map(drop).action("write the ledger")
}

/// RBAC can limit an apply to one name, but not a create.
async fn create_empty(api: &Api<ConfigMap>) -> Result<ConfigMap, Error> {
    let labels = json!({"app.kubernetes.io/name": "kubeturn"});
    let empty = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": LEDGER, "labels": labels}});
    let made =
        api.patch(LEDGER, &PatchParams::apply("kubeturn"), &Patch::Apply(empty)).await.action("make the ledger")?;
    if made.data.is_some() { Err(Error::LedgerRace) } else { Ok(made) }
}
