//! Changes that lock the cluster's own parts out of the API.

use kubeturn_api::{Component, Guard};

use super::{Change, lists};
use crate::manifest::{Manifest, Probe};

pub(super) fn check(change: &mut Change) {
    if change.after.component != Component::ApiServer {
        return;
    }
    let probed_anonymously = |m: &Manifest| {
        m.probes().iter().any(|probe| matches!(probe, Probe::Http { headers, .. } if headers.is_empty()))
    };
    if change.introduces(|m| m.is_off("anonymous-auth") && probed_anonymously(m)) {
        change.warn(
            Guard::AnonymousAuth,
            "anonymous-auth",
            "would make the kubelet's probes fail with 401 until it kills the server. Use an authentication-config \
             that allows anonymous requests to /livez and /readyz only",
        );
    }
    let lacks_mode = |m: &Manifest| {
        m.value("authorization-config").is_none()
            && ["Node", "RBAC"].iter().any(|mode| !lists(m, "authorization-mode", mode))
    };
    if change.introduces(lacks_mode) {
        change.warn(
            Guard::Authorization,
            "authorization-mode",
            "needs both Node and RBAC, by which the kubelets, scheduler and controller manager are authorized. \
             Add other modes after those two",
        );
    }
    tokens(change);
}

fn tokens(change: &mut Change) {
    let Change { before, after, .. } = *change;
    // Without the flag, the audiences are the issuers.
    let audiences = |m: &Manifest| match m.elements("api-audiences") {
        none if none.is_empty() => m.values("service-account-issuer"),
        audiences => audiences,
    };
    let issuer = "service-account-issuer";
    let lost = |old: Vec<String>, new: Vec<String>| old.into_iter().find(|value| !new.contains(value));
    let keys = "service-account-key-file";
    let dropped = lost(before.values(issuer), after.values(issuer))
        .map(|value| (issuer, value))
        .or_else(|| lost(audiences(before), audiences(after)).map(|value| ("api-audiences", value)))
        .or_else(|| lost(before.values(keys), after.values(keys)).map(|value| (keys, value)));
    let signer = after.values(issuer).into_iter().next().filter(|signer| !before.values(issuer).contains(signer));
    let (flag, harm) = match (dropped, signer) {
        (Some((flag, value)), _) => {
            (flag, format!("drops {value}, so existing service account tokens, kubeturn's too, would get 401"))
        }
        (None, Some(signer)) => (issuer, format!("signs with {signer} before the other API servers accept it")),
        (None, None) => return,
    };
    let advice = "Take three rollouts: add the new value after the old, then put it first, then drop the old one once its tokens have expired";
    change.warn(Guard::ServiceAccountTokens, flag, format!("{harm}. {advice}"));
}
