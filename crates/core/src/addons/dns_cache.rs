//! A DNS cache on each node, such as NodeLocal DNSCache. Pods ask it, and it sends only some zones on to CoreDNS.

use std::net::IpAddr;

use kubeturn_api::{CoreDnsSpec, Guard};

use super::corefile::{self, Item};
use super::dns;
use crate::guards::Finding;

/// Of its DaemonSet and its ConfigMap in `kube-system`: upstream's name, and Kubespray's.
pub const NAMES: [&str; 2] = ["node-local-dns", "nodelocaldns"];
/// The cache fills this in with CoreDNS's address.
const CLUSTER_DNS: &str = "__PILLAR__CLUSTER__DNS__";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DnsCache {
    pub name: String,
    pub corefile: String,
}

impl DnsCache {
    /// Whether a pod's query for this name reaches CoreDNS, whose Services have these addresses. `.` stands for outside names.
    pub fn passes_on(&self, name: &str, core_dns: &[IpAddr]) -> bool {
        let blocks = corefile::blocks(&self.corefile);
        // A query goes to the block with the longest zone, and to no other.
        let mut zones = std::iter::successors(Some(name), |zone| Some(zone.split_once('.')?.1)).chain(["."]);
        let block = zones.find_map(|zone| blocks.iter().find(|block| block.serves(zone)));
        let words = block.and_then(|block| block.directive("forward")).map(Item::words).unwrap_or_default();
        let is_core_dns = |target: &&str| {
            let server = dns::server(target.trim_start_matches("dns://"));
            *target == CLUSTER_DNS || server.is_some_and(|server| core_dns.contains(&server.ip()))
        };
        matches!(&words[..], [_, _, targets @ ..] if !targets.is_empty() && targets.iter().all(is_core_dns))
    }

    /// The fields that would not reach pods.
    pub fn guard(&self, spec: &CoreDnsSpec, core_dns: &[IpAddr]) -> Vec<Finding> {
        let outside = if spec.upstreams.is_empty() { Vec::new() } else { vec!["."] };
        let zones = spec.stub_zones.iter().map(|stub| stub.zone.as_str()).collect();
        let hosts = spec.hosts.iter().flat_map(|host| &host.names).map(String::as_str).collect();
        let mut findings = Vec::new();
        for (field, names) in [("upstreams", outside), ("stubZones", zones), ("hosts", hosts)] {
            let Some(name) = names.into_iter().find(|name| !self.passes_on(name, core_dns)) else { continue };
            let (cache, name) = (&self.name, if name == "." { "outside names" } else { name });
            let problem = format!(
                "does not reach pods: the DNS cache {cache} does not ask CoreDNS for {name}. First have the zone . in \
                 the ConfigMap kube-system/{cache} forward to CoreDNS"
            );
            findings.push(Finding { guard: Some(Guard::DnsCache), field: format!("coreDNS.{field}"), problem });
        }
        findings
    }
}
