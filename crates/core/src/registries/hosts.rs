//! The files in one registry's folder, which containerd reads at every pull.

use std::collections::BTreeMap;

use kubeturn_api::Registry;
use toml_edit::{Array, DocumentMut, Item, Table, value};

use super::EVERY_OTHER;
use crate::{list, url};

pub const FILE: &str = "hosts.toml";
const HEADER: &str = "# Written by kubeturn, from the ClusterConfig.\n";
/// Docker's layout has no use for this ending, so such a file means nothing without `hosts.toml`.
const CA: &str = "kubeturn-ca.pem";

/// The names that the registry's folder can have. containerd takes the first that is there, and the last is the usual.
pub fn folder_names(host: &str) -> Vec<String> {
    let escaped = host.rsplit_once(':').map(|(name, port)| format!("{name}_{port}_"));
    escaped.into_iter().chain([host.to_owned()]).collect()
}

/// By name, in the order in which to write them.
///
/// `found` names the files of a folder in Docker's layout. containerd reads those only while there is no `hosts.toml`.
pub fn files(registry: &Registry, found: &[String]) -> Vec<(String, String)> {
    let mut files = BTreeMap::new();
    let mut document = DocumentMut::new();
    let mut authorities: Array = found.iter().filter(|name| has_ending(name, "crt")).collect();
    if let Some(ca) = &registry.ca {
        files.insert(CA.to_owned(), ca.clone());
        authorities.push(CA);
    }
    if !authorities.is_empty() {
        document["ca"] = value(authorities);
    }
    let clients: Array = found.iter().filter_map(|name| client(name, found)).collect();
    if !clients.is_empty() {
        document["client"] = value(clients);
    }
    // Early releases of containerd 1.7 refuse a file without this table.
    let mut hosts = Table::new();
    hosts.set_implicit(!registry.mirrors.is_empty());
    for (index, mirror) in registry.mirrors.iter().enumerate() {
        let mut table = Table::new();
        table["capabilities"] = value(Array::from_iter(["pull", "resolve"]));
        if let Some(ca) = &mirror.ca {
            let name = format!("kubeturn-mirror-{}.pem", index + 1);
            table["ca"] = value(&name);
            files.insert(name, ca.clone());
        }
        if url::split(&mirror.url).1.contains("/v2/") {
            table["override_path"] = value(true);
        }
        hosts[&mirror.url] = Item::Table(table);
    }
    document["host"] = Item::Table(hosts);
    files.into_iter().chain([(FILE.into(), format!("{HEADER}{document}"))]).collect()
}

fn has_ending(name: &str, ending: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, found)| found == ending)
}

/// A client certificate and its key. Without a key file, the certificate's has both.
fn client(name: &str, found: &[String]) -> Option<Array> {
    let key = format!("{}.key", name.strip_suffix(".cert")?);
    Some(Array::from_iter([name, if found.contains(&key) { &key } else { "" }]))
}

/// Where a file sends pulls, for a person. The rest may hold a password, and is left out.
pub fn describe(text: &str) -> String {
    let Ok(document) = text.parse::<DocumentMut>() else { return "a file that is not TOML".into() };
    let mirrors = document.get("host").and_then(Item::as_table_like).into_iter().flat_map(|hosts| hosts.iter());
    let mirrors = list(mirrors.map(|(url, _)| url.rsplit('@').next().unwrap_or(url)));
    if mirrors.is_empty() { "no mirror".into() } else { mirrors }
}

/// A server that must answer, since a pull would pass it over in silence.
#[derive(Debug, PartialEq, Eq)]
pub struct Probe {
    /// The root of the registry API.
    pub url: String,
    pub ca: Option<String>,
}

/// Behind mirrors, the registry itself may be out of reach on purpose.
pub fn probes(registry: &Registry) -> Vec<Probe> {
    let Registry { host, ca, mirrors } = registry;
    if mirrors.is_empty() && host != EVERY_OTHER {
        let server = if host == "docker.io" { "registry-1.docker.io" } else { host };
        return vec![Probe { url: format!("https://{server}/v2/"), ca: ca.clone() }];
    }
    let root = |address: &str| {
        let (origin, path) = url::split(address);
        let path = format!("{path}/");
        format!("{origin}{}/v2/", path.split_once("/v2/").map_or(path.trim_end_matches('/'), |(before, _)| before))
    };
    mirrors.iter().map(|mirror| Probe { url: root(&mirror.url), ca: mirror.ca.clone() }).collect()
}
