//! The subject alternative names of a serving certificate.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use kubeturn_api::{KubeadmConfigs, NameChanges, ServingCertificate};
use serde_json::Value;

use crate::{items, text};

pub type Names = BTreeSet<String>;

/// One spelling for each name, so that two can be compared.
pub fn canonical(name: &str) -> String {
    name.parse::<IpAddr>().map_or_else(|_| name.to_lowercase(), |address| address.to_string())
}

/// The error names the list and the entry at fault.
pub(crate) fn freeze(
    certificate: ServingCertificate,
    add: &[String],
    remove: &[String],
) -> Result<NameChanges, String> {
    let read = |list: &str, names: &[String]| match names.iter().find(|name| !is_valid(name)) {
        Some(name) => {
            Err(format!("{list}: '{name}' is not a DNS name, a wildcard such as *.example.com or an IP address"))
        }
        None => Ok(names.iter().map(|name| canonical(name)).collect()),
    };
    let changes = NameChanges { add: read(certificate.list(), add)?, remove: read("removeCertSANs", remove)? };
    match changes.add.intersection(&changes.remove).next() {
        Some(name) => Err(format!("removeCertSANs names {name}, which {} adds; keep one of them", certificate.list())),
        None => Ok(changes),
    }
}

pub(crate) fn is_valid(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    // Digits and dots alone are a mistyped address.
    let is_dns = name.len() <= 253 && name.contains(|c: char| c.is_ascii_alphabetic());
    name.parse::<IpAddr>().is_ok() || (is_dns && name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label))
}

/// What kubeadm puts into this certificate on this node, whatever its list says.
pub fn required(certificate: ServingCertificate, config: &Value, node: &str, address: IpAddr) -> Names {
    let mut names = vec![node.to_owned(), address.to_string()];
    if certificate == ServingCertificate::ApiServer {
        let networking = &config["networking"];
        let domain = networking["dnsDomain"].as_str().unwrap_or("cluster.local");
        names.extend(["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(String::from));
        names.push(format!("kubernetes.default.svc.{domain}"));
        names.extend(
            service_address(networking["serviceSubnet"].as_str().unwrap_or("10.96.0.0/12")).map(|a| a.to_string()),
        );
        names.extend(config["controlPlaneEndpoint"].as_str().filter(|endpoint| !endpoint.is_empty()).map(host));
    } else {
        names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
    }
    names.iter().map(|name| canonical(name)).collect()
}

/// The first address of the first range, which the `kubernetes` Service has.
pub fn service_address(subnets: &str) -> Option<IpAddr> {
    let (base, prefix) = subnets.split(',').next()?.trim().split_once('/')?;
    let prefix: u32 = prefix.parse().ok()?;
    Some(match base.parse().ok()? {
        IpAddr::V4(base) => Ipv4Addr::from_bits((base.to_bits() & !u32::MAX.checked_shr(prefix)?) + 1).into(),
        IpAddr::V6(base) => Ipv6Addr::from_bits((base.to_bits() & !u128::MAX.checked_shr(prefix)?) + 1).into(),
    })
}

fn host(endpoint: &str) -> String {
    let host = match endpoint.rsplit_once(':') {
        Some((host, _port)) if endpoint.parse::<IpAddr>().is_err() && !endpoint.ends_with(']') => host,
        _ => endpoint,
    };
    host.trim_matches(['[', ']']).into()
}

/// What kubeturn has published lately, for a node that may have joined with it and has no record yet.
pub fn inherited(certificate: ServingCertificate, configs: &KubeadmConfigs) -> NameChanges {
    let listed = |config: &Value| -> Names {
        let section = certificate.component().section().split('.').fold(config, |value, key| &value[key]);
        items(&section[certificate.list()]).iter().map(|name| canonical(text(name))).collect()
    };
    let (mut changes, found) = (NameChanges::default(), listed(&configs.found));
    for published in configs.earlier.iter().chain([&configs.stored]).map(listed) {
        changes.add.extend(&published - &found);
        changes.remove.extend(&found - &published);
    }
    changes
}

#[derive(Debug, PartialEq, Eq)]
pub struct NamePlan {
    /// `None` if the certificate can stay. A required name that is missing is no reason to issue it.
    pub names: Option<Names>,
    /// What kubeturn really added and took away, which is what leaving the spec reverses.
    pub owned: NameChanges,
}

/// The error is a required name that the spec removes.
pub fn plan(current: &Names, required: &Names, owned: &NameChanges, wanted: &NameChanges) -> Result<NamePlan, String> {
    if let Some(name) = wanted.remove.intersection(required).next() {
        return Err(name.clone());
    }
    let unowned = &(current - &(&owned.add - required)) | &owned.remove;
    let names = &(&unowned | &wanted.add) - &wanted.remove;
    Ok(NamePlan {
        owned: NameChanges { add: &names - &unowned, remove: &unowned - &names },
        names: (names != *current).then(|| &names | required),
    })
}
