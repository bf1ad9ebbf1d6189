//! Approves the kubelets' requests for serving certificates while `certificates.kubeletServing` is on.
//!
//! It goes on beside whatever else happens, since a kubelet serves nothing while it waits. A request that breaks the
//! [rules](crate::serving_requests) is left pending, for a person or another approver.

use std::net::SocketAddr;

use jiff::SignedDuration;
use kubeturn_api::ServingCertificate;

use crate::certificates::names::{Names, canonical};
use crate::certificates::serving::FIELD;
use crate::overrides::all_layers;
use crate::rollout::decision::Effect;
use crate::rollout::ledger::Ledger;
use crate::rollout::shared::{first_few, reads};
use crate::rollout::snapshot::{Read, Snapshot};
use crate::serving_requests::{Member, Owners, Request};
use crate::{items, text};

/// In one reconcile.
const MOST_APPROVED: usize = 100;
const MOST_TOLD: usize = 3;
/// A kubelet that still needs a certificate has sent another request by then.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_mins(16);

/// Also once the `ClusterConfig` has gone, since the kubelets keep their settings then.
fn is_on(ledger: &Ledger) -> bool {
    [&ledger.rollout.revision, &ledger.applied, &ledger.workers.applied].iter().any(|it| it.settings.kubelet_serving)
}

pub fn approve(seen: &Snapshot) -> Vec<Effect> {
    let Some(owners) = owners(seen, &seen.ledger) else { return Vec::new() };
    let sound = seen.certificates.requests.iter().filter(|request| owners.judge(request).is_ok());
    let approve = |request: &Request| Effect::Approve {
        request: request.name.clone(),
        resource_version: request.resource_version.clone(),
    };
    sound.take(MOST_APPROVED).map(approve).collect()
}

/// What a person should know of the requests that kubeturn leaves pending.
pub fn notes(seen: &Snapshot, ledger: &Ledger) -> Vec<String> {
    let recent = seen.certificates.requests.iter().filter(|request| seen.now < request.created + ABANDONED_AFTER);
    if is_on(ledger) {
        let Some(owners) = owners(seen, ledger) else { return Vec::new() };
        let refusal = |request: &Request| {
            let why = owners.judge(request).err()?;
            Some(format!("the request {} for a serving certificate is not approved: {why}", request.name))
        };
        return recent.filter_map(refusal).take(MOST_TOLD).collect();
    }
    let waiting = first_few(recent.filter_map(|request| Some(format!("{} of {}", request.name, request.node()?))));
    if waiting.is_empty() {
        return Vec::new();
    }
    vec![format!(
        "nobody has approved these kubelets' requests for a serving certificate: {waiting}. With {FIELD}: true, kubeturn \
         approves them"
    )]
}

/// `None` if there is nothing to judge, or not enough is known to judge it.
fn owners<'a>(seen: &'a Snapshot, ledger: &Ledger) -> Option<Owners<'a>> {
    if seen.certificates.requests.is_empty() || !is_on(ledger) || reads::has_failed(seen, &Read::Workers) {
        return None;
    }
    let config = &seen.kubeadm.as_ref().ok()?.config;
    let mut api_names: Names =
        items(&config["apiServer"]["certSANs"]).iter().map(|name| canonical(text(name))).collect();
    let listed = ledger.inventories.values().flat_map(|inventory| &inventory.certificates);
    api_names.extend(listed.flat_map(|certificate| certificate.names.iter().cloned()));
    for layer in [&ledger.applied, &ledger.rollout.revision].into_iter().flat_map(|it| all_layers(&it.settings)) {
        let changes = layer.certificate_names.get(&ServingCertificate::ApiServer);
        api_names.extend(changes.into_iter().flat_map(|changes| changes.add.iter().cloned()));
    }
    let members = seen.all_nodes().map(|node| Member {
        name: &node.name,
        addresses: &node.addresses,
        is_control_plane: node.is_control_plane,
        server: node.endpoint.as_ref().and_then(|endpoint| endpoint.parse().ok()).map(|it: SocketAddr| it.ip()),
    });
    Some(Owners::new(members, api_names, config))
}
