//! The Secret that holds the cluster's salt. It lies beside the ledger, whose digests rest on it.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use kubeturn_api::names::{KUBE_SYSTEM, SALT};
use kubeturn_core::salt::Salt;
use serde_json::json;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;

use crate::Error;
use crate::error::Action;

const KEY: &str = "salt";

/// Makes it if there is none.
pub(crate) async fn read(client: &Client) -> Result<Salt, Error> {
    let api = Api::<Secret>::namespaced(client.clone(), KUBE_SYSTEM);
    let secret = match api.get_opt(SALT).await.action(format!("read the Secret {KUBE_SYSTEM}/{SALT}"))? {
        Some(secret) => secret,
        None => create(&api).await?,
    };
    let bytes = secret.data.and_then(|mut data| data.remove(KEY)?.0.try_into().ok());
    bytes.map(Salt).ok_or(Error::SaltDamaged)
}

/// RBAC can limit an apply to one name, but not a create. It is immutable, so the second of two controllers fails.
async fn create(api: &Api<Secret>) -> Result<Secret, Error> {
    let mut bytes = [0; 32];
    default_provider().secure_random.fill(&mut bytes).map_err(|_| Error::NoRandomness)?;
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": SALT, "labels": {"app.kubernetes.io/name": "kubeturn"}},
        "immutable": true,
        "data": {KEY: ByteString(bytes.into())},
    });
    let made = api.patch(SALT, &PatchParams::apply("kubeturn"), &Patch::Apply(secret)).await;
    made.action(format!("make the Secret {KUBE_SYSTEM}/{SALT}"))
}
