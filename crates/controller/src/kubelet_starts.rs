//! Learns when kubelets start, from the Event that each records. A quick restart leaves no mark on the Node or its Lease.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use tokio::sync::Notify;

use crate::cache::Cache;

/// kube-proxy records the same reason for its Node.
const STARTS: &str = "involvedObject.kind=Node,reason=Starting,source=kubelet";

/// One watch for the whole cluster, which is silent until a kubelet starts.
pub(crate) struct KubeletStarts(Cache<Option<(String, Timestamp)>>);

impl KubeletStarts {
    pub(crate) fn watch(client: &Client, wake: &Arc<Notify>) -> Self {
        let start = |event: Event| Some((event.involved_object.name?, event.last_timestamp?.0));
        // Events about a Node go to the default namespace.
        let events = Api::namespaced(client.clone(), "default");
        Self(Cache::start(events, Config::default().fields(STARTS), wake, start, PartialEq::ne))
    }

    /// Events may have an etcd of their own, and no rollout should wait for that. Each node's turn still comes.
    pub(crate) fn by_node(&self) -> BTreeMap<String, Vec<Timestamp>> {
        let mut starts = BTreeMap::<_, Vec<_>>::new();
        for (node, time) in self.0.read_if_listed().unwrap_or_default().values().filter_map(|start| (**start).clone()) {
            starts.entry(node).or_default().push(time);
        }
        starts
    }
}
