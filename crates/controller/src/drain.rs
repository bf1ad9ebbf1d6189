//! Lists a node's pods and evicts them.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, ListParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use kubeturn_core::drain::{self, Life, Owner, Refusal};
use kubeturn_core::surroundings::admission::Webhook;
use tokio::time::{Instant, timeout_at};

use crate::error::Action;
use crate::nodes::MIRROR;
use crate::{Error, surroundings};

/// For all the evictions of one node together, so that slow ones leave the reconcile time for its other work.
const PATIENCE: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 8;

/// The pods on each of these nodes, which are being drained together.
pub(crate) async fn pods_on(client: &Client, nodes: &BTreeSet<&str>) -> Vec<(String, Result<Vec<drain::Pod>, Error>)> {
    if nodes.is_empty() {
        return Vec::new();
    }
    let webhooks = surroundings::webhooks(client).await.map_err(|error| error.to_string());
    let on = async |node: &&str| match &webhooks {
        Ok(webhooks) => (node.to_string(), pods(client, node, webhooks, nodes).await),
        Err(error) => (node.to_string(), Err(Error::WebhooksUnknown(error.clone()))),
    };
    futures::future::join_all(nodes.iter().map(on)).await
}

/// Tries each eviction as a dry run, which is how an obstacle shows before anything is cordoned.
async fn pods(
    client: &Client,
    node: &str,
    webhooks: &[Webhook],
    draining: &BTreeSet<&str>,
) -> Result<Vec<drain::Pod>, Error> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let listed = Api::<Pod>::all(client.clone()).list(&on_node).await.action(format!("list the pods on {node}"))?;
    let mut pods: Vec<_> =
        listed.iter().map(|pod| describe(pod, client.default_namespace(), webhooks, draining)).collect();
    let (deadline, tried) = (Instant::now() + PATIENCE, pods.iter_mut().filter(|pod| pod.is_to_go()));
    let try_one = async |pod: &mut drain::Pod| pod.refusal = evict(client, pod, true, deadline).await;
    stream::iter(tried).for_each_concurrent(AT_ONCE, try_one).await;
    Ok(pods)
}

/// One at a time, since they may share a budget. A refusal shows in the next dry run.
pub(crate) async fn evict_all(client: &Client, pods: &[drain::Pod]) {
    let deadline = Instant::now() + PATIENCE;
    for pod in pods {
        if Instant::now() < deadline && evict(client, pod, false, deadline).await.is_none() {
            tracing::info!("evicted the pod {}/{}", pod.namespace, pod.name);
        }
    }
}

/// Returns why it was refused. No answer counts as a refusal, since a webhook may hang for longer than a request waits.
async fn evict(client: &Client, pod: &drain::Pod, dry_run: bool, deadline: Instant) -> Option<Refusal> {
    let same_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
    let params = EvictParams {
        delete_options: Some(DeleteParams { dry_run, preconditions: Some(same_pod), ..DeleteParams::default() }),
        post_options: PostParams { dry_run, ..PostParams::default() },
    };
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    match timeout_at(deadline, api.evict(&pod.name, &params)).await {
        Ok(Ok(_)) => None,
        // Gone, or replaced by a pod of the same name.
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => None,
        Ok(Err(kube::Error::Api(status))) => {
            let cause = status.details.and_then(|details| details.causes.into_iter().next());
            let words = cause.map_or(status.message, |cause| cause.message);
            Some(if status.code == 429 { Refusal::NotYet(words) } else { Refusal::Failed(words) })
        }
        Ok(Err(_)) | Err(_) => {
            Some(Refusal::Failed("the API gave no answer, as when an admission webhook hangs".into()))
        }
    }
}

/// `draining` are the nodes whose pods a webhook cannot count on.
pub fn describe(pod: &Pod, own_namespace: &str, webhooks: &[Webhook], draining: &BTreeSet<&str>) -> drain::Pod {
    let namespace = pod.namespace().unwrap_or_default();
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    let is_ours =
        namespace == own_namespace && pod.labels().get("app.kubernetes.io/name").is_some_and(|n| n == "kubeturn");
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let mut described = drain::Pod {
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default(),
        owner: match controller {
            _ if pod.annotations().contains_key(MIRROR) => Owner::Kubelet,
            _ if is_ours => Owner::Kubeturn,
            Some(owner) if owner.kind == "DaemonSet" => Owner::DaemonSet,
            Some(_) => Owner::Controller,
            None => Owner::Nobody,
        },
        life: match phase {
            Some("Succeeded" | "Failed") => Life::Finished,
            _ if pod.metadata.deletion_timestamp.is_some() => Life::Terminating,
            _ => Life::Running,
        },
        has_empty_dir: pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).any(|v| v.empty_dir.is_some()),
        last_of_webhook: None,
        refusal: None,
        namespace,
    };
    if described.is_to_go() {
        let address = pod.status.as_ref().and_then(|status| status.pod_ip.as_deref()).unwrap_or_default();
        let webhook = webhooks.iter().find(|webhook| webhook.depends_on(&described.uid, address, draining));
        described.last_of_webhook = webhook.map(|webhook| webhook.name.clone());
    }
    described
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[tokio::test]
    async fn an_eviction_that_gets_no_answer_counts_as_refused() {
        let (client, _) = crate::fake_api::client(|path| match path {
            "/api/v1/pods" => {
                let pod = |name| json!({"metadata": {"name": name, "namespace": "shop"}});
                Some(json!({"metadata": {}, "items": [pod("guarded"), pod("free")]}))
            }
            "/api/v1/namespaces/shop/pods/free/eviction" => Some(json!({"status": "Success"})),
            _ => None,
        });
        let pods = super::pods(&client, "w1", &[], &["w1"].into()).await.unwrap();
        assert!(matches!(&pods[0].refusal, Some(super::Refusal::Failed(why)) if why.contains("an admission webhook")));
        assert_eq!(pods[1].refusal, None);
    }
}
