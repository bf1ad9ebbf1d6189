//! What a container's security context does to its program. A rehearsal runs with every capability, and cannot show it.

use kubeturn_api::{Component, Guard};

use super::Change;
use crate::manifest::Manifest;
use crate::{items, text};

pub(super) fn check(change: &mut Change) {
    if change.after.component == Component::ApiServer && change.introduces(drops_net_bind_service) {
        change.warn(
            Guard::Capabilities,
            "patches",
            "drop NET_BIND_SERVICE. The program in Kubernetes' image carries that capability, and cannot be started \
             without it. List it in capabilities.add",
        );
    }
}

/// As runtimes read it: `ALL` first, then what is added, then what is dropped by name.
fn drops_net_bind_service(manifest: &Manifest) -> bool {
    let context = &manifest.container()["securityContext"];
    let has = |list: &str, name: &str| {
        items(&context["capabilities"][list]).iter().any(|entry| text(entry).eq_ignore_ascii_case(name))
    };
    let is_dropped = has("drop", "NET_BIND_SERVICE") || (has("drop", "ALL") && !has("add", "NET_BIND_SERVICE"));
    is_dropped && context["privileged"] != true
}
