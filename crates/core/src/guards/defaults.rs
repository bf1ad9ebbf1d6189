//! An extra argument or volume replaces kubeadm's default of that name whole, which is easy to do by accident.

use kubeturn_api::{Component, Guard};

use super::{Change, lists, replaced};
use crate::list;

const DEFAULT_ELEMENTS: [(Component, &str, &[&str]); 4] = [
    (Component::ApiServer, "requestheader-allowed-names", &["front-proxy-client"]),
    (Component::ApiServer, "enable-admission-plugins", &["NodeRestriction"]),
    (Component::ControllerManager, "controllers", &["*", "bootstrapsigner", "tokencleaner"]),
    (Component::Etcd, "feature-gates", &["InitialCorruptCheck=true"]),
];

const DEFAULT_VOLUMES: [&str; 8] = [
    "kubeconfig",
    "ca-certs",
    "etc-ca-certificates",
    "etc-pki-ca-trust",
    "etc-pki-tls-certs",
    "flexvolume-dir",
    "usr-local-share-ca-certificates",
    "usr-share-ca-certificates",
];

pub(super) fn check(change: &mut Change) {
    let Change { before, after, .. } = *change;
    for (_, flag, defaults) in DEFAULT_ELEMENTS.iter().filter(|(owner, ..)| *owner == after.component) {
        let kept = |element: &str| after.elements(flag).iter().any(|listed| canonical(listed) == element);
        let dropped: Vec<_> =
            defaults.iter().filter(|element| lists(before, flag, element) && !kept(element)).collect();
        if !dropped.is_empty() {
            let problem = format!("replaces kubeadm's default and so drops {}. Add that to the value", list(dropped));
            change.warn(Guard::DropsDefault, flag, problem);
        }
    }
    for mount in before.mounts().iter().filter(|mount| DEFAULT_VOLUMES.contains(&mount.name.as_str())) {
        if replaced(mount, after) {
            let problem = format!(
                "is kubeadm's mount of {}, which would be replaced. Use another name and path",
                mount.path.display()
            );
            change.warn(Guard::DropsDefault, &mount.name, problem);
        }
    }
}

fn canonical(element: &str) -> &str {
    match element {
        "bootstrap-signer-controller" => "bootstrapsigner",
        "token-cleaner-controller" => "tokencleaner",
        other => other,
    }
}
