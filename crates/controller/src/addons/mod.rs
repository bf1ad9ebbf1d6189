//! Reads and writes kube-proxy's and CoreDNS's objects. An addon that kubeturn has nothing to do with is not read.

mod container;
mod dns;
mod dry_run;
mod log;
mod pods;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use kubeturn_api::names;
use kubeturn_core::addons::Addon;
use kubeturn_core::addons::objects::{Kind, Request};
use kubeturn_core::addons::view::{Probes, View};
use kubeturn_core::rollout::{AddonChange, AddonRecord, Snapshot};
use kubeturn_core::{list, text};
use serde_json::json;

use crate::error::Action;
use crate::{Controller, Error, Role, surroundings};

const MANAGER: &str = "kubeturn";
const PROBES: &str = "app.kubernetes.io/component=probe";

fn api(client: &Client, kind: Kind) -> (Api<DynamicObject>, ApiResource) {
    let resource = match kind {
        Kind::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
        Kind::Workload(Addon::KubeProxy) => ApiResource::erase::<DaemonSet>(&()),
        Kind::Workload(Addon::CoreDns) => ApiResource::erase::<Deployment>(&()),
        Kind::Pod | Kind::ProbePod => ApiResource::erase::<Pod>(&()),
        Kind::ProbeService => ApiResource::erase::<Service>(&()),
        Kind::ProbeSlice => ApiResource::erase::<EndpointSlice>(&()),
    };
    let is_shared = matches!(kind, Kind::ConfigMap | Kind::Workload(_) | Kind::Pod);
    let namespace = if is_shared { names::KUBE_SYSTEM } else { client.default_namespace() };
    (Api::namespaced_with(client.clone(), namespace, &resource), resource)
}

/// Those that the spec or the ledger names. An upgrade waits for both.
pub(crate) fn wanted(seen: &Snapshot) -> Vec<Addon> {
    if seen.ledger.upgrade.is_some() {
        return Addon::ALL.into();
    }
    let named = seen.config.as_ref().and_then(|config| config.revision().ok()).unwrap_or_default().settings;
    let is_wanted = |addon: &Addon| seen.ledger.addons.stages.contains_key(addon) || !addon.asked(&named).is_null();
    Addon::ALL.into_iter().filter(is_wanted).collect()
}

pub(crate) async fn read(client: &Client, role: Role, addon: Addon, seen: &Snapshot) -> Result<View, Error> {
    let unused = AddonRecord::default();
    let stage = seen.ledger.addons.stages.get(&addon).unwrap_or(&unused);
    let get = async |kind| {
        let object = api(client, kind).0.get_opt(addon.name()).await;
        object.map(|object| json!(object)).action(format!("read kube-system/{addon}"))
    };
    let (config_map, workload) = tokio::try_join!(get(Kind::ConfigMap), get(Kind::Workload(addon)))?;
    let shared = Api::<Pod>::namespaced(client.clone(), names::KUBE_SYSTEM);
    let mut view =
        View { config_map, workload, canary: pods::get(&shared, &role.own(&addon.canary())).await?, ..View::default() };
    let labels = view.workload["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let selector = list(labels.map(|(key, value)| format!("{key}={}", text(value)))).replace(' ', "");
    match (addon, &stage.change) {
        _ if selector.is_empty() => {}
        (Addon::KubeProxy, Some(change)) => {
            view.pods = kube_proxy_pods(&shared, &selector, change, seen).await?;
        }
        (Addon::KubeProxy, None) => {}
        (Addon::CoreDns, change) => {
            view.take_services(&surroundings::system_services(client).await?);
            view.cache = surroundings::dns_cache(client).await?;
            if change.is_some() || stage.is_rehearsing() {
                view.pods = pods::list(&shared, ListParams::default().labels(&selector), |_| true).await?;
                // A canary has their labels.
                view.pods.retain(|pod| !pod.name.starts_with(&addon.canary()));
                view.answers = dns::ask(stage.questions(&view, &seen.ledger.rollout.revision.settings)).await;
            }
        }
    }
    if let Some((attempt, patch)) = stage.dry_run(&view) {
        view.dry_run = dry_run::ask(&api(client, Kind::Workload(addon)).0, addon, attempt, &patch).await?;
    }
    if addon == Addon::KubeProxy && seen.ledger.may_have_probes(&view, seen.now) {
        view.probes = probes(client).await?;
    }
    Ok(view)
}

/// Those of the batch in hand, or else enough of those that are yet to restart to make the next.
async fn kube_proxy_pods(
    api: &Api<Pod>,
    selector: &str,
    change: &AddonChange,
    seen: &Snapshot,
) -> Result<Vec<kubeturn_core::addons::view::Pod>, Error> {
    if change.batch.is_empty() {
        let (label, mark, in_doubt) = (names::CHANGE, change.mark, change.mark_in_doubt());
        let stale = if change.undo.is_some() {
            format!("{selector},{label} in ({mark},{in_doubt})")
        } else {
            format!("{selector},{label}!={mark}")
        };
        let is_up = |node: &str| seen.any_node(node).is_some_and(kubeturn_core::rollout::Node::is_ready);
        return pods::list(api, ListParams::default().labels(&stale), is_up).await;
    }
    let on = |node| {
        pods::list(api, ListParams::default().labels(selector).fields(&format!("spec.nodeName={node}")), |_| true)
    };
    Ok(futures::future::try_join_all(change.batch.iter().map(on)).await?.concat())
}

async fn probes(client: &Client) -> Result<Probes, Error> {
    let ours = ListParams::default().labels(PROBES);
    let services = api(client, Kind::ProbeService).0.list(&ours).await.action("list the probes' Services")?;
    let slices = api(client, Kind::ProbeSlice).0.list(&ours).await.action("list the probes' EndpointSlices")?;
    Ok(Probes {
        pods: pods::list(&Api::default_namespaced(client.clone()), ours, |_| true).await?,
        services: services.iter().map(|s| (s.name_any(), text(&s.data["spec"]["clusterIP"]).into())).collect(),
        slices: slices.iter().map(ResourceExt::name_any).collect(),
    })
}

impl Controller {
    pub(crate) async fn send(&self, request: &Request) -> Result<(), Error> {
        let (Request::Create(kind, _) | Request::Patch(kind, ..) | Request::Delete(kind, ..)) = request;
        let (api, resource) = api(&self.connection.client(), *kind);
        match request {
            Request::Create(_, object) => {
                let mut object = object.clone();
                (object["apiVersion"], object["kind"]) = (resource.api_version.into(), resource.kind.clone().into());
                if *kind == Kind::Pod {
                    object["metadata"]["name"] = self.role.own(text(&object["metadata"]["name"])).into();
                } else if *kind == Kind::ProbePod {
                    self.agent.set_image(&mut object["spec"]);
                }
                let action = format!("create the {} {}", resource.kind, text(&object["metadata"]["name"]));
                let object = serde_json::from_value(object).map_err(kube::Error::SerdeError).action(&action)?;
                api.create(&PostParams::default(), &object).await.action_unless(409, action)
            }
            Request::Patch(_, name, patch) => {
                let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
                let patched = api.patch(name, &params, &Patch::Merge(patch)).await;
                patched.map(drop).action(format!("update the {} {name}", resource.kind))
            }
            Request::Delete(_, name, uid) => {
                let same = Preconditions { uid: uid.clone(), resource_version: None };
                let deleted = api.delete(name, &DeleteParams::default().preconditions(same)).await;
                deleted.action_unless(404, format!("delete the {} {name}", resource.kind))
            }
        }
    }
}
