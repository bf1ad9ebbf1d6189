//! Changes after which kubeturn could not run the Job that takes them back.

use kubeturn_api::Component;

use super::{Change, lists, switch};
use crate::manifest::Manifest;

const NEEDED_APIS: [&str; 8] = [
    "v1",
    "coordination.k8s.io/v1",
    "rbac.authorization.k8s.io/v1",
    "batch/v1",
    "apps/v1",
    "authentication.k8s.io/v1",
    "apiextensions.k8s.io/v1",
    "admissionregistration.k8s.io/v1",
];
const NEEDED_CONTROLLERS: [&str; 3] = ["job", "deployment", "replicaset"];

pub(super) fn check(change: &mut Change) {
    let mut forbid = |flag: &str, what: &str, fault: &dyn Fn(&Manifest, &str) -> bool| {
        if change.introduces(|manifest| fault(manifest, flag)) {
            change.refuse(flag, format!("would disable kubeturn, and so its own undo: {what}"));
        }
    };
    let component = |wanted: Component| move |manifest: &Manifest| manifest.component == wanted;
    let (api_server, manager) = (component(Component::ApiServer), component(Component::ControllerManager));

    forbid("allow-privileged", "its Jobs are privileged", &|m, flag| {
        api_server(m) && (m.value(flag).is_none() || m.is_off(flag))
    });
    forbid("enable-admission-plugins", "AlwaysDeny refuses its Jobs", &|m, flag| lists(m, flag, "AlwaysDeny"));
    forbid("disable-admission-plugins", "ServiceAccount gives its pods their token", &|m, flag| {
        lists(m, flag, "ServiceAccount")
    });
    forbid("disable-admission-plugins", "ValidatingAdmissionPolicy confines each agent to its node", &|m, flag| {
        lists(m, flag, "ValidatingAdmissionPolicy")
    });
    forbid("feature-gates", "an agent's token must name its node", &|m, flag| {
        api_server(m) && switch(m, flag, "ServiceAccountTokenPodNodeInfo") == Some(false)
    });
    forbid("runtime-config", "it needs Kubernetes' stable APIs", &|m, flag| {
        let by_default = switch(m, flag, "api/ga").or(switch(m, flag, "api/all")).unwrap_or(true);
        let jobs = switch(m, flag, "batch/v1/jobs") == Some(false);
        let is_on = |api: &str| switch(m, flag, api).or(switch(m, flag, &format!("api/{api}"))).unwrap_or(by_default);
        jobs || !NEEDED_APIS.into_iter().all(is_on)
    });
    forbid("controllers", "it needs the job, deployment and replicaset controllers", &|m, flag| {
        manager(m) && NEEDED_CONTROLLERS.iter().any(|name| !runs_controller(m, flag, name))
    });
    forbid("enable-grpc-gateway", "it checks etcd through the gateway", &|m, flag| m.is_off(flag));
    forbid("listen-client-http-urls", "it checks etcd over HTTP at the client address", &|m, flag| {
        !m.elements(flag).is_empty()
    });
}

/// The first entry that names a controller decides; else `*` does.
fn runs_controller(manifest: &Manifest, flag: &str, name: &str) -> bool {
    let entries = manifest.elements(flag);
    let named = entries.iter().find(|entry| entry.trim_start_matches('-').trim_end_matches("-controller") == name);
    named.map_or(entries.is_empty() || lists(manifest, flag, "*"), |entry| !entry.starts_with('-'))
}
