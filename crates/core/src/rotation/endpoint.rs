//! An API endpoint, as people write it and as kubeconfigs have it.

use std::net::{IpAddr, Ipv6Addr};

use super::kubeconfig;
use crate::certificates::names::{canonical, is_valid};
use crate::{text, yaml};

fn split(endpoint: &str) -> (&str, Option<&str>) {
    let (host, port) = match endpoint.rsplit_once(':') {
        Some((host, port)) if endpoint.parse::<IpAddr>().is_err() && !endpoint.ends_with(']') => (host, Some(port)),
        _ => (endpoint, None),
    };
    (host.trim_matches(['[', ']']), port)
}

pub fn host(endpoint: &str) -> String {
    canonical(split(endpoint).0)
}

fn join(host: &str, port: u16) -> String {
    if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// The spec's, in one spelling. The error starts with the field.
pub(super) fn freeze(given: &str) -> Result<String, String> {
    let refuse = |why: &str| Err(format!("controlPlaneEndpoint is '{given}'; {why}"));
    let (name, port) = split(given);
    if given.contains('/') {
        return refuse("write only host:port, with no https:// and no path");
    }
    if !is_valid(name) || name.starts_with('*') {
        return refuse("it takes a DNS name or an IP address, and a port, such as api.example.com:6443");
    }
    if name.parse::<IpAddr>().is_ok_and(|address| address.is_unspecified()) {
        return refuse("no client can connect to that address");
    }
    match port.map(str::parse) {
        None => Ok(canonical(name)),
        Some(Ok(port @ 1..)) => Ok(join(&canonical(name), port)),
        Some(_) => refuse("its port must be from 1 to 65535"),
    }
}

/// As `host:port` in one spelling, so that two can be compared.
pub fn with_port(endpoint: &str, default: u16) -> String {
    join(&host(endpoint), split(endpoint).1.and_then(|port| port.parse().ok()).unwrap_or(default))
}

pub fn port(endpoint: &str) -> Option<u16> {
    split(endpoint).1?.parse().ok()
}

/// Whether a kubeconfig's `server` is this endpoint.
pub fn is_server(url: &str, endpoint: &str) -> bool {
    url.strip_prefix("https://").is_some_and(|rest| with_port(rest.trim_end_matches('/'), 443) == endpoint)
}

/// The kubeconfig with each cluster at `from` moved to `to`. One that leads elsewhere is someone's choice, and stays.
pub fn move_servers(kubeconfig: &str, from: &str, to: &str) -> Result<String, yaml::Error> {
    kubeconfig::edit_clusters(kubeconfig, |cluster| {
        if cluster.get("server").is_some_and(|server| is_server(text(server), from)) {
            cluster["server"] = format!("https://{to}").into();
        }
    })
}
