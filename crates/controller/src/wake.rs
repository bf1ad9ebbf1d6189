//! Says when something that a reconcile reads has changed.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{self, Config, Event};
use kube::{Api, Client, Resource};
use kubeturn_api::ClusterConfig;
use kubeturn_api::names::KUBE_SYSTEM;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use crate::nodes::{CONTROL_PLANE_NODES, STATIC_PODS};

/// Short, so that a watch on an API server that has lost power is replaced soon.
pub(crate) const WATCH_SECONDS: u32 = 60;
/// API servers restart all the time here, so a growing back-off would only slow the rollout.
const RETRY: Duration = Duration::from_secs(1);
/// For what no rollout waits for.
const SLOW_RETRY: Duration = Duration::from_secs(5);

pub(crate) fn watch(client: &Client) -> Arc<Notify> {
    let wake = Arc::new(Notify::new());
    spawn::<PartialObjectMeta<ClusterConfig>>(Api::all(client.clone()), "", &wake);
    spawn::<PartialObjectMeta<Node>>(Api::all(client.clone()), CONTROL_PLANE_NODES, &wake);
    spawn::<PartialObjectMeta<Pod>>(Api::namespaced(client.clone(), KUBE_SYSTEM), STATIC_PODS, &wake);
    spawn::<PartialObjectMeta<ConfigMap>>(Api::default_namespaced(client.clone()), "", &wake);
    spawn::<PartialObjectMeta<Secret>>(Api::default_namespaced(client.clone()), "", &wake);
    for name in ["kubeadm-config", "kubelet-config", "coredns", "kube-proxy"] {
        watch_for_drift::<PartialObjectMeta<ConfigMap>>(Api::namespaced(client.clone(), KUBE_SYSTEM), name, &wake);
    }
    watch_for_drift::<PartialObjectMeta<Deployment>>(Api::namespaced(client.clone(), KUBE_SYSTEM), "coredns", &wake);
    watch_for_drift::<PartialObjectMeta<DaemonSet>>(Api::namespaced(client.clone(), KUBE_SYSTEM), "kube-proxy", &wake);
    wake
}

fn spawn<K>(api: Api<K>, labels: &str, wake: &Arc<Notify>)
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let wake = Arc::clone(wake);
    let mut events = watcher::watcher(api, Config::default().labels(labels).timeout(WATCH_SECONDS)).boxed();
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            match event {
                Ok(_) => wake.notify_one(),
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    });
}

/// One object by its name, which is all that the controller has a right to.
fn watch_for_drift<K>(api: Api<K>, name: &str, wake: &Arc<Notify>)
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let wake = Arc::clone(wake);
    let mut events = watcher::watcher(api, Config::default().fields(&format!("metadata.name={name}"))).boxed();
    tokio::spawn(async move {
        let mut last = None;
        while let Some(event) = events.next().await {
            match event {
                // A workload's status changes with every node that comes or goes, and its generation does not.
                Ok(Event::Apply(object)) => {
                    let generation = object.meta().generation;
                    if generation.is_none() || generation != last {
                        wake.notify_one();
                    }
                    last = generation;
                }
                Ok(_) => {
                    last = None;
                    wake.notify_one();
                }
                Err(_) => tokio::time::sleep(SLOW_RETRY).await,
            }
        }
    });
}
