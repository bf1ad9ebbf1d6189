//! Rotations: the replacement of a CA, the service-account key or the API endpoint.
//!
//! All have one shape. The cluster first accepts both the old and the new, then uses the new, and after an approval
//! refuses the old. The campaign that drives them is in `rollout/campaigns/rotation`.

pub mod bundle;
pub mod endpoint;
pub mod kubeconfig;
pub mod published;
pub mod survey;

use std::collections::BTreeSet;

use kubeturn_api::{ClusterConfigSpec, Component, RotationSettings, ServingCertificate, Settings, Subject};

use crate::certificates::authorities;

/// The error starts with the field. `settings` are the rest of the revision.
pub(crate) fn freeze(spec: &ClusterConfigSpec, settings: &Settings) -> Result<RotationSettings, String> {
    let authorities = &spec.certificates.authorities;
    let sections = [
        (Subject::EtcdCa, authorities.etcd),
        (Subject::FrontProxyCa, authorities.front_proxy),
        (Subject::ServiceAccountKey, spec.service_account_key),
        (Subject::ClusterCa, authorities.kubernetes),
    ];
    let versions = sections.into_iter().map(|(subject, section)| (subject, section.key_version));
    let versions = versions.filter(|(_, version)| *version > 0).collect();

    // As in kubeadm, an empty one is none.
    let endpoint = spec.control_plane_endpoint.as_deref().map(str::trim).filter(|text| !text.is_empty());
    let endpoint = endpoint.map(endpoint::freeze).transpose()?;
    let removed = settings.certificate_names.get(&ServingCertificate::ApiServer).map(|names| &names.remove);
    if let Some((endpoint, removed)) = endpoint.as_deref().zip(removed)
        && let Some(host) = removed.get(&endpoint::host(endpoint))
    {
        return Err(format!("apiServer.removeCertSANs names {host}, which controlPlaneEndpoint needs"));
    }
    Ok(RotationSettings { versions, endpoint })
}

/// As `kubeadm certs check-expiration` names it. `None` if the subject is no CA.
pub fn authority_name(subject: Subject) -> Option<&'static str> {
    match subject {
        Subject::EtcdCa => Some(authorities::ETCD),
        Subject::FrontProxyCa => Some(authorities::FRONT_PROXY),
        Subject::ClusterCa => Some(authorities::CLUSTER),
        Subject::ServiceAccountKey | Subject::Endpoint => None,
    }
}

/// The static pods that restart when the subject's files change.
pub fn readers(subject: Subject) -> BTreeSet<Component> {
    match authority_name(subject) {
        Some(name) => &authorities::readers(name) - &[Component::Kubelet].into(),
        None if subject == Subject::ServiceAccountKey => [Component::ApiServer, Component::ControllerManager].into(),
        None => BTreeSet::new(),
    }
}
