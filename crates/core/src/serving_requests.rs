//! Which of the kubelets' requests for a serving certificate are approved.
//!
//! A kubelet writes its own Node's addresses, and the CA that signs for it also signs for the API server. So having an
//! address is not enough: it must be nobody else's either.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use jiff::Timestamp;
use serde_json::Value;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509CertificationRequest};

use crate::certificates::names::{Names, canonical, service_address};
use crate::kubeadm;

pub const SIGNER: &str = "kubernetes.io/kubelet-serving";
const NODE_USER: &str = "system:node:";
const NODES: &str = "system:nodes";
const SERVER_AUTH: &str = "server auth";
const USAGES: [&str; 3] = ["digital signature", "key encipherment", SERVER_AUTH];

/// A `CertificateSigningRequest` for that signer, which nobody has approved or denied.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub name: String,
    pub resource_version: String,
    pub created: Timestamp,
    /// Who sent it, as the API server has noted.
    pub user: String,
    pub groups: Vec<String>,
    pub usages: Vec<String>,
    /// Or why it is not a kubelet's.
    pub content: Result<Content, String>,
}

/// What the certificate would say.
#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub common_name: String,
    pub names: Names,
}

impl Content {
    /// The API server has checked its signature.
    pub fn parse(pem: &[u8]) -> Result<Self, String> {
        let unreadable = || "it cannot be read".to_owned();
        let (_, block) = parse_x509_pem(pem).map_err(|_| unreadable())?;
        let (_, request) = X509CertificationRequest::from_der(&block.contents).map_err(|_| unreadable())?;
        let subject = &request.certification_request_info.subject;
        let common_name = subject.iter_common_name().find_map(|part| part.as_str().ok()).unwrap_or_default();
        let group = subject.iter_organization().find_map(|part| part.as_str().ok());
        if subject.iter_attributes().count() != 2 || group != Some(NODES) {
            return Err(format!("its subject is not just a node's name in the group {NODES}"));
        }
        // The signer may find names in an attribute that this parser passes over.
        let attributes = request.certification_request_info.attributes();
        let extensions: Vec<_> = request.requested_extensions().into_iter().flatten().collect();
        let ([attribute], [ParsedExtension::SubjectAlternativeName(alternatives)]) = (attributes, &extensions[..])
        else {
            return Err("it does not ask for just one list of names".into());
        };
        if !holds_one_value(attribute.value) {
            return Err("it does not ask for just one list of names".into());
        }
        let names = alternatives.general_names.iter().map(name_or_address).collect::<Option<_>>();
        let names = names.ok_or("it asks for something other than DNS names and addresses")?;
        Ok(Self { common_name: common_name.into(), names })
    }
}

/// For the encoded set of an attribute's values.
fn holds_one_value(set: &[u8]) -> bool {
    use x509_parser::asn1_rs::Any;
    let values = Any::from_der(set).ok().map(|(_, set)| set.data);
    values.and_then(|values| Any::from_der(values).ok()).is_some_and(|(rest, _)| rest.is_empty())
}

fn name_or_address(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DNSName(name) => Some(canonical(name)),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            let address = v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from)).ok()?;
            // Go takes an IPv4 address inside an IPv6 one for the same.
            Some(address.to_canonical().to_string())
        }
        _ => None,
    }
}

impl Request {
    /// The node that sent it, if one did.
    pub fn node(&self) -> Option<&str> {
        self.user.strip_prefix(NODE_USER).filter(|_| self.groups.iter().any(|group| group == NODES))
    }
}

/// A Node, as far as it matters here.
pub struct Member<'a> {
    pub name: &'a str,
    pub addresses: &'a [String],
    pub is_control_plane: bool,
    /// The address that its API server advertises.
    pub server: Option<IpAddr>,
}

/// Whose each name is.
pub struct Owners<'a> {
    members: BTreeMap<&'a str, Member<'a>>,
    /// The nodes that have each name or address.
    claims: BTreeMap<String, BTreeSet<&'a str>>,
    /// Every name that some API server's certificate has or is to get.
    api_names: Names,
    /// kubeadm's `ClusterConfiguration`.
    config: &'a Value,
}

