//! Reads what else runs on the cluster. `kubeturn check` reads it through here too.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, Client};
use kubeturn_api::names::KUBE_SYSTEM;
use kubeturn_core::addons::dns_cache::{self, DnsCache};
use kubeturn_core::surroundings::admission::{self, Backend, Webhook};
use kubeturn_core::surroundings::outage::{ADDRESS_LEASE, FloatingAddress};
use kubeturn_core::{items, text};
use serde_json::{Value, json};

use crate::Error;
use crate::error::Action;

/// A Lease outlives the program that held it.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(24);

pub async fn floating_address(client: &Client) -> Result<Option<FloatingAddress>, Error> {
    let lease = Api::<Lease>::namespaced(client.clone(), KUBE_SYSTEM).get_opt(ADDRESS_LEASE).await;
    let Some(spec) = lease.action(format!("read the Lease {ADDRESS_LEASE}"))?.and_then(|lease| lease.spec) else {
        return Ok(None);
    };
    if spec.renew_time.is_some_and(|renewed| renewed.0 + ABANDONED_AFTER < Timestamp::now()) {
        return Ok(None);
    }
    let (holder, lease_seconds) = (spec.holder_identity.unwrap_or_default(), spec.lease_duration_seconds.unwrap_or(15));
    Ok(Some(FloatingAddress { holder, lease_seconds }))
}

pub async fn dns_cache(client: &Client) -> Result<Option<DnsCache>, Error> {
    for name in dns_cache::NAMES {
        let workload = Api::<DaemonSet>::namespaced(client.clone(), KUBE_SYSTEM).get_metadata_opt(name).await;
        if workload.action(format!("look for the DaemonSet {name}"))?.is_some() {
            let stored = Api::<ConfigMap>::namespaced(client.clone(), KUBE_SYSTEM).get_opt(name).await;
            let stored = json!(stored.action(format!("read the ConfigMap {name}"))?);
            return Ok(Some(DnsCache { name: name.into(), corefile: text(&stored["data"]["Corefile"]).into() }));
        }
    }
    Ok(None)
}

pub async fn system_services(client: &Client) -> Result<Vec<Value>, Error> {
    let services = Api::<Service>::namespaced(client.clone(), KUBE_SYSTEM).list(&ListParams::default()).await;
    Ok(services.action("list the Services in kube-system")?.iter().map(|service| json!(service)).collect())
}

/// Those that can stop a rollout.
pub async fn webhooks(client: &Client) -> Result<Vec<Webhook>, Error> {
    let (all, action) = (ListParams::default(), "list the admission webhooks");
    let validating = Api::<ValidatingWebhookConfiguration>::all(client.clone()).list(&all).await.action(action)?;
    let mutating = Api::<MutatingWebhookConfiguration>::all(client.clone()).list(&all).await.action(action)?;
    let configurations = [json!(validating.items), json!(mutating.items)];
    let entries = configurations.iter().flat_map(items).flat_map(|configuration| items(&configuration["webhooks"]));
    let mut webhooks = Vec::new();
    for entry in entries.filter(|entry| admission::can_stop_a_rollout(entry)) {
        let backends = backends(client, &entry["clientConfig"]).await?;
        webhooks.push(Webhook { name: text(&entry["name"]).into(), backends });
    }
    Ok(webhooks)
}

async fn backends(client: &Client, target: &Value) -> Result<Vec<Backend>, Error> {
    if let Ok(url) = text(&target["url"]).parse::<http::Uri>() {
        let address = url.host().unwrap_or_default().trim_matches(['[', ']']).into();
        return Ok(vec![Backend { address, is_ready: true, ..Backend::default() }]);
    }
    let (namespace, name) = (text(&target["service"]["namespace"]), text(&target["service"]["name"]));
    let of_service = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
    let slices = Api::<EndpointSlice>::namespaced(client.clone(), namespace).list(&of_service).await;
    let slices = json!(slices.action(format!("list the endpoints of {namespace}/{name}"))?.items);
    let describe = |endpoint: &Value| Backend {
        address: text(&endpoint["addresses"][0]).into(),
        pod: endpoint["targetRef"]["uid"].as_str().map(String::from),
        node: endpoint["nodeName"].as_str().map(String::from),
        is_ready: endpoint["conditions"]["ready"] != false,
    };
    Ok(items(&slices).iter().flat_map(|slice| items(&slice["endpoints"])).map(describe).collect())
}
