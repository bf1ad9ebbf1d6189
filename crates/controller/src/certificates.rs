//! Reads and writes what the API holds about certificates: the kubelets' requests, and the published copies of the CA.

use std::sync::Arc;

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use kubeturn_api::names::{CLUSTER_INFO, KUBE_PUBLIC, ROOT_CA};
use kubeturn_core::certificates::serving::FIELD;
use kubeturn_core::rollout::{self, CertificateObjects, Ledger};
use kubeturn_core::serving_requests::{Content, Request, SIGNER};
use serde_json::json;
use tokio::sync::Notify;

use crate::Error;
use crate::cache::Cache;
use crate::error::Action;

/// One watch, which is silent until a kubelet asks for a serving certificate.
pub(crate) struct Requests(Cache<Option<Box<Request>>>);

impl Requests {
    pub(crate) fn watch(client: &Client, wake: &Arc<Notify>) -> Self {
        let serving = Config::default().fields(&format!("spec.signerName={SIGNER}"));
        Self(Cache::start(Api::all(client.clone()), serving, wake, if_pending, PartialEq::ne))
    }
}

fn if_pending(object: CertificateSigningRequest) -> Option<Box<Request>> {
    if object.status.as_ref().and_then(|status| status.conditions.as_ref()).is_some_and(|all| !all.is_empty()) {
        return None;
    }
    Some(Box::new(Request {
        name: object.name_any(),
        resource_version: object.resource_version()?,
        created: object.creation_timestamp()?.0,
        content: Content::parse(&object.spec.request.0),
        user: object.spec.username?,
        groups: object.spec.groups.unwrap_or_default(),
        usages: object.spec.usages.unwrap_or_default(),
    }))
}

/// What cannot be read is left out, since no rollout may wait for it.
pub(crate) async fn read(client: &Client, requests: &Requests, ledger: &Ledger) -> CertificateObjects {
    let listed = requests.0.read_if_listed().unwrap_or_default();
    let requests = listed.values().filter_map(|request| request.as_deref().cloned()).collect();
    if !rollout::is_extending_cluster_ca(ledger) {
        return CertificateObjects { requests, ..CertificateObjects::default() };
    }
    let (cluster_info, root_ca) =
        tokio::join!(public(client, CLUSTER_INFO, "kubeconfig"), public(client, ROOT_CA, "ca.crt"));
    CertificateObjects { requests, cluster_info, root_ca: root_ca.map(|(text, _)| text) }
}

/// One key of a ConfigMap in `kube-public`, and the resourceVersion.
async fn public(client: &Client, name: &str, key: &str) -> Option<(String, String)> {
    let read = Api::<ConfigMap>::namespaced(client.clone(), KUBE_PUBLIC).get_opt(name).await;
    let object = read.action(format!("read {name}")).inspect_err(|error| tracing::warn!("{error}")).ok()??;
    object.data?.remove(key).zip(object.metadata.resource_version)
}

/// The resourceVersion keeps another request of the same name from being approved in its place.
pub(crate) async fn approve(client: &Client, name: &str, resource_version: &str) -> Result<(), Error> {
    let message = format!("approved by kubeturn, for {FIELD}");
    let condition = json!({"type": "Approved", "status": "True", "reason": "KubeturnApproved", "message": message});
    let patch = json!({"metadata": {"resourceVersion": resource_version}, "status": {"conditions": [condition]}});
    let api = Api::<CertificateSigningRequest>::all(client.clone());
    let approved = api.patch_approval(name, &PatchParams::default(), &Patch::Merge(patch)).await;
    if approved.is_ok() {
        tracing::info!("approved the request {name} for a kubelet's serving certificate");
    }
    approved.action_unless(404, format!("approve the request {name}"))
}

pub(crate) async fn write_cluster_info(client: &Client, kubeconfig: &str, resource_version: &str) -> Result<(), Error> {
    let patch = json!({"metadata": {"resourceVersion": resource_version}, "data": {"kubeconfig": kubeconfig}});
    let api = Api::<ConfigMap>::namespaced(client.clone(), KUBE_PUBLIC);
    api.patch(CLUSTER_INFO, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop).action("update cluster-info")
}