impl<'a> Owners<'a> {
    pub fn new(members: impl Iterator<Item = Member<'a>>, api_names: Names, config: &'a Value) -> Self {
        let members: BTreeMap<_, _> = members.map(|member| (member.name, member)).collect();
        let mut claims = BTreeMap::<_, BTreeSet<_>>::new();
        for member in members.values() {
            for name in member.addresses.iter().map(String::as_str).chain([member.name]) {
                claims.entry(canonical(name)).or_default().insert(member.name);
            }
        }
        Self { members, claims, api_names, config }
    }

    /// The error says why it is not to be approved.
    pub fn judge(&self, request: &Request) -> Result<(), String> {
        let node = request.node().ok_or("no kubelet has sent it")?;
        let member = self.members.get(node).ok_or(format!("there is no Node {node}"))?;
        let content = request.content.as_ref()?;
        if content.common_name != request.user {
            return Err(format!("{node} asks in the name of {}", content.common_name));
        }
        let usages = &request.usages;
        if !usages.iter().any(|usage| usage == SERVER_AUTH) || usages.iter().any(|usage| !USAGES.contains(&&**usage)) {
            return Err("its usages are not those of a server".into());
        }
        if content.names.is_empty() {
            return Err("it asks for no name".into());
        }
        for name in &content.names {
            if let Some(why) = self.objection(member, name) {
                return Err(format!("{node} asks for {name}, which {why}"));
            }
        }
        Ok(())
    }

    fn objection(&self, member: &Member, name: &str) -> Option<String> {
        let claimants = self.claims.get(name);
        if self.is_reserved(name) || self.is_api_name(member, name) {
            return Some("belongs to the API server or a Service".into());
        }
        if let Some(other) = claimants.into_iter().flatten().find(|other| **other != member.name) {
            return Some(format!("belongs to the Node {other}"));
        }
        if claimants.is_none() || name.contains('*') || name.ends_with('.') {
            return Some("is not one of its Node's addresses".into());
        }
        None
    }

    /// Whether clients mean something other than a node by it, whatever any certificate says.
    fn is_reserved(&self, name: &str) -> bool {
        let networking = &self.config["networking"];
        if let Ok(address) = name.parse::<IpAddr>() {
            let services = networking["serviceSubnet"].as_str().unwrap_or("10.96.0.0/12");
            let is_service = services.split(',').any(|range| service_address(range) == Some(address));
            return address.is_loopback() || address.is_unspecified() || is_service;
        }
        let domain = networking["dnsDomain"].as_str().unwrap_or("cluster.local");
        let in_cluster = name.strip_suffix(&format!(".{domain}")).unwrap_or(name);
        ["localhost", "kubernetes", "kubernetes.default"].contains(&name)
            || in_cluster.split('.').skip(1).last() == Some("svc")
    }

    fn is_api_name(&self, member: &Member, name: &str) -> bool {
        let (is_own_name, address) = (is_named_after(member, name), name.parse::<IpAddr>().ok());
        let is_endpoint = kubeadm::endpoint_host(self.config).is_some_and(|host| canonical(host) == name);
        if member.is_control_plane {
            // People list the control plane's outside addresses in `certSANs`, and clouds give them to its Nodes.
            let is_shared = is_endpoint && self.members.values().filter(|any| any.is_control_plane).count() > 1;
            if is_own_name || (address.is_some() && (address == member.server || !is_shared)) {
                return false;
            }
        }
        let wildcard = name.split_once('.').filter(|_| !is_own_name).map(|(_, domain)| format!("*.{domain}"));
        is_endpoint || self.api_names.contains(name) || wildcard.is_some_and(|it| self.api_names.contains(&it))
    }
}

/// Whether it is the node's name in any domain, or a cloud's name for one of its addresses, such as `ip-10-0-0-7`.
fn is_named_after(member: &Member, name: &str) -> bool {
    let label = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
    let mut addresses = member.addresses.iter().filter(|address| address.parse::<Ipv4Addr>().is_ok());
    let is_for_address = addresses.any(|address| label(name).ends_with(&format!("-{}", address.replace('.', "-"))));
    name.parse::<IpAddr>().is_err() && (label(name) == label(member.name) || is_for_address)
}
