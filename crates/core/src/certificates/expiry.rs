//! When a node's certificates are due, and what a person should hear about.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{Certificate, CertificateKind, CertificatesSpec, Component};
use serde_json::Value;

use crate::list;

const DAY: SignedDuration = SignedDuration::from_hours(24);
pub(crate) const NOTICE: SignedDuration = SignedDuration::from_hours(30 * 24);
/// The API server takes up to five minutes to use a new client certificate towards the kubelets.
const KUBELET_CLIENT_LAG: SignedDuration = SignedDuration::from_mins(10);

/// How long before its end kubeturn renews a leaf, and extends a CA. `None` where it does not.
#[derive(Clone, Copy, Default)]
pub struct Margins {
    pub leaves: Option<SignedDuration>,
    pub authorities: Option<SignedDuration>,
}

/// How long kubeadm would make a leaf last.
pub fn lifetime(config: &Value) -> SignedDuration {
    config["certificateValidityPeriod"].as_str().and_then(|period| period.parse().ok()).unwrap_or(DAY * 365)
}

/// `None` if renewal is off. The error is a setting under which a new certificate would soon be due again.
pub fn renew_before(spec: &CertificatesSpec, lifetime: SignedDuration) -> Result<Option<SignedDuration>, String> {
    let Some(given) = &spec.renew_before else { return Ok(None) };
    let most = lifetime - lifetime / 20;
    match given.parse() {
        Some(margin) if margin.is_positive() && margin <= most => Ok(Some(margin)),
        _ => Err(format!(
            "certificates.renewBefore is {}, but certificates here last {lifetime:#}. It must be above 0 and at most \
             {most:#}, or renewal would never end",
            given.0
        )),
    }
}

fn can_renew(certificate: &Certificate) -> bool {
    certificate.kind == CertificateKind::Leaf && certificate.obstacle.is_none()
}

/// A leaf that already lasts as long as its CA gains nothing from renewal.
pub(super) fn gains(certificate: &Certificate, all: &[Certificate]) -> bool {
    let authority = all.iter().find(|other| certificate.authority.as_ref() == Some(&other.name));
    can_renew(certificate) && authority.is_some_and(|authority| certificate.not_after < authority.not_after)
}

fn left(certificate: &Certificate, now: Timestamp) -> SignedDuration {
    certificate.not_after.0.duration_since(now)
}

pub(super) fn life(certificate: &Certificate) -> SignedDuration {
    certificate.not_after.0.duration_since(certificate.not_before.0)
}

/// When a kubelet has replaced this certificate at the latest, going by its own rule.
pub fn rotated_by(certificate: &Certificate) -> Timestamp {
    certificate.not_after.0 - life(certificate) / 11
}

pub fn is_due(all: &[Certificate], margin: SignedDuration, now: Timestamp) -> bool {
    let is_short = |certificate| gains(certificate, all) && left(certificate, now) < margin;
    all.iter().any(|certificate| is_short(certificate) || needs_restart(certificate, margin, now))
}

/// Only a restart replaces the certificate with which the API server calls itself. Its life is not kubeadm's, so the
/// margin is kept to a third of that.
fn needs_restart(certificate: &Certificate, margin: SignedDuration, now: Timestamp) -> bool {
    certificate.kind == CertificateKind::InMemory && left(certificate, now) < margin.min(life(certificate) / 3)
}

/// The components that would not pick up their renewed certificates in time by themselves.
pub fn restarts(all: &[Certificate], margin: Option<SignedDuration>, now: Timestamp) -> BTreeSet<Component> {
    let reader = |certificate: &Certificate| match certificate.name.as_str() {
        "controller-manager.conf" => Some(Component::ControllerManager),
        "scheduler.conf" => Some(Component::Scheduler),
        "apiserver-kubelet-client" if left(certificate, now) < KUBELET_CLIENT_LAG => Some(Component::ApiServer),
        _ => None,
    };
    let mut restarts: BTreeSet<_> =
        all.iter().filter(|certificate| can_renew(certificate)).filter_map(reader).collect();
    // A renewal that a warning has prompted must end that warning.
    let margin = margin.unwrap_or_default().max(NOTICE);
    if all.iter().any(|certificate| needs_restart(certificate, margin, now)) {
        restarts.insert(Component::ApiServer);
    }
    restarts
}

/// What needs a person on one node, most urgent first.
pub fn warnings(all: &[Certificate], margins: Margins, now: Timestamp) -> Vec<String> {
    let mut expiring = Vec::new();
    for certificate in all {
        if let Some((notice, advice)) = notice(certificate, all, margins)
            && left(certificate, now) < notice
        {
            expiring.push((certificate.not_after.0, &certificate.name, advice));
        }
    }
    expiring.sort_by_key(|(end, ..)| *end);
    let expiring = expiring.into_iter().map(|(end, name, advice)| format!("{name} expires at {end}: {advice}"));
    let incomplete = all.iter().filter(|certificate| !certificate.missing_names.is_empty());
    let incomplete = incomplete
        .map(|c| format!("{} lacks {}, which is added when it is next issued", c.name, list(&c.missing_names)));
    expiring.chain(incomplete).collect()
}

/// How long before its end a person should hear of it, and what. `None` if nothing checks it.
fn notice<'a>(
    certificate: &'a Certificate,
    all: &[Certificate],
    margins: Margins,
) -> Option<(SignedDuration, &'a str)> {
    let life = life(certificate);
    let soon = NOTICE.min(life / 3);
    Some(match (certificate.kind, &certificate.obstacle, margins.leaves) {
        (CertificateKind::SelfSigned, ..) => return None,
        (CertificateKind::Authority, ..) => notice_for_authority(certificate, margins),
        (CertificateKind::Provided, ..) => (soon, "replace the kubelet's tlsCertFile"),
        // The kubelet rotates by nine tenths of the lifetime.
        (CertificateKind::Kubelet, ..) => (soon.min(life / 12), "the kubelet has not rotated it"),
        (CertificateKind::Leaf, Some(obstacle), margin) => (soon.max(margin.unwrap_or_default()), obstacle.as_str()),
        (CertificateKind::InMemory, _, Some(margin)) => (margin.min(life / 3) / 2, "its renewal is overdue"),
        (CertificateKind::Leaf, None, None) | (CertificateKind::InMemory, _, None) => {
            (soon, "set certificates.renewBefore, or the annotation kubeturn.dev/renew-certificates")
        }
        (CertificateKind::Leaf, None, Some(margin)) if gains(certificate, all) => {
            (margin / 2, "its renewal is overdue")
        }
        (CertificateKind::Leaf, None, Some(_)) => (soon, "it ends with its CA"),
    })
}

fn notice_for_authority(certificate: &Certificate, margins: Margins) -> (SignedDuration, &str) {
    let early = (DAY * 90).min(life(certificate) / 3).max(margins.leaves.unwrap_or_default());
    match (&certificate.obstacle, margins.authorities) {
        (Some(obstacle), margin) => (early.max(margin.unwrap_or_default()), obstacle),
        (None, None) => (early, "no leaf can outlast it; set certificates.authorities.extendBefore"),
        (None, Some(margin)) => {
            (early.min(margin), "no leaf can outlast it, and no longer-lived copy has come here yet")
        }
    }
}
