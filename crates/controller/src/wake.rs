//! Says when something that a reconcile reads has changed.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Api, Client, Resource};
use kubeturn_api::{ClusterConfig, names};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use crate::nodes::{CONTROL_PLANE_NODES, STATIC_PODS};

/// Short, so that a watch on an API server that has lost power is replaced soon.
pub(crate) const WATCH_SECONDS: u32 = 60;

pub(crate) fn watch(client: &Client) -> Arc<Notify> {
    let wake = Arc::new(Notify::new());
    spawn::<PartialObjectMeta<ClusterConfig>>(Api::all(client.clone()), "", &wake);
    spawn::<PartialObjectMeta<Node>>(Api::all(client.clone()), CONTROL_PLANE_NODES, &wake);
    spawn::<PartialObjectMeta<Pod>>(Api::namespaced(client.clone(), names::KUBE_SYSTEM), STATIC_PODS, &wake);
    spawn::<PartialObjectMeta<ConfigMap>>(Api::default_namespaced(client.clone()), "", &wake);
    spawn::<PartialObjectMeta<Secret>>(Api::default_namespaced(client.clone()), "", &wake);
    wake
}

fn spawn<K>(api: Api<K>, labels: &str, wake: &Arc<Notify>)
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let wake = Arc::clone(wake);
    let mut events = watcher(api, watcher::Config::default().labels(labels).timeout(WATCH_SECONDS)).boxed();
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            match event {
                Ok(_) => wake.notify_one(),
                // API servers restart all the time here, so a growing back-off would only slow the rollout.
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    });
}
