//! Who renews each certificate, and from when.

use jiff::{SignedDuration, Timestamp};
use kubeturn_api::{Certificate, CertificateKind};

use super::expiry::{Margins, gains, life};

#[derive(Debug, PartialEq, Eq)]
pub enum Renewer {
    /// From this time on.
    Kubeturn(Timestamp),
    Kubelet(Timestamp),
    /// With what to do, or why kubeturn cannot.
    You(String),
    /// Nothing checks it.
    Nobody,
}

/// `all` are the certificates of its node.
pub fn of(certificate: &Certificate, all: &[Certificate], margins: Margins) -> Renewer {
    let end = certificate.not_after.0;
    let you = |what: &str| Renewer::You(what.into());
    if let Some(obstacle) = &certificate.obstacle {
        return you(obstacle);
    }
    match certificate.kind {
        CertificateKind::SelfSigned => Renewer::Nobody,
        CertificateKind::Provided => you("replace the kubelet's tlsCertFile"),
        CertificateKind::Kubelet => Renewer::Kubelet(end - life(certificate) / 10 * 3),
        CertificateKind::Authority => match margins.authorities {
            Some(margin) => Renewer::Kubeturn(end - margin),
            None => you("set certificates.authorities.extendBefore"),
        },
        CertificateKind::InMemory => match margins.leaves {
            Some(margin) => Renewer::Kubeturn(end - margin.min(life(certificate) / 3)),
            None => you("set certificates.renewBefore, or restart the API server"),
        },
        CertificateKind::Leaf => of_leaf(certificate, all, margins),
    }
}

fn of_leaf(leaf: &Certificate, all: &[Certificate], margins: Margins) -> Renewer {
    let authority = all.iter().find(|other| leaf.authority.as_ref() == Some(&other.name));
    let with_authority = authority.map(|authority| of(authority, all, margins));
    if !gains(leaf, all)
        && let Some(renewer) = with_authority
    {
        return renewer;
    }
    match margins.leaves.and_then(|margin| first_due(all, margin)) {
        Some(due) => Renewer::Kubeturn(due),
        None => Renewer::You("set certificates.renewBefore, or run kubeturn renew".into()),
    }
}

/// A node's leaves are renewed together.
fn first_due(all: &[Certificate], margin: SignedDuration) -> Option<Timestamp> {
    all.iter().filter(|leaf| gains(leaf, all)).map(|leaf| leaf.not_after.0 - margin).min()
}
