//! Reads what `kubeturn check` needs. It makes only GET requests, and reads no Secret.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use kubeturn_api::names::KUBE_SYSTEM;
use kubeturn_api::{DrainSpec, Installer, NodeState};
use kubeturn_controller::{STATIC_PODS, describe_node, describe_pod, surroundings};
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::view::View;
use kubeturn_core::surroundings::admission::{self, Webhook};
use kubeturn_core::{drain, items, kubeadm, rollout, text};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::check::{Cluster, Part};
use crate::commands::{ask, find_config};

const PAGE: u32 = 500;
/// For the readers that the controller lends, which make several requests and have no limit of their own.
const TIMEOUT: Duration = Duration::from_mins(1);

pub async fn cluster(client: &Client) -> Result<Cluster> {
    let stored = config_map(client, "kubeadm-config").await?;
    let mirrors = Api::<Pod>::namespaced(client.clone(), KUBE_SYSTEM);
    let mirrors = ask("list the static pods", mirrors.list(&ListParams::default().labels(STATIC_PODS))).await?.items;
    let (mut nodes, mut runtimes) = (Vec::new(), BTreeSet::new());
    let take_node = |node: Node| {
        nodes.push(describe_node(&node, &mirrors));
        runtimes.extend(node.status.and_then(|status| status.node_info).map(|info| info.container_runtime_version));
    };
    for_each(Api::all(client.clone()), "list the nodes", take_node).await?;
    runtimes.remove("");

    // Before kubeturn is installed there is none, and the defaults are what a first rollout would have.
    let rollout = find_config(client).await.ok().flatten().map(|config| config.spec.rollout).unwrap_or_default();
    let webhooks = part(lent(surroundings::webhooks(client)).await);
    Ok(Cluster {
        kubeadm: match stored["data"]["ClusterConfiguration"].as_str() {
            Some(stored) => kubeadm::parse(stored),
            None => Err("it does not exist, so kubeadm did not make this cluster".into()),
        },
        runtimes,
        etcd_versions: mirrors.iter().filter_map(etcd_version).collect(),
        reported_installer: reported_installer(client, &nodes).await,
        floating_address: part(lent(surroundings::floating_address(client)).await),
        addons: part(Box::pin(addons(client)).await),
        policies: part(policies(client).await),
        notable_pods: part(notable_pods(client, webhooks.as_deref().unwrap_or_default(), &rollout.drain).await),
        spent_budgets: part(spent_budgets(client).await),
        webhooks,
        nodes,
        rollout,
    })
}

fn part<T>(read: Result<T>) -> Part<T> {
    read.map_err(|error| format!("{error:#}"))
}

async fn lent<T>(read: impl Future<Output = Result<T, kubeturn_controller::Error>>) -> Result<T> {
    // Its text has its cause already.
    tokio::time::timeout(TIMEOUT, Box::pin(read)).await?.map_err(|error| anyhow::anyhow!("{error}"))
}

/// A page at a time, since there may be a hundred thousand.
async fn for_each<K: Clone + Debug + DeserializeOwned>(
    api: Api<K>,
    action: &str,
    mut take: impl FnMut(K),
) -> Result<()> {
    let mut params = ListParams::default().limit(PAGE);
    loop {
        let page = ask(action, api.list(&params)).await?;
        page.items.into_iter().for_each(&mut take);
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(()),
        }
    }
}

/// Null if there is none.
async fn config_map(client: &Client, name: &str) -> Result<Value> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), KUBE_SYSTEM);
    Ok(json!(ask(&format!("read the ConfigMap {name}"), api.get_opt(name)).await?))
}

fn etcd_version(mirror: &Pod) -> Option<String> {
    let etcd = mirror.spec.as_ref()?.containers.iter().find(|container| container.name == "etcd")?;
    Some(etcd.image.as_ref()?.split('@').next()?.rsplit_once(':')?.1.into())
}

async fn reported_installer(client: &Client, nodes: &[rollout::Node]) -> Option<Installer> {
    let api = Api::<NodeState>::all(client.clone());
    for node in nodes.iter().filter(|node| node.is_control_plane) {
        let state = ask("read a NodeState", api.get(&node.name)).await.ok();
        if let Some(installer) = state.and_then(|state| state.status?.report?.installer) {
            return Some(installer);
        }
    }
    None
}

async fn addons(client: &Client) -> Result<BTreeMap<Addon, View>> {
    let (proxy, dns) = (Addon::KubeProxy.name(), Addon::CoreDns.name());
    let daemon_set = Api::<DaemonSet>::namespaced(client.clone(), KUBE_SYSTEM);
    let deployment = Api::<Deployment>::namespaced(client.clone(), KUBE_SYSTEM);
    let kube_proxy = View {
        config_map: config_map(client, proxy).await?,
        workload: json!(ask("read kube-proxy's DaemonSet", daemon_set.get_opt(proxy)).await?),
        ..View::default()
    };
    let mut core_dns = View {
        config_map: config_map(client, dns).await?,
        workload: json!(ask("read CoreDNS's Deployment", deployment.get_opt(dns)).await?),
        cache: lent(surroundings::dns_cache(client)).await?,
        ..View::default()
    };
    core_dns.take_services(&lent(surroundings::system_services(client)).await?);
    Ok([(Addon::KubeProxy, kube_proxy), (Addon::CoreDns, core_dns)].into())
}

async fn policies(client: &Client) -> Result<Vec<String>> {
    let (mut denying, mut found) = (BTreeSet::new(), Vec::new());
    let take_binding = |binding: ValidatingAdmissionPolicyBinding| {
        let spec = json!(binding.spec);
        if items(&spec["validationActions"]).contains(&"Deny".into()) {
            denying.insert(text(&spec["policyName"]).to_owned());
        }
    };
    for_each(Api::all(client.clone()), "list the admission policies' bindings", take_binding).await?;
    let take_policy = |policy: ValidatingAdmissionPolicy| {
        let rules = &json!(policy.spec)["matchConstraints"]["resourceRules"];
        let is_about_pods = admission::covers(rules, "", "pods") || admission::covers(rules, "batch", "jobs");
        if is_about_pods && denying.contains(&policy.name_any()) {
            found.push(policy.name_any());
        }
    };
    for_each(Api::all(client.clone()), "list the admission policies", take_policy).await?;
    Ok(found)
}

async fn notable_pods(client: &Client, webhooks: &[Webhook], rules: &DrainSpec) -> Result<Vec<(String, drain::Pod)>> {
    let mut notable = Vec::new();
    let take = |pod: Pod| {
        let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) else { return };
        // Wherever kubeturn is installed, its own pods are known by their label.
        let described = describe_pod(&pod, &pod.namespace().unwrap_or_default(), webhooks, &[node].into());
        if described.obstacle(rules).is_some() || described.note().is_some() {
            notable.push((node.to_owned(), described));
        }
    };
    for_each(Api::all(client.clone()), "list the pods", take).await?;
    Ok(notable)
}

async fn spent_budgets(client: &Client) -> Result<Vec<String>> {
    let mut spent = Vec::new();
    let take = |budget: PodDisruptionBudget| {
        let status = json!(budget.status);
        if status["disruptionsAllowed"] == 0 && status["expectedPods"].as_i64() > Some(0) {
            spent.push(format!("{}/{}", budget.namespace().unwrap_or_default(), budget.name_any()));
        }
    };
    for_each(Api::all(client.clone()), "list the disruption budgets", take).await?;
    Ok(spent)
}
