//! What CoreDNS may be told, what it is asked, and what its answers mean.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use kubeturn_api::CoreDnsSpec;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::corefile;

/// Whether it exists does not matter, only that some server outside says so.
const OUTSIDE: &str = "kubeturn-check.example.com";
/// Each pod is asked about this many hosts entries.
const MOST_HOSTS: usize = 5;

pub fn server(text: &str) -> Option<SocketAddr> {
    let plain = text.parse::<IpAddr>().ok().map(|address| SocketAddr::new(address, 53));
    plain.or_else(|| text.parse().ok().filter(|socket: &SocketAddr| socket.port() > 0 && !text.contains('%')))
}

fn tidy_name(field: &str, name: &mut String) -> Result<(), String> {
    let tidy = name.strip_suffix('.').unwrap_or(name).to_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if tidy.len() > 253 || !tidy.split('.').all(is_label) {
        return Err(format!("{field} has {name:?}, which is not a DNS name"));
    }
    *name = tidy;
    Ok(())
}

fn check_servers(field: &str, servers: &[String]) -> Result<(), String> {
    let bad = servers.iter().find(|text| server(text).is_none());
    bad.map_or(Ok(()), |text| Err(format!("{field} has {text:?}, which is not an IP address with an optional port")))
}

/// After this, every word that goes into a Corefile is an address or a DNS name. The error starts with the field.
pub(crate) fn freeze(mut spec: CoreDnsSpec) -> Result<CoreDnsSpec, String> {
    if spec.replicas == Some(0) {
        return Err("replicas is 0, which would end name resolution".into());
    }
    check_servers("upstreams", &spec.upstreams)?;
    let mut zones = BTreeSet::new();
    for stub in &mut spec.stub_zones {
        tidy_name("stubZones", &mut stub.zone)?;
        check_servers("stubZones", &stub.servers)?;
        if stub.servers.is_empty() || !zones.insert(stub.zone.clone()) {
            return Err(format!("stubZones needs {} once, with at least one server", stub.zone));
        }
    }
    for host in &mut spec.hosts {
        let address = host.ip.parse::<IpAddr>().ok().filter(|_| !host.names.is_empty());
        host.ip = address
            .ok_or_else(|| format!("hosts has {:?}; each entry needs an IP address and names", host.ip))?
            .to_string();
        host.names.iter_mut().try_for_each(|name| tidy_name("hosts", name))?;
    }
    corefile::whole(&spec).map_err(|why| format!("corefile cannot take upstreams, stubZones and hosts: {why}"))?;
    Ok(spec)
}

/// A loop that a canary would not show: one through the Service, which the canary is not behind, or one that no `loop`
/// plugin would report.
pub fn hidden_loop(text: &str, service: &[IpAddr]) -> Option<SocketAddr> {
    corefile::blocks(text).iter().find_map(|block| {
        let forwards = block.inner.iter().map(corefile::Item::words).filter(|words| words.first() == Some(&"forward"));
        let mut targets = forwards.flatten().filter_map(|word| server(word.trim_start_matches("dns://")));
        let is_unseen = |ip: IpAddr| service.contains(&ip) || (ip.is_loopback() && block.directive("loop").is_none());
        targets.find(|target| target.port() == 53 && is_unseen(target.ip()))
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Empty if the name does not exist or has no address.
    Addresses(Vec<IpAddr>),
    /// With the response code.
    Failed(String),
    Silent,
}

/// By server and name.
pub type Answers = BTreeMap<(SocketAddr, String), Answer>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Check {
    Cluster(String),
    Host(String, IpAddr),
    Stub(String),
    Outside,
}

pub fn checks(spec: &CoreDnsSpec, domain: &str) -> Vec<Check> {
    let hosts =
        spec.hosts.iter().filter_map(|host| Some(Check::Host(host.names.first()?.clone(), host.ip.parse().ok()?)));
    let stubs = spec.stub_zones.iter().map(|stub| Check::Stub(stub.zone.clone()));
    let always = [Check::Cluster(format!("kubernetes.default.svc.{domain}")), Check::Outside];
    always.into_iter().chain(hosts.take(MOST_HOSTS)).chain(stubs).collect()
}

/// The spec's own servers, each with its field and a name to ask it about.
pub fn servers(spec: &CoreDnsSpec) -> Vec<(&'static str, SocketAddr, &str)> {
    let upstreams = spec.upstreams.iter().map(|text| ("upstreams", text, OUTSIDE));
    let stubs =
        spec.stub_zones.iter().flat_map(|stub| stub.servers.iter().map(|text| ("stubZones", text, &*stub.zone)));
    upstreams.chain(stubs).filter_map(|(field, text, name)| Some((field, server(text)?, name))).collect()
}

impl Check {
    pub fn name(&self) -> &str {
        match self {
            Self::Cluster(name) | Self::Host(name, _) | Self::Stub(name) => name,
            Self::Outside => OUTSIDE,
        }
    }

    /// The others depend on servers that are not the cluster's.
    pub fn is_required(&self) -> bool {
        matches!(self, Self::Cluster(_) | Self::Host(..))
    }

    /// Completes a sentence about the pod at this address.
    pub fn complaint(&self, answers: &Answers, pod: IpAddr) -> Option<String> {
        let got = match (self, answers.get(&(SocketAddr::new(pod, 53), self.name().into()))) {
            (Self::Cluster(_), Some(Answer::Addresses(all))) if all.is_empty() => "no address",
            (Self::Host(_, address), Some(Answer::Addresses(all))) if !all.contains(address) => {
                "another address or none"
            }
            (_, Some(Answer::Addresses(_))) => return None,
            (_, Some(Answer::Failed(code))) => code,
            (_, Some(Answer::Silent) | None) => "no answer",
        };
        let name = if *self == Self::Outside { "outside names" } else { self.name() };
        Some(format!("gives {got} for {name}"))
    }
}
