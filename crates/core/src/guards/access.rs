//! Changes that lock the cluster's own parts out of the API.

use std::path::Path;

use kubeturn_api::{Component, Guard};

use super::{Change, lists};
use crate::manifest::{Manifest, Probe};

pub(super) fn check(change: &mut Change) {
    if change.after.component != Component::ApiServer {
        return;
    }
    let is_anonymous = |probe: &Probe| match probe {
        Probe::Http { headers, .. } => !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")),
        _ => false,
    };
    let probed_anonymously = |m: &Manifest| m.probes().iter().any(is_anonymous);
    if change.introduces(|m| m.is_off("anonymous-auth") && probed_anonymously(m)) {
        change.warn(
            Guard::AnonymousAuth,
            "anonymous-auth",
            "would make the kubelet's probes fail with 401 until it kills the server. Use an authentication-config \
             that allows anonymous requests to /livez, /readyz and, for kubeadm join, \
             /api/v1/namespaces/kube-public/configmaps/cluster-info",
        );
    }
    let lacks = |m: &Manifest, mode| m.value("authorization-config").is_none() && !lists(m, "authorization-mode", mode);
    if ["Node", "RBAC"].iter().any(|mode| change.introduces(|m| lacks(m, mode))) {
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
    const ISSUER: &str = "service-account-issuer";
    const AUDIENCES: &str = "api-audiences";
    const KEYS: &str = "service-account-key-file";
    const SIGNING_KEY: &str = "service-account-signing-key-file";

    let Change { before, after, .. } = *change;
    let accepted = |m: &Manifest, flag| match flag {
        // Without the flag, the audiences are the issuers.
        AUDIENCES if m.elements(flag).is_empty() => m.values(ISSUER),
        AUDIENCES => m.elements(flag),
        _ => m.values(flag),
    };
    let dropped = |flag| {
        let kept = accepted(after, flag);
        let value = accepted(before, flag).into_iter().find(|value| !kept.contains(value))?;
        Some(format!("drops {value}, so existing service account tokens, kubeturn's too, would get 401"))
    };
    let early = |signer| format!("signs with {signer} before the other API servers accept it");
    let new_issuer = after.values(ISSUER).into_iter().next().filter(|issuer| !before.values(ISSUER).contains(issuer));
    // The files cannot be read here, so a pair is known by its name, as with sa.key and sa.pub.
    let stem = |path: &str| Path::new(path).with_extension("");
    let new_key =
        after.value(SIGNING_KEY).filter(|key| before.values(KEYS).iter().all(|known| stem(known) != stem(key)));

    let harms = [
        (ISSUER, dropped(ISSUER).or(new_issuer.map(early))),
        (AUDIENCES, dropped(AUDIENCES)),
        (KEYS, dropped(KEYS)),
        (SIGNING_KEY, new_key.map(early)),
    ];
    let advice = "Take three rollouts: accept the new value after the old, then put it first or sign with it, then \
                  drop the old one once its tokens have expired";
    for (flag, harm) in harms {
        if let Some(harm) = harm.filter(|_| change.alters(flag)) {
            change.warn(Guard::ServiceAccountTokens, flag, format!("{harm}. {advice}"));
        }
    }
}
