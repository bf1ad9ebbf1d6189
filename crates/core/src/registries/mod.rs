//! `containerRuntime.registries`: what the spec may say. [`hosts`] and [`containerd`] work out a node's files.

pub mod containerd;
pub mod hosts;

use std::net::Ipv6Addr;

use kubeturn_api::{ContainerRuntimeSpec, Registry};
use x509_parser::parse_x509_certificate;

use crate::certificates::copies;
use crate::limits::SIZE_LIMIT;
use crate::url;

pub const FIELD: &str = "containerRuntime.registries";
/// containerd's name for every registry that has no folder of its own.
pub const EVERY_OTHER: &str = "_default";
const MOST: usize = 32;
const MOST_MIRRORS: usize = 8;

pub fn field(host: &str) -> String {
    format!("{FIELD}[{host}]")
}

/// Checks a section and gives it one spelling. The error starts with the field.
pub(crate) fn freeze(mut spec: ContainerRuntimeSpec) -> Result<ContainerRuntimeSpec, String> {
    if spec.registries.len() > MOST {
        return Err(format!("{FIELD} has {} entries; the limit is {MOST}", spec.registries.len()));
    }
    for registry in &mut spec.registries {
        registry.host = tidy_host(&registry.host).map_err(|why| format!("{FIELD}: the host {why}"))?;
        tidy(registry).map_err(|why| format!("{}.{why}", field(&registry.host)))?;
    }
    spec.registries.sort_by(|a, b| a.host.cmp(&b.host));
    match spec.registries.windows(2).find(|pair| pair[0].host == pair[1].host) {
        Some(pair) => Err(format!("{FIELD} has {} twice", pair[0].host)),
        None => Ok(spec),
    }
}

/// For the section that all nodes share. Only an override has a use for an entry that says nothing.
pub(crate) fn check_shared(spec: &ContainerRuntimeSpec) -> Result<(), String> {
    let empty = spec.registries.iter().find(|registry| registry.is_empty());
    empty.map_or(Ok(()), |registry| Err(format!("{} needs mirrors or a ca", field(&registry.host))))
}

/// It becomes the name of a folder, so a node checks it again.
pub fn tidy_host(given: &str) -> Result<String, String> {
    let host = given.trim().to_ascii_lowercase();
    let refuse = |advice: &str| Err(format!("{given:.260?} {advice}"));
    let (name, port) = match host.rsplit_once(':') {
        Some((name, port)) if !host.ends_with(']') => (name, Some(port)),
        _ => (host.as_str(), None),
    };
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    let is_address =
        name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
    let has_good_port = port.is_none_or(|port| port.parse::<u16>().is_ok_and(|number| number.to_string() == port));
    if host == EVERY_OTHER {
        Ok(host)
    } else if host == "*" {
        refuse("matches nothing; every other registry is _default")
    } else if host == "index.docker.io" {
        refuse("matches nothing, since its images count as docker.io's")
    } else if host.len() > 255 || !has_good_port || !(is_address || name.split('.').all(is_label)) {
        refuse("is not a name such as docker.io or registry.example:5000, with no scheme, path or wildcard")
    } else if !host.contains(['.', ':']) && host != "localhost" {
        refuse("has no dot or port, so an image's name would take it for a user of docker.io")
    } else {
        Ok(host)
    }
}

fn tidy(registry: &mut Registry) -> Result<(), String> {
    if registry.mirrors.len() > MOST_MIRRORS {
        return Err(format!("mirrors has {} entries; the limit is {MOST_MIRRORS}", registry.mirrors.len()));
    }
    registry.ca = registry.ca.as_deref().map(tidy_ca).transpose()?;
    let mut seen = Vec::new();
    for (index, mirror) in registry.mirrors.iter_mut().enumerate() {
        let blame = |why| format!("mirrors[{index}].{why}");
        mirror.url = url::tidy(&mirror.url).map_err(|why| blame(format!("url {why}")))?;
        mirror.ca = mirror.ca.as_deref().map(tidy_ca).transpose().map_err(blame)?;
        if mirror.ca.is_some() && mirror.url.starts_with("http://") {
            return Err(blame("ca has no use with an http:// url".into()));
        } else if seen.contains(&mirror.url) {
            return Err(format!("mirrors has {} twice", mirror.url));
        }
        seen.push(mirror.url.clone());
    }
    Ok(())
}

fn tidy_ca(pem: &str) -> Result<String, String> {
    if pem.len() > SIZE_LIMIT {
        return Err(format!("ca has {} bytes; the limit is {SIZE_LIMIT}", pem.len()));
    }
    if pem.contains("PRIVATE KEY-----") {
        return Err("ca has a private key, which every node and reader would see; give only certificates".into());
    }
    let blocks = copies::blocks(pem);
    let are_whole = blocks.len() == pem.matches("-----BEGIN").count()
        && blocks.iter().all(|(der, _)| parse_x509_certificate(der).is_ok());
    if blocks.is_empty() || !are_whole {
        return Err("ca takes the text of whole certificates, each from -----BEGIN CERTIFICATE----- on".into());
    }
    Ok(blocks.iter().map(|(der, _)| copies::pem(der)).collect())
}
