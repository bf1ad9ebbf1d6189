//! Lists a node's pods and evicts them.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, EvictParams, ListParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use kubeturn_core::drain::{self, Life, Owner};

use crate::Error;
use crate::error::Action;
use crate::nodes::MIRROR;

/// Tries each eviction as a dry run, which is how a budget shows before anything is cordoned.
pub(crate) async fn pods(client: &Client, node: &str) -> Result<Vec<drain::Pod>, Error> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let listed = Api::<Pod>::all(client.clone()).list(&on_node).await.action(format!("list the pods on {node}"))?;
    let mut pods: Vec<_> = listed.iter().map(|pod| describe(pod, client.default_namespace())).collect();
    for pod in pods.iter_mut().filter(|pod| pod.must_leave() && pod.life == Life::Running) {
        pod.refusal = evict(client, pod, true).await?;
    }
    Ok(pods)
}

/// Returns the API's reason if it refuses.
pub(crate) async fn evict(client: &Client, pod: &drain::Pod, dry_run: bool) -> Result<Option<String>, Error> {
    let same_pod = Preconditions { uid: Some(pod.uid.clone()), resource_version: None };
    let params = EvictParams {
        delete_options: Some(DeleteParams { dry_run, preconditions: Some(same_pod), ..DeleteParams::default() }),
        post_options: PostParams { dry_run, ..PostParams::default() },
    };
    match Api::<Pod>::namespaced(client.clone(), &pod.namespace).evict(&pod.name, &params).await {
        // Gone, or replaced by a pod of the same name.
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(None),
        Err(kube::Error::Api(status)) => {
            let cause = status.details.and_then(|details| details.causes.into_iter().next());
            Ok(Some(cause.map_or(status.message, |cause| cause.message)))
        }
        result => result.map(|_| None).action(format!("evict the pod {}/{}", pod.namespace, pod.name)),
    }
}

fn describe(pod: &Pod, own_namespace: &str) -> drain::Pod {
    let namespace = pod.namespace().unwrap_or_default();
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    let is_ours =
        namespace == own_namespace && pod.labels().get("app.kubernetes.io/name").is_some_and(|n| n == "kubeturn");
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    drain::Pod {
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
        refusal: None,
        namespace,
    }
}
